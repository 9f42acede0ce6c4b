"""`compare`: methods on the same folds, with the same teachers and the same budget."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any

from stgraph_kd.config import LOSS_OPTIONS, CompareSettings, Settings, make_settings
from stgraph_kd.errors import InputError, choose, listing
from stgraph_kd.io.cohorts.discovery import Data
from stgraph_kd.progress import bar, log
from stgraph_kd.training.methods import METHODS, given_knobs
from stgraph_kd.training.prediction import predict
from stgraph_kd.workflows.conclusion import BASELINE, conclude
from stgraph_kd.workflows.experiment import set_up, settle
from stgraph_kd.workflows.jobs import Job, Workshop, derive_seed
from stgraph_kd.workflows.rehearsal import Rehearsal
from stgraph_kd.workflows.search import Search
from stgraph_kd.workflows.storage import check_url
from stgraph_kd.workflows.study import Study
from stgraph_kd.workflows.train import PRUNED_SHARE
from stgraph_kd.workflows.workers import computing, follow, worker_count

#: The jobs of one row, by fold and seed.
Grid = list[list[Job]]


def _rows(settings: CompareSettings) -> dict[str, Settings]:
    """Each row's settings. Loss options given to the whole comparison belong to `--method`."""
    names = settings.methods or (() if settings.variants else tuple(METHODS))
    own = {name: getattr(settings, name) for name in LOSS_OPTIONS}
    rows: dict[str, dict[str, Any]] = {}
    for name in (BASELINE, *names):
        choose(METHODS, name, "method")
        rows[name] = own if name == settings.method else {"method": name}
    for name, changes in settings.variants.items():
        if name in rows or name == "teacher":
            raise InputError(f"The variant {name!r} has the name of another row. Rename it.")
        if foreign := changes.keys() - set(LOSS_OPTIONS):
            raise InputError(
                f"The variant {name!r} sets {listing(foreign)}. Only {listing(LOSS_OPTIONS)} may "
                "differ."
            )
        rows[name] = (
            own if changes.get("method", settings.method) == settings.method else {}
        ) | changes
    checked = {
        name: make_settings(Settings, row | {"paper": settings.paper}) for name, row in rows.items()
    }
    for row in checked.values():
        given_knobs(row)
    return checked


@dataclass
class _ComparisonPlan:
    grids: dict[str, Grid]
    #: For a row and a fold, the study that chooses its knobs.
    studies: dict[tuple[str, int], Study]

    def __call__(self, workshop: Workshop) -> None:
        workshop.share(job for fold in self.grids["teacher"] for job in fold)
        for study in self.studies.values():
            study.work(workshop, wait=False)
        for (name, fold), study in self.studies.items():
            # The first seed is the winning trial itself. The others repeat its knobs.
            winner = study.job_of(study.winner(study.work(workshop)))
            self.grids[name][fold] = [winner] + [
                replace(j, knobs=winner.knobs) for j in self.grids[name][fold][1:]
            ]
        jobs = [job for grid in self.grids.values() for fold in grid for job in fold]
        with bar(len(jobs), "trainings", "training", shown=workshop.first) as progress:
            for job in jobs:
                workshop.share([job])
                progress.update()
        workshop.share(jobs)
        for job in jobs:
            workshop.obtain(job)


def compare(
    data: Data | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Cross-validate methods by subject against the student trained alone.

    The arguments are those of `train`, with the options of `stgraph_kd.config.CompareSettings`.
    """
    paths, settings = settle(CompareSettings, data, config, options)
    rows = _rows(settings)
    url = check_url(settings.storage) if settings.storage else None
    experiment = set_up("compare", paths, out, settings)
    if experiment.run.finished:
        log.info("This comparison is finished already.")
        return experiment.run.results
    with computing(experiment):
        rehearsal = Rehearsal(experiment)
        teachers = [
            [
                Job(
                    f"fold-{fold}/seed-{seed}/teacher",
                    split.train,
                    split.validation,
                    derive_seed(settings.seed, fold, seed),
                    role="teacher",
                )
                for seed in range(settings.seeds)
            ]
            for fold, split in enumerate(experiment.splits)
        ]
        plan = _ComparisonPlan({"teacher": teachers}, {})
        for number, (name, row) in enumerate(rows.items()):
            # A variant's name is the user's text, and no name for a file.
            slug = name if name in METHODS else f"variant-{number}"
            common: dict[str, Any] = {
                "role": "student",
                "method": row.method,
                "knobs": rehearsal.knobs(row),
                "freeze_teacher": row.freeze_teacher,
            }
            plan.grids[name] = [
                [
                    replace(
                        t,
                        name=t.name.replace("teacher", slug),
                        seed=derive_seed(t.seed),
                        teacher=t,
                        **common,
                    )
                    for t in fold
                ]
                for fold in teachers
            ]
            for fold, (job, *_) in enumerate(plan.grids[name] if settings.trials else ()):
                search = Search(
                    job.method, job.knobs, frozenset({*given_knobs(row), *rehearsal.impossible})
                )
                trial = replace(job, name=f"{job.name}-trial-")
                plan.studies[name, fold] = Study(
                    f"fold-{fold}/{slug}", trial, search, settings.trials, settings.prune, url
                )

        each = settings.seeds + settings.trials * (PRUNED_SHARE if settings.prune else 1)
        seconds = sum(rehearsal.seconds(grid[-1][-1]) for grid in plan.grids.values())
        rehearsal.open_folder(seconds * each * len(teachers) / worker_count(experiment))
        follow(experiment, plan)

        workshop = Workshop(experiment)
        tests = [experiment.of(split.test) for split in experiment.splits]
        with workshop.lock("results"):
            if experiment.run.finished:
                return experiment.run.results
            probabilities: dict[str, list[list[Any]]] = {
                name: [[] for _ in range(settings.seeds)] for name in plan.grids
            }
            for name, grid in plan.grids.items():
                for jobs, nights in zip(grid, tests, strict=True):
                    for seed, job in zip(probabilities[name], jobs, strict=True):
                        network = workshop.networks(job)[job.role]
                        seed += [predict(network, night) for night in nights]
            student = (
                settings.method if settings.method in rows else list(rows)[min(1, len(rows) - 1)]
            )
            details = {
                "folds": [asdict(split) for split in experiment.splits],
                "seeds": settings.seeds,
                "trials_per_fold": settings.trials,
                "knobs": {
                    name: [dict(fold[0].knobs) for fold in plan.grids[name]] for name in rows
                },
                "dropped_terms": rehearsal.dropped,
            }
            return conclude(
                workshop,
                [n for nights in tests for n in nights],
                probabilities,
                student,
                plan.grids[student][0][0],
                details,
            )
