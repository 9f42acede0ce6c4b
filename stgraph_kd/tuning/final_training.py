"""The end of a study, in which its best trial and the baseline are trained in full."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from stgraph_kd.config.parsing import Options
from stgraph_kd.distill.methods import import_name
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.loaders import job_schedule, teacher_gives_pseudo_labels
from stgraph_kd.experiment.sleep_jobs import refit_job
from stgraph_kd.experiment.trainers import job_store
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.training.hyperparameters import WIDTH_PARAM
from stgraph_kd.training.prediction import validate
from stgraph_kd.tuning.analysis import paired_differences
from stgraph_kd.tuning.study import Study
from stgraph_kd.tuning.trial_records import ranked

# A config file has these as options, and the other hyperparameters in its table `weights`.
_TOP_LEVEL_OPTIONS = ("beta", "gamma", "divergence", WIDTH_PARAM)


def full_training_job(experiment: Experiment, trial: Job) -> Job:
    """Return the job that repeats a trial in full, or the trial if it was a full training.

    A trial may have had fewer passes, or a frozen teacher, to save time.
    """
    settings = experiment.settings
    usual = job_schedule(experiment, replace(trial, passes=None))
    passes = experiment.defaults.final_passes(
        settings, usual, experiment.teacher, experiment.student
    )
    freezes = trial.freeze_teacher and settings.freeze_teacher
    full = replace(trial, passes=passes, freeze_teacher=freezes)
    return trial if full == trial else replace(full, name=f"final-{trial.name}", is_trial=False)


@dataclass(frozen=True)
class FinalTraining:
    #: The best trial with a teacher, or the best of all if none has a teacher.
    trial: FrozenTrial
    distilled: Job | None
    baseline: Job

    @classmethod
    def from_study(
        cls, experiment: Experiment, study: Study, trials: Sequence[FrozenTrial]
    ) -> FinalTraining:
        trials = ranked(trials)
        best = next((t for t in trials if study.job_of(t).method != BASELINE), trials[0])
        job = full_training_job(experiment, study.job_of(best))
        if job.method == BASELINE:
            return cls(best, None, job)
        width = job.hyperparameters.student_width
        baseline = job.without_teacher(f"{BASELINE}-width-{width}" if width else BASELINE)
        # The tuned learning rate may not suit the baseline, which keeps the untuned rate.
        hyperparameters = replace(baseline.hyperparameters, rate=study.job.hyperparameters.rate)
        return cls(best, job, replace(baseline, hyperparameters=hyperparameters, is_trial=False))

    @property
    def students(self) -> list[Job]:
        return [self.distilled, self.baseline] if self.distilled else [self.baseline]

    def jobs(self, experiment: Experiment, *, refit: bool) -> list[Job]:
        """Return the jobs to train, each refit before its shorter original, to balance workers."""
        jobs = []
        for job in self.students:
            jobs += [refit_job(experiment, job), job] if refit else [job]
        return jobs

    def choose(self, experiment: Experiment) -> tuple[Job, dict[str, Any] | None]:
        """Return the student to keep, and the test of the difference in validation log loss.

        The difference is the distilled student's loss minus the baseline's.
        """
        if self.distilled is None:
            return self.baseline, None
        store = job_store(experiment)
        nights = experiment.data.nights_of(self.baseline.validation)
        distilled, baseline = (
            validate(store.network(job), nights).log_losses for job in self.students
        )
        (difference,) = paired_differences([np.subtract(distilled, baseline)])
        # Validation cannot show what was learned about the unlabelled nights' subjects and
        # recorders.
        needs_significance = teacher_gives_pseudo_labels(experiment, self.distilled)
        is_conclusive = difference["established"] or not needs_significance
        if difference["log_loss"] > 0 and is_conclusive:
            return self.baseline, difference
        return self.distilled, difference


def winner_options(experiment: Experiment, job: Job) -> Options:
    """Return the options with which `train` repeats a job."""
    params = job.hyperparameters.params
    options: Options = {
        "method": import_name(type(job.hyperparameters.method)),
        "student_passes": job.passes,
        "batch_factor": experiment.batch_factor,
    }
    options |= {name: params.pop(name) for name in _TOP_LEVEL_OPTIONS if name in params}
    if job.teachers:
        options |= {"teachers": len(job.teachers), "freeze_teacher": job.freeze_teacher}
    if job.teachers and job.teachers[0].passes:
        options["teacher_passes"] = job.teachers[0].passes
    if options.get("beta") == 0:
        options.pop("divergence", None)
    return options | {"weights": params}
