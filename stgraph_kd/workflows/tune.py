"""`tune`: teachers, a study of the loss weights, and the best student. In Python, `study`."""

import math
import time
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import optuna

from stgraph_kd.config import TuneSettings
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import (
    BASELINE,
    refit_job,
    single_student_job,
    warn_of_dropped_terms,
    without_teacher,
)
from stgraph_kd.experiments.keeping import keep_student
from stgraph_kd.experiments.opening import estimate_seconds, open_folder, seconds_of_teachers
from stgraph_kd.experiments.parallel import on_all_workers
from stgraph_kd.experiments.planning import open_experiment, read_call
from stgraph_kd.experiments.refusals import check_method
from stgraph_kd.experiments.store import JobStore
from stgraph_kd.experiments.worker import Worker
from stgraph_kd.io.cohorts.discovery import Data
from stgraph_kd.progress import log
from stgraph_kd.runs import Results, Run
from stgraph_kd.training.hyperparameters import WIDTH
from stgraph_kd.training.tensorboard_logger import log_winner
from stgraph_kd.tuning.finals import Finals, final_passes, trial_passes, winner_options
from stgraph_kd.tuning.findings import front, importances, term_effects
from stgraph_kd.tuning.storage import check_url
from stgraph_kd.tuning.study import Study, search_around
from stgraph_kd.tuning.trials import ranked, trial_rows

# What a folder that was begun in those formats was asked for, where its command is silent.
_DEFAULTS_BEFORE_FORMAT_3 = {"refit": False, "trials": 10}


def study(
    data: Data | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Train teachers, search the loss weights, and keep the best student. Returns `results.json`.

    Args:
        data: Folders or manifests. None takes those that the config file names.
        out: The run folder. The same call again resumes it, and more `trials` extend it.
        config: A TOML file or the name of a recipe.
        **options: Those of `stgraph_kd.config.TuneSettings`, such as `sampler` and `space`.
    """
    began = time.time()
    defaults = _DEFAULTS_BEFORE_FORMAT_3 if Run(Path(out)).first_format < 3 else {}
    paths, settings = read_call(TuneSettings, data, config, options, defaults)
    check_method(settings)
    url = check_url(settings.storage) if settings.storage else None
    with open_experiment("tune", paths, out, settings) as experiment:
        job = single_student_job(experiment, "trial-")
        tuning = Study(
            name="tune",
            job=replace(job, passes=trial_passes(experiment, job, settings)),
            search=search_around(experiment, job, settings, settings, settings.space),
            trials=settings.trials,
            url=url,
            deadline=math.inf if settings.timeout is None else began + settings.timeout,
        )
        run = experiment.run
        has_enough = run.finished and len(run.results["trials"]) >= settings.trials
        if has_enough and not tuning.has_work(experiment):
            log.info("This study is finished already. Raise --trials to go on.")
            return run.results
        dropped = warn_of_dropped_terms(experiment, settings)
        open_folder(experiment, _seconds(experiment, tuning, settings))
        # Those of the refit need no trial, so they fill the wait for the others.
        teachers = job.teachers + (refit_job(experiment, job).teachers if settings.refit else ())

        def plan(worker: Worker) -> optuna.Study:
            worker.train_unclaimed(teachers)
            trials = tuning.work(worker)
            jobs = Finals.of(experiment, tuning, trials).jobs(experiment, refit=settings.refit)
            worker.train_unclaimed(jobs)
            worker.complete(*jobs)
            return trials

        return _keep(experiment, tuning, on_all_workers(experiment, plan), dropped, settings.refit)


def _keep(
    experiment: Experiment, tuning: Study, study: optuna.Study, dropped: dict[str, str], refit: bool
) -> Results:
    space = tuning.search.space
    trials = ranked(study)
    finals = Finals.of(experiment, tuning, study)
    winner, against_alone = finals.choose(experiment)
    if (best := tuning.job_of(finals.trial)) in (finals.taught, finals.alone):
        history = JobStore(experiment).load(best).history
        log_winner(experiment.run.path / "tensorboard", best.name, history)
    alone = {trial.number for trial in trials if tuning.job_of(trial).method == BASELINE}
    details = {
        "trials": [
            row | {"alone": True} if row["number"] in alone else row for row in trial_rows(study)
        ],
        "winner": finals.trial.number,
        "against_alone": against_alone,
        "searched": space.names,
        "space": space.spans,
        "effects": term_effects(trials, space),
        "importances": importances(trials, space),
        "passes": {"trial": tuning.job.passes, "student": winner.passes},
        "workers": experiment.workers,
        "dropped_terms": dropped,
    }
    sizes = front(trials) if WIDTH in space.spans else []
    return keep_student(
        experiment,
        winner,
        beside=[job for job in (finals.taught, finals.alone) if job and job is not winner],
        refit=refit,
        details=details,
        front={trial.number: tuning.job_of(trial) for trial in sizes},
        winner=winner_options(winner),
    )


def _seconds(experiment: Experiment, tuning: Study, settings: TuneSettings) -> float:
    """How long the study may take."""
    trial = estimate_seconds(experiment, tuning.job)
    final = replace(tuning.job, passes=final_passes(experiment, tuning.job))
    alone = without_teacher(final, BASELINE)
    rest = seconds_of_teachers(experiment, final)
    rest += sum(estimate_seconds(experiment, each) for each in (final, alone))
    if settings.refit:
        rest *= 1 + len(experiment.nights) / len(experiment.nights_of(final.train))
    trials = min(settings.trials * trial / experiment.workers, settings.timeout or math.inf)
    return trials + rest / min(experiment.workers, 2 + 2 * settings.refit)
