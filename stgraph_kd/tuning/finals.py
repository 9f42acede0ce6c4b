"""The end of a study: its best trial and the student alone get the whole training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from stgraph_kd.config import TuneSettings
from stgraph_kd.config.parsing import Options
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.feeding import job_schedule, teacher_is_scorer
from stgraph_kd.experiments.jobs import BASELINE, Job, refit_job, without_teacher
from stgraph_kd.experiments.store import JobStore
from stgraph_kd.training.hyperparameters import WIDTH
from stgraph_kd.training.prediction import validate
from stgraph_kd.training.schedule import FEWEST_STEPS
from stgraph_kd.tuning.findings import judge_differences
from stgraph_kd.tuning.study import Study
from stgraph_kd.tuning.trials import ranked

# A student alone gains little from a longer training. A taught one goes on gaining.
_TIMES_AS_LONG = 4
_MOST_STEPS = 6000
_MOST_STEPS_OF_A_TRIAL = 800
_FEWEST_PASSES = 2
_WITH_OWN_KEY = ("beta", "gamma", "divergence", WIDTH)


def trial_passes(experiment: Experiment, job: Job, settings: TuneSettings) -> int:
    usual = job_schedule(experiment, replace(job, passes=None))
    if settings.trial_passes:
        return settings.trial_passes
    # The students on a front of widths are the trials themselves.
    if settings.passes or WIDTH in settings.space or not experiment.has_current_defaults:
        return usual.passes
    half = min(usual.passes // 2, _MOST_STEPS_OF_A_TRIAL // usual.steps)
    return min(usual.passes, max(half, FEWEST_STEPS // usual.steps, _FEWEST_PASSES))


def final_passes(experiment: Experiment, job: Job) -> int:
    usual = job_schedule(experiment, replace(job, passes=None))
    if experiment.settings.student_passes or not experiment.can_afford_more:
        return experiment.settings.student_passes or usual.passes
    return max(usual.passes, min(_TIMES_AS_LONG * usual.passes, _MOST_STEPS // usual.steps))


@dataclass(frozen=True)
class Finals:
    #: The best trial that has a teacher, where any has.
    trial: FrozenTrial
    taught: Job | None
    alone: Job

    @classmethod
    def of(cls, experiment: Experiment, tuning: Study, study: optuna.Study) -> Finals:
        trials = ranked(study)
        best = next((t for t in trials if tuning.job_of(t).method != BASELINE), trials[0])
        job = tuning.job_of(best)
        if (passes := final_passes(experiment, job)) != job.passes:
            job = replace(job, name=f"final-{job.name}", passes=passes)
        if job.method == BASELINE:
            return cls(best, None, job)
        # A rate that suits a taught student may not suit this one, which keeps the model's own.
        width = job.hyperparameters.student_width
        alone = without_teacher(job, f"{BASELINE}-width-{width}" if width else BASELINE)
        hyperparameters = replace(alone.hyperparameters, rate=tuning.job.hyperparameters.rate)
        return cls(best, job, replace(alone, hyperparameters=hyperparameters))

    def jobs(self, experiment: Experiment, *, refit: bool) -> list[Job]:
        """The longest first, so that the workers end together."""
        jobs = []
        for job in filter(None, (self.taught, self.alone)):
            jobs += [refit_job(experiment, job), job] if refit else [job]
        return jobs

    def choose(self, experiment: Experiment) -> tuple[Job, dict[str, Any] | None]:
        """The student to keep, and the taught one's validation log loss minus the other's."""
        if self.taught is None:
            return self.alone, None
        nights = experiment.nights_of(self.alone.validation)
        taught, alone = (
            validate(JobStore(experiment).network(job), nights).log_losses
            for job in (self.taught, self.alone)
        )
        (gap,) = judge_differences([np.subtract(taught, alone)])
        # Validation cannot see what was learned of the unlabelled nights' people and recorders.
        needs_proof = teacher_is_scorer(experiment, self.taught)
        is_alone_better = gap["log_loss"] > 0 and (gap["established"] or not needs_proof)
        return (self.alone if is_alone_better else self.taught), gap


def winner_options(job: Job) -> Options:
    """Those with which `train` repeats a job."""
    knobs = job.hyperparameters.knobs
    options: Options = {"method": job.method, "student_passes": job.passes}
    options |= {name: knobs.pop(name) for name in _WITH_OWN_KEY if name in knobs}
    if job.teachers:
        options |= {"teachers": len(job.teachers), "freeze_teacher": job.freeze_teacher}
    if options.get("beta") == 0:
        del options["divergence"]
    return options | {"weights": knobs}
