"""`compare`: methods on the same folds, with the same teachers and the same budget."""

from dataclasses import asdict
from os import PathLike
from typing import Any

from stgraph_kd.config import CompareSettings
from stgraph_kd.experiment.announcement import announce, estimate_seconds
from stgraph_kd.experiment.arguments import resolve_arguments
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.results import write_results
from stgraph_kd.experiment.run_folder import claim_folder
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import warn_of_dropped_terms
from stgraph_kd.experiment.trainers import SleepTrainerFactory, job_store
from stgraph_kd.experiment.workers import worker_pool
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.metrics.scores import Array
from stgraph_kd.progress import log
from stgraph_kd.runs import Results, Run
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.runs.results import Details
from stgraph_kd.training.prediction import calibrate, predict
from stgraph_kd.tuning.comparison import Comparison, Grid, comparison_rows
from stgraph_kd.tuning.storage import check_url


def compare(
    data: DataPaths | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Cross-validate methods by subject against the student alone. Returns `results.json`.

    Args:
        data: Folders or manifests. None takes those that the config file names.
        out: The run folder. The same call again resumes it.
        config: A TOML file or the name of a recipe.
        **options: Those of `stgraph_kd.config.CompareSettings`.
    """
    paths, settings = resolve_arguments(CompareSettings, data, config, options)
    rows = comparison_rows(settings)
    url = check_url(settings.storage) if settings.storage else None
    with set_up(paths, out, settings) as experiment:
        if _is_finished(experiment.run, settings):
            log.info("This comparison is finished already.")
            return experiment.run.results
        dropped = warn_of_dropped_terms(
            *((experiment.variants.get(name, experiment), row) for name, row in rows.items())
        )
        comparison = Comparison.plan(experiment, rows, settings, url)
        seconds = _seconds(experiment, comparison, settings)
        claim_folder(experiment)
        announce(experiment, seconds)

        with worker_pool(SleepTrainerFactory(experiment), comparison.work) as worker:
            grids = comparison.work(worker)
        with worker.store.lock("results"), experiment.run.rewriting():
            if _is_finished(experiment.run, settings):  # Another machine came first.
                return experiment.run.results
            return _write_results(experiment, settings, grids, dropped)


def _write_results(
    experiment: Experiment,
    settings: CompareSettings,
    grids: dict[str, Grid],
    dropped_terms: dict[str, str],
) -> Results:
    trainer_factory = SleepTrainerFactory(experiment)
    store = JobStore(trainer_factory)
    splits = experiment.data.splits
    rows = [name for name in grids if name != "teacher"]
    method = settings.method if settings.method in rows else [*rows, BASELINE][1]
    shown = grids[method][0][0]
    teachers = store.teachers(shown) or [store.network(grids["teacher"][0][0])]
    details = Details(
        folds=[asdict(split) for split in splits],
        seeds=settings.seeds,
        teachers=experiment.teachers,
        workers=trainer_factory.workers,
        trials_per_fold=settings.trials,
        knobs={name: [fold[0].hyperparameters.params for fold in grids[name]] for name in rows},
        dropped_terms=dropped_terms,
    )
    return write_results(
        experiment,
        [night for split in splits for night in experiment.data.test_nights(split)],
        {name: _test(experiment, grid) for name, grid in grids.items()},
        method=method,
        jobs={name: grid[0][0] for name, grid in grids.items()},
        networks={"teacher": teachers[0], "student": store.network(shown)},
        details=details,
        baseline=settings.baseline,
    )


def _is_finished(run: Run, settings: CompareSettings) -> bool:
    """With another baseline, the same trainings are scored again."""
    return run.finished and run.results.get("baseline", BASELINE) == settings.baseline


def _test(experiment: Experiment, grid: Grid) -> list[list[Array]]:
    """[seed][night]: each fold's networks on that fold's test nights."""
    by_seed: list[list[Array]] = [[] for _ in grid[0]]
    for split, jobs in zip(experiment.data.splits, grid, strict=True):
        for answers, job in zip(by_seed, jobs, strict=True):
            network = job_store(experiment).network(job)
            calibrate(network, experiment.data.nights_of(split.validation))
            answers += [predict(network, night) for night in experiment.data.test_nights(split)]
    return by_seed


def _seconds(experiment: Experiment, comparison: Comparison, settings: CompareSettings) -> float:
    one_of_each = sum(
        estimate_seconds(experiment, grid[-1][-1]) for grid in comparison.grids.values()
    )
    repeats = settings.seeds + settings.trials
    return (
        one_of_each
        * repeats
        * len(experiment.data.splits)
        / SleepTrainerFactory(experiment).workers
    )
