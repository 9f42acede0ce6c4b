"""The command `train`, which trains teachers and a student with fixed loss weights."""

from os import PathLike
from typing import Any

from stgraph_kd.config import TrainSettings
from stgraph_kd.experiment.announcement import announce, estimate_seconds, seconds_of_teachers
from stgraph_kd.experiment.arguments import resolve_arguments
from stgraph_kd.experiment.checks import check_method
from stgraph_kd.experiment.run_identity import claim_folder
from stgraph_kd.experiment.saving import save_student_run
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import refit_job, single_student_job, warn_of_dropped_terms
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.experiment.workers import Worker
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.progress import log
from stgraph_kd.runs import Results
from stgraph_kd.runs.results import Details

_REFIT_TIME_FACTOR = 2.4


def train(
    data: DataPaths | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Train a teacher, distil a student with fixed loss weights, and test and export it.

    The loss is that of `stgraph_kd.distill.Distiller`. The subjects are split into training,
    validation and test sets, and the test subjects are scored once, at the end. An option that
    could have no effect is refused before anything is written.

    Args:
        data: Folders of nights, or manifests. With None, the config file names the data.
        out: The run folder. Repeating the call resumes an unfinished run.
        config: A TOML file of options, or the name of a recipe. Keywords override it, and do so key
            by key within `weights`.
        **options: The fields of `stgraph_kd.config.TrainSettings`.

    Returns:
        The content of `results.json`. Its `student` and `teacher` hold `parameters` and the test
        scores `accuracy`, `macro_f1` and `kappa`, as fractions. `teacher` is None if no teacher was
        used. `failures` lists any signs that the student has not learned.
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
        announce(experiment, seconds * (_REFIT_TIME_FACTOR if settings.refit else 1))

        worker = Worker(SleepTrainerFactory(experiment))
        worker.ensure_trained(job)
        if settings.refit:
            worker.ensure_trained(refit_job(experiment, job))
        details = Details(dropped_terms=dropped)
        return save_student_run(experiment, job, refit=settings.refit, details=details)
