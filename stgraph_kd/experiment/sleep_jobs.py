"""The jobs of an experiment's teachers and students."""

from dataclasses import replace

from stgraph_kd.config import LossSettings
from stgraph_kd.data.splits import Split
from stgraph_kd.errors import InputError, warn
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import Job, teacher_name
from stgraph_kd.experiment.loaders import job_schedule
from stgraph_kd.training.hyperparameters import Hyperparameters, fixed_params
from stgraph_kd.training.torch_state import derive_seed


def teacher_jobs(
    experiment: Experiment, folder: str, split: Split, seed: int, variant: str = ""
) -> tuple[Job, ...]:
    """Return a job for each of the experiment's teachers, with `folder` as its name's prefix."""
    first = Job(
        name=folder + teacher_name(0),
        train=split.train,
        validation=split.validation,
        seed=seed,
        role="teacher",
        variant=variant,
    )
    usual = job_schedule(experiment, first)
    passes = experiment.defaults.teacher_passes(experiment.settings, usual, experiment.teachers)
    first = replace(first, passes=passes)
    others = [
        replace(
            first,
            name=folder + teacher_name(member),
            seed=derive_seed(seed, member),
            member=member,
        )
        for member in range(1, experiment.teachers)
    ]
    return first, *others


def student_job(
    experiment: Experiment,
    name: str,
    teachers: tuple[Job, ...],
    loss: LossSettings,
    seed: int,
    variant: str = "",
) -> Job:
    """Return a job on the teachers' subjects, without the terms that the networks cannot have."""
    wanted = Hyperparameters.from_settings(loss)
    method = wanted.method
    dropped = dict.fromkeys(experiment.dry_run.unusable_weights(method), 0.0)
    if experiment.dry_run.needs_graph_head(method):
        # The graph head has shown no gain, so it is off unless a study or the user sets beta.
        dropped["beta"] = float(fixed_params(loss).get("beta", 0.0))
    if method.teacher == "fresh" and experiment.teacher.is_frozen:
        raise InputError(
            f"{method.name} trains its teacher, and this one is pretrained. Leave it out."
        )
    teachers_used = 0
    if method.teacher in ("fixed", "learning"):
        # A regressor learns the features of one teacher.
        teachers_used = 1 if method.needs_regressor else len(teachers)
    return Job(
        name=name,
        train=teachers[0].train,
        validation=teachers[0].validation,
        seed=seed,
        hyperparameters=wanted.replace(dropped),
        freeze_teacher=loss.freeze_teacher,
        teachers=teachers[:teachers_used],
        passes=experiment.settings.student_passes,
        variant=variant,
    )


def single_student_job(experiment: Experiment, name: str) -> Job:
    """Return the job of the student of an experiment with one split."""
    settings = experiment.settings
    split = experiment.data.splits[0]
    teachers = teacher_jobs(experiment, "", split, derive_seed(settings.seed, 0))
    return student_job(experiment, name, teachers, settings, derive_seed(settings.seed, 1))


def refit_job(experiment: Experiment, job: Job) -> Job:
    """Return the job that repeats this training on all subjects."""
    return job.refitted(tuple(sorted({night.subject for night in experiment.data.nights})))


def warn_of_dropped_terms(*rows: tuple[Experiment, LossSettings]) -> dict[str, str]:
    """Warn of the requested loss terms that the networks cannot have, and return the reasons."""
    dropped = {}
    for experiment, loss in rows:
        wanted = Hyperparameters.from_settings(loss)
        for weight, reason in experiment.dry_run.unusable_weights(wanted.method).items():
            if wanted.params[weight]:
                dropped[wanted.method.term_names()[weight]] = reason
    warn(*(f"The {term} term is dropped, since {reason}." for term, reason in dropped.items()))
    return dropped
