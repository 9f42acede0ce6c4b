"""The trainings of a comparison: every row in every fold with every seed, tuned or not."""

from dataclasses import dataclass, fields, replace

import sqlalchemy

from stgraph_kd.config import CompareSettings, LossSettings
from stgraph_kd.config.options import NETWORK_OPTIONS
from stgraph_kd.config.parsing import Options, flag, make_settings, override
from stgraph_kd.distill import METHODS
from stgraph_kd.distill.methods import method_class
from stgraph_kd.errors import InputError, listing, look_up
from stgraph_kd.experiment.checks import check_loss
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.sleep_jobs import student_job, teacher_jobs
from stgraph_kd.experiment.workers import Worker
from stgraph_kd.models import Network
from stgraph_kd.progress import progress_bar
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.training.torch_state import derive_seed
from stgraph_kd.tuning.sleep_study import search_space, shared_study
from stgraph_kd.tuning.study import Study
from stgraph_kd.tuning.trial_records import ranked

#: The jobs of one row, by fold and seed.
Grid = list[list[Job]]
_LOSS_OPTIONS = [option.name for option in fields(LossSettings) if option.name != "paper"]


def comparison_rows(settings: CompareSettings) -> dict[str, LossSettings]:
    """Return the checked loss settings of each student's row, by the row's name.

    Loss options that are given to the whole comparison apply only to the method of `--method`.
    """
    given = {name: getattr(settings, name) for name in _LOSS_OPTIONS}
    rows: dict[str, Options] = {}
    default_methods = () if settings.variants else tuple(METHODS)
    for name in (BASELINE, *(settings.methods or default_methods)):
        method_class(name)  # This raises for an unknown method.
        rows[name] = given if name == settings.method else {"method": name}
    for name, options in settings.variants.items():
        if name in rows or name in ("", "teacher"):
            raise InputError(f"The variant {name!r} has the name of another row. Rename it.")
        allowed = [*_LOSS_OPTIONS, *NETWORK_OPTIONS]
        foreign = options.keys() - set(allowed)
        if foreign:
            raise InputError(
                f"The variant {name!r} sets {listing(foreign)}. Only {', '.join(allowed)} may "
                "differ."
            )
        changes = {key: value for key, value in options.items() if key in _LOSS_OPTIONS}
        same_method = changes.get("method", settings.method) == settings.method
        rows[name] = override(given, changes) if same_method else changes
    checked = {}
    for name, row in rows.items():
        checked[name] = make_settings(LossSettings, row | {"paper": settings.paper})
        check_loss(checked[name])
    look_up(dict.fromkeys(("teacher", *rows)), settings.baseline, "row")
    if all(row.method != settings.method for row in checked.values()):
        _refuse_loss_options(given)
    return checked


def _refuse_loss_options(given: Options) -> None:
    """Raise if a loss option differs from its default, for a `--method` that is not compared."""
    usual = LossSettings()
    changed = [flag(name) for name, value in given.items() if value != getattr(usual, name)]
    if changed:
        raise InputError(
            f"{listing(changed)} would set the row of --method {given['method']}, which is not "
            "compared. Name one of --methods as --method."
        )


@dataclass(frozen=True)
class Comparison:
    #: The jobs of each row. The teacher's row comes first.
    grids: dict[str, Grid]
    #: For a row and a fold, the study that chooses its hyperparameters.
    studies: dict[tuple[str, int], Study]

    @classmethod
    def plan(
        cls,
        experiment: Experiment,
        rows: dict[str, LossSettings],
        settings: CompareSettings,
        url: sqlalchemy.URL | None,
    ) -> Comparison:
        """Return a job for every row, fold and seed, and a study per row and fold if tuning."""
        grids: dict[str, Grid] = {
            name: [[] for _ in experiment.data.splits] for name in ("teacher", *rows)
        }
        # A variant's name is free text, which may not be a valid file name.
        slugs = {
            name: f"variant-{number}" if name in settings.variants else name.replace(":", ".")
            for number, name in enumerate(rows)
        }
        for fold, split in enumerate(experiment.data.splits):
            for repeat in range(settings.seeds):
                folder = f"fold-{fold}/seed-{repeat}"
                seed = derive_seed(settings.seed, fold, repeat)
                teachers = teacher_jobs(experiment, f"{folder}/", split, seed)
                grids["teacher"][fold].append(teachers[0])
                for name, row in rows.items():
                    path = f"{folder}/{slugs[name]}"
                    row_experiment = experiment.variants.get(name, experiment)
                    variant = "" if row_experiment is experiment else name
                    row_teachers = teachers
                    if row_experiment.teacher != experiment.teacher:
                        row_teachers = teacher_jobs(
                            row_experiment, f"{path}-", split, seed, variant
                        )
                    job = student_job(
                        row_experiment, path, row_teachers, row, derive_seed(seed), variant
                    )
                    grids[name][fold].append(job)
        if not settings.trials:
            return cls(grids, {})
        studies = {}
        for name, row in rows.items():
            for fold, (first, *_) in enumerate(grids[name]):
                trial = replace(first, name=f"{first.name}-trial-")
                space = search_space(experiment.for_job(first), first, row, {})
                title = f"fold-{fold}/{slugs[name]}"
                study = shared_study(title, trial, space, settings.trials, settings, url)
                studies[name, fold] = replace(study, is_only_study=False)
        return cls(grids, studies)

    def work(self, worker: Worker[Network]) -> dict[str, Grid]:
        """Train all jobs with any other workers, and return them with their tuned settings."""
        planned = [job for grid in self.grids.values() for fold in grid for job in fold]
        worker.train_unclaimed(teacher for job in planned for teacher in job.teachers)
        for study in self.studies.values():
            study.optimize(worker, wait=False)
        grids = {name: list(grid) for name, grid in self.grids.items()}
        for (name, fold), study in self.studies.items():
            # The first seed is the winning trial itself. The others repeat its hyperparameters.
            winner = study.job_of(ranked(study.optimize(worker))[0])
            # If the winner has dropped every term that needs a teacher, its repeats get none.
            repeats = [
                replace(job, hyperparameters=winner.hyperparameters)
                if winner.method == job.method
                else replace(winner, name=job.name, seed=job.seed, is_trial=False)
                for job in grids[name][fold]
            ]
            grids[name][fold] = [winner, *repeats[1:]]
        jobs = [job for grid in grids.values() for fold in grid for job in fold]
        with progress_bar(len(jobs), "trainings", "training", shown=worker.draws_bars) as progress:
            for job in jobs:
                worker.train_unclaimed([job])
                progress.update()
        worker.ensure_trained(*jobs)
        return grids
