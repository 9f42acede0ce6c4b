"""The command `compare`, which cross-validates methods with the same folds, teachers and budget."""

from dataclasses import asdict
from os import PathLike
from typing import Any

from stgraph_kd.config import CompareSettings
from stgraph_kd.experiment.announcement import announce, estimate_seconds
from stgraph_kd.experiment.arguments import resolve_arguments
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.results import write_results
from stgraph_kd.experiment.run_identity import claim_folder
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
from stgraph_kd.tuning.cross_validation import Comparison, Grid, comparison_rows
from stgraph_kd.tuning.storage import check_url


def compare(
    data: DataPaths | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Cross-validate distillation methods against the baseline, a student without a teacher.

    The folds are split by subject, so every subject is tested once. All methods share each fold's
    teacher, the number of passes and the student's initial weights. With `trials`, each method is
    tuned on each fold's validation subjects, with the first seed.
    `stgraph_kd.metrics.compare_methods` gives the confidence intervals and tests.

    Args:
        data: Folders of nights, or manifests. With None, the config file names the data.
        out: The run folder. Repeating the call resumes the comparison. Another `baseline` scores
            the same trainings again.
        config: A TOML file of options, or the name of a recipe. Keywords override it.
        **options: The fields of `stgraph_kd.config.CompareSettings`.

    Returns:
        The content of `results.json`. Its `methods` holds each row's scores and their `difference`
        from the baseline, and `folds` holds the subjects of each fold.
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
        seconds = _estimate_comparison_seconds(experiment, comparison, settings)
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
    """Test the trained networks of every compared method, write the run, and return its results.

    `grids` holds each method's trainings by fold and seed.
    """
    trainer_factory = SleepTrainerFactory(experiment)
    store = JobStore(trainer_factory)
    splits = experiment.data.splits
    rows = [name for name in grids if name != "teacher"]
    # The report shows the graphs of one row: that of --method, or the first after the baseline.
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
        {name: _predict_test_nights(experiment, grid) for name, grid in grids.items()},
        method=method,
        jobs={name: grid[0][0] for name, grid in grids.items()},
        networks={"teacher": teachers[0], "student": store.network(shown)},
        details=details,
        baseline=settings.baseline,
    )


def _is_finished(run: Run, settings: CompareSettings) -> bool:
    """Return whether the run has results, and they are tested against the baseline asked for."""
    return run.finished and run.results.get("baseline", BASELINE) == settings.baseline


def _predict_test_nights(experiment: Experiment, grid: Grid) -> list[list[Array]]:
    """Return one compared method's probabilities [epoch, stage], listed by seed and test night.

    `grid` holds its trainings by fold and seed. Each night is staged by its own fold's network.
    """
    by_seed: list[list[Array]] = [[] for _ in grid[0]]
    for split, jobs in zip(experiment.data.splits, grid, strict=True):
        for probabilities, job in zip(by_seed, jobs, strict=True):
            network = job_store(experiment).network(job)
            calibrate(network, experiment.data.nights_of(split.validation))
            probabilities += [
                predict(network, night) for night in experiment.data.test_nights(split)
            ]
    return by_seed


def _estimate_comparison_seconds(
    experiment: Experiment, comparison: Comparison, settings: CompareSettings
) -> float:
    """Estimate the wall time of training every compared method, for all folds, seeds and trials."""
    one_of_each = sum(
        estimate_seconds(experiment, grid[-1][-1]) for grid in comparison.grids.values()
    )
    repeats = settings.seeds + settings.trials
    workers = SleepTrainerFactory(experiment).workers
    return one_of_each * repeats * len(experiment.data.splits) / workers
