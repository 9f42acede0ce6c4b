"""The command `tune`, which is `study` in Python: it searches the loss weights with Optuna."""

import math
import time
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from stgraph_kd.config import TuneSettings
from stgraph_kd.experiment.announcement import announce, estimate_seconds, seconds_of_teachers
from stgraph_kd.experiment.arguments import resolve_arguments
from stgraph_kd.experiment.checks import check_method
from stgraph_kd.experiment.defaults import Defaults
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.run_identity import claim_folder
from stgraph_kd.experiment.saving import save_student_run
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import refit_job, warn_of_dropped_terms
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.experiment.workers import Worker, worker_pool
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.models import Network
from stgraph_kd.progress import log
from stgraph_kd.runs import Results, Run
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.runs.results import Details
from stgraph_kd.training.tensorboard_logger import log_winner
from stgraph_kd.tuning.analysis import importances, pareto_front, term_effects
from stgraph_kd.tuning.final_training import FinalTraining, full_training_job, winner_options
from stgraph_kd.tuning.sleep_study import tuning_study
from stgraph_kd.tuning.storage import check_url
from stgraph_kd.tuning.study import Study
from stgraph_kd.tuning.trial_records import ranked, trial_row


def study(
    data: DataPaths | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Train a teacher, search the loss weights with Optuna, and test and export the best student.

    The trials minimise the log loss on the validation subjects. The best trial with a teacher is
    then trained in full, and so is the baseline, which has no teacher. Validation chooses between
    these two. If the teacher has labelled `unlabelled` nights, the baseline must be significantly
    better, which takes at least five validation subjects. By default the chosen student is then
    refitted on all subjects.

    A trial that you enqueue in `study.db` may lie outside the search ranges. If it cannot be
    trained, it fails with its cause and the study goes on.

    Args:
        data: Folders of nights, or manifests. With None, the config file names the data.
        out: The run folder. Repeating the call resumes the study, and more `trials` extend it.
        config: A TOML file of options, or the name of a recipe. Keywords override it, and do so key
            by key within `weights` and `space`.
        **options: The fields of `stgraph_kd.config.TuneSettings`, such as `sampler` and `space`.

    Returns:
        The content of `results.json`, as for `train`. It also holds the `trials`, the number of the
        `winner`, the `effects` of the loss terms and the `importances` of the hyperparameters.
    """
    began = time.time()
    defaults = {"trials": Defaults.for_run(Run(Path(out)), paper=False).trials}
    paths, settings = resolve_arguments(TuneSettings, data, config, options, defaults)
    check_method(settings)
    url = check_url(settings.storage) if settings.storage else None
    with set_up(paths, out, settings) as experiment:
        tuning = tuning_study(experiment, settings, url, began)
        run = experiment.run
        has_enough = run.finished and len(run.results["trials"]) >= settings.trials
        if has_enough and not (run.can_resume and tuning.has_work(run)):
            log.info("This study is finished already. Raise --trials to go on.")
            return run.results
        dropped = warn_of_dropped_terms((experiment, settings))
        seconds = _estimate_study_seconds(experiment, tuning, settings)
        claim_folder(experiment)
        announce(experiment, seconds)

        work = partial(_train_all, experiment, tuning, settings.refit)
        with worker_pool(SleepTrainerFactory(experiment), work) as worker:
            trials = _train_all(experiment, tuning, settings.refit, worker)
        return _save_results(experiment, tuning, trials, dropped, settings.refit)


def _train_all(
    experiment: Experiment, tuning: Study, refit: bool, worker: Worker[Network]
) -> list[FrozenTrial]:
    """Train the teachers, trials and final students with any other workers. Return the trials."""
    worker.train_unclaimed(tuning.job.teachers)
    if refit:  # The refit's teachers depend on no trial, so an idle worker can begin them now.
        worker.train_unclaimed(refit_job(experiment, tuning.job).teachers)
    trials = tuning.optimize(worker)
    final = FinalTraining.from_study(experiment, tuning, trials)
    worker.ensure_trained(*final.jobs(experiment, refit=refit))
    return trials


def _save_results(
    experiment: Experiment,
    tuning: Study,
    trials: Sequence[FrozenTrial],
    dropped_terms: dict[str, str],
    refit: bool,
) -> Results:
    """Choose the student to keep, analyse the trials, write the run, and return its results."""
    trainer_factory = SleepTrainerFactory(experiment)
    space = tuning.space
    complete = ranked(trials)
    final = FinalTraining.from_study(experiment, tuning, trials)
    winner, against_baseline = final.choose(experiment)
    best = tuning.job_of(final.trial)
    if best in final.students:
        history = JobStore(trainer_factory).load(best).history
        log_winner(experiment.run.path / "tensorboard", best.name, history)
    rows = [trial_row(trial) for trial in trials]
    for trial in complete:
        if tuning.job_of(trial).method == BASELINE:
            rows[trial.number]["alone"] = True
    details = Details(
        trials=rows,
        winner=final.trial.number,
        against_alone=against_baseline,
        searched=list(space.ranges),
        space=space.ranges,
        effects=term_effects(complete, space),
        importances=importances(complete, space),
        passes={"trial": tuning.job.passes, "student": winner.passes},
        workers=trainer_factory.workers,
        dropped_terms=dropped_terms,
    )
    front = pareto_front(complete) if space.has_width else []
    return save_student_run(
        experiment,
        winner,
        others=[job for job in final.students if job is not winner],
        refit=refit,
        details=details,
        pareto_front={trial.number: tuning.job_of(trial) for trial in front},
        winner=winner_options(experiment, winner),
    )


def _estimate_study_seconds(experiment: Experiment, tuning: Study, settings: TuneSettings) -> float:
    """Estimate the wall time of the trials, the teachers, the final students and the refit."""
    data = experiment.data
    workers = SleepTrainerFactory(experiment).workers
    one_trial = estimate_seconds(experiment, tuning.job)
    final = full_training_job(experiment, tuning.job)
    baseline = final.without_teacher(BASELINE)
    full_trainings = seconds_of_teachers(experiment, final)
    full_trainings += sum(estimate_seconds(experiment, job) for job in (final, baseline))
    if settings.refit:
        full_trainings *= 1 + len(data.nights) / len(data.nights_of(final.train))
    timeout = math.inf if settings.timeout is None else settings.timeout
    all_trials = min(settings.trials * one_trial / workers, timeout)
    return all_trials + full_trainings / min(workers, 2)
