"""`train`: teachers and a student, with fixed weights."""

from os import PathLike
from typing import Any

from stgraph_kd.config import TrainSettings
from stgraph_kd.experiments.jobs import refit_job, single_student_job, warn_of_dropped_terms
from stgraph_kd.experiments.keeping import keep_student
from stgraph_kd.experiments.opening import estimate_seconds, open_folder, seconds_of_teachers
from stgraph_kd.experiments.planning import open_experiment, read_call
from stgraph_kd.experiments.refusals import check_method
from stgraph_kd.experiments.worker import Worker
from stgraph_kd.io.cohorts.discovery import Data
from stgraph_kd.progress import log
from stgraph_kd.runs import Results

_TIME_WITH_REFIT = 2.4


def train(
    data: Data | None,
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
    paths, settings = read_call(TrainSettings, data, config, options)
    check_method(settings)
    with open_experiment("train", paths, out, settings) as experiment:
        if experiment.run.finished:
            log.info("This run is finished already.")
            return experiment.run.results
        dropped = warn_of_dropped_terms(experiment, settings)
        job = single_student_job(experiment, "student")
        seconds = seconds_of_teachers(experiment, job) + estimate_seconds(experiment, job)
        open_folder(experiment, seconds * (_TIME_WITH_REFIT if settings.refit else 1))

        Worker(experiment).complete(job)
        if settings.refit:
            Worker(experiment).complete(refit_job(experiment, job))
        details = {"dropped_terms": dropped}
        return keep_student(experiment, job, refit=settings.refit, details=details)
