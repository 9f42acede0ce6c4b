"""`train`: teachers and a student, with fixed weights."""

from os import PathLike
from typing import Any

from stgraph_kd.config import TrainSettings
from stgraph_kd.experiment.announcement import announce, estimate_seconds, seconds_of_teachers
from stgraph_kd.experiment.arguments import resolve_arguments
from stgraph_kd.experiment.checks import check_method
from stgraph_kd.experiment.run_folder import claim_folder
from stgraph_kd.experiment.saving import save_student_run
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import refit_job, single_student_job, warn_of_dropped_terms
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.experiment.workers import Worker
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.progress import log
from stgraph_kd.runs import Results
from stgraph_kd.runs.results import Details

_TIME_WITH_REFIT = 2.4


def train(
    data: DataPaths | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Train a teacher and distil a student with fixed weights. Returns `results.json`.

    Args:
        data: Folders or manifests. None takes those that the config file names.
        out: The run folder. The same call again resumes it.
        config: A TOML file or the name of a recipe.
        **options: Those of `stgraph_kd.config.TrainSettings`.
    """
    paths, settings = resolve_arguments(TrainSettings, data, config, options)
    check_method(settings)
    with set_up(paths, out, settings) as experiment:
        if experiment.run.finished:
            log.info("This run is finished already.")
            return experiment.run.results
        dropped = warn_of_dropped_terms((experiment, settings))
        job = single_student_job(experiment, "student")
        seconds = seconds_of_teachers(experiment, job) + estimate_seconds(experiment, job)
        claim_folder(experiment)
        announce(experiment, seconds * (_TIME_WITH_REFIT if settings.refit else 1))

        worker = Worker(SleepTrainerFactory(experiment))
        worker.ensure_trained(job)
        if settings.refit:
            worker.ensure_trained(refit_job(experiment, job))
        details = Details(dropped_terms=dropped)
        return save_student_run(experiment, job, refit=settings.refit, details=details)
