"""`tune`: a teacher, a study of the loss weights, and the best student. In Python, `study`."""

from os import PathLike
from typing import Any

from optuna.trial import FrozenTrial

from stgraph_kd.config import TuneSettings
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import (
    BASELINE,
    Job,
    refit_job,
    single_student_job,
    warn_of_dropped_terms,
)
from stgraph_kd.experiments.keeping import keep_student
from stgraph_kd.experiments.opening import estimate_seconds, open_folder
from stgraph_kd.experiments.parallel import on_all_workers
from stgraph_kd.experiments.planning import open_experiment, read_call
from stgraph_kd.experiments.refusals import check_method
from stgraph_kd.experiments.worker import Worker
from stgraph_kd.io.cohorts.discovery import Data
from stgraph_kd.progress import log
from stgraph_kd.runs import Results
from stgraph_kd.tuning.search import PRUNED_SHARE
from stgraph_kd.tuning.storage import check_url
from stgraph_kd.tuning.study import Study, search_around
from stgraph_kd.tuning.trials import best_trial, trial_rows

_TRIALS_FOR_A_REFIT = 1.8


def study(
    data: Data | None,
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
        **options: Those of `stgraph_kd.config.TuneSettings`.
    """
    paths, settings = read_call(TuneSettings, data, config, options)
    check_method(settings)
    url = check_url(settings.storage) if settings.storage else None
    with open_experiment("tune", paths, out, settings) as experiment:
        if experiment.run.finished and len(experiment.run.results["trials"]) >= settings.trials:
            log.info("This study is finished already. Raise --trials to go on.")
            return experiment.run.results
        dropped = warn_of_dropped_terms(experiment, settings)
        job = single_student_job(experiment, "trial-")
        search = search_around(experiment, job, settings)
        tuning = Study(
            name="tune",
            job=job,
            search=search,
            trials=settings.trials,
            prune=settings.prune,
            url=url,
        )
        alone = None if job.method == BASELINE else _without_teacher(job)
        refit_teacher = refit_job(experiment, job).teacher if settings.refit else None
        # These need no trial, so they fill the other workers' wait for the teacher.
        first = [each for each in (job.teacher, refit_teacher, alone) if each]
        seconds = _time_a_few_steps(experiment, job, settings)
        open_folder(experiment, seconds)

        def plan(worker: Worker) -> list[FrozenTrial]:
            worker.train_unclaimed(first)
            trials = tuning.work(worker)
            worker.complete(*first)
            return trials

        trials = on_all_workers(experiment, plan)
        best = best_trial(trials)
        winner = tuning.job_of(best)
        refit = refit_job(experiment, winner) if settings.refit else None
        Worker(experiment).complete(*filter(None, (winner, refit)))
        details = {
            "trials": trial_rows(trials),
            "winner": best.number,
            "searched": search.names,
            "dropped_terms": dropped,
        }
        return keep_student(experiment, winner, refit=refit, alone=alone, details=details)


def _without_teacher(job: Job) -> Job:
    return Job(name=BASELINE, train=job.train, validation=job.validation, seed=job.seed)


def _time_a_few_steps(experiment: Experiment, job: Job, settings: TuneSettings) -> float:
    """The seconds that the study may take."""
    trials = settings.trials * (PRUNED_SHARE if settings.prune else 1) / experiment.workers
    trials = max(trials, 1) + (_TRIALS_FOR_A_REFIT if settings.refit else 0)
    return estimate_seconds(experiment, job.teacher) + trials * estimate_seconds(experiment, job)
