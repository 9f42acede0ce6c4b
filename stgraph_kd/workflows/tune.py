"""`tune`: a teacher, a study of the loss weights, and the best student. In Python, `study`."""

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
from stgraph_kd.experiment.run_folder import claim_folder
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
from stgraph_kd.tuning.trials import ranked, trial_row


def study(
    data: DataPaths | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Train a teacher, search the loss weights, and keep the best student. Returns `results.json`.

    Args:
        data: Folders or manifests. None takes those that the config file names.
        out: The run folder. The same call again resumes it, and more `trials` extend it.
        config: A TOML file or the name of a recipe.
        **options: Those of `stgraph_kd.config.TuneSettings`, such as `sampler` and `space`.
    """
    began = time.time()
    usual = {"trials": Defaults.for_run(Run(Path(out)), paper=False).trials}
    paths, settings = resolve_arguments(TuneSettings, data, config, options, usual)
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
        seconds = _seconds(experiment, tuning, settings)
        claim_folder(experiment)
        announce(experiment, seconds)

        work = partial(_train_all, experiment, tuning, settings.refit)
        with worker_pool(SleepTrainerFactory(experiment), work) as worker:
            trials = _train_all(experiment, tuning, settings.refit, worker)
        return _save(experiment, tuning, trials, dropped, settings.refit)


def _train_all(
    experiment: Experiment, tuning: Study, refit: bool, worker: Worker[Network]
) -> list[FrozenTrial]:
    """Train the teachers, the trials and the final students, with whichever workers there are."""
    worker.train_unclaimed(tuning.job.teachers)
    if refit:  # These need no trial, so they fill the wait for the others.
        worker.train_unclaimed(refit_job(experiment, tuning.job).teachers)
    trials = tuning.optimize(worker)
    final = FinalTraining.from_study(experiment, tuning, trials)
    worker.ensure_trained(*final.jobs(experiment, refit=refit))
    return trials


def _save(
    experiment: Experiment,
    tuning: Study,
    trials: Sequence[FrozenTrial],
    dropped_terms: dict[str, str],
    refit: bool,
) -> Results:
    trainer_factory = SleepTrainerFactory(experiment)
    space = tuning.space
    complete = ranked(trials)
    final = FinalTraining.from_study(experiment, tuning, trials)
    winner, against_alone = final.choose(experiment)
    if (best := tuning.job_of(final.trial)) in final.students:
        history = JobStore(trainer_factory).load(best).history
        log_winner(experiment.run.path / "tensorboard", best.name, history)
    rows = [trial_row(trial) for trial in trials]
    for trial in complete:
        if tuning.job_of(trial).method == BASELINE:
            rows[trial.number]["alone"] = True
    details = Details(
        trials=rows,
        winner=final.trial.number,
        against_alone=against_alone,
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
        winner=winner_options(winner),
    )


def _seconds(experiment: Experiment, tuning: Study, settings: TuneSettings) -> float:
    """Estimate how long the study takes."""
    data = experiment.data
    workers = SleepTrainerFactory(experiment).workers
    trial = estimate_seconds(experiment, tuning.job)
    final = full_training_job(experiment, tuning.job)
    baseline = final.without_teacher(BASELINE)
    rest = seconds_of_teachers(experiment, final)
    rest += sum(estimate_seconds(experiment, each) for each in (final, baseline))
    if settings.refit:
        rest *= 1 + len(data.nights) / len(data.nights_of(final.train))
    trials = min(settings.trials * trial / workers, settings.timeout or math.inf)
    return trials + rest / min(workers, 2)
