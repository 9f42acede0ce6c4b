"""A job is one training: of a teacher, or of a student by one method."""

from dataclasses import dataclass, field, replace

from stgraph_kd.config import LossSettings
from stgraph_kd.data.splits import Split
from stgraph_kd.errors import InputError, warn
from stgraph_kd.experiments.design import Role, teacher_name
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.training.hyperparameters import Hyperparameters, fixed_knobs
from stgraph_kd.training.torch_state import derive_seed

#: The method that the others are compared with.
BASELINE = "scratch"


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    train: tuple[str, ...]
    validation: tuple[str, ...]
    seed: int
    #: The network that it is for. A teacher's own training has no other.
    role: Role = "student"
    hyperparameters: Hyperparameters = field(default_factory=lambda: Hyperparameters.of(BASELINE))
    freeze_teacher: bool = False
    #: The jobs that must be done first, since they train this one's teachers.
    teachers: tuple[Job, ...] = ()
    #: For a teacher, its place among several.
    member: int = 0
    #: None for the experiment's usual number.
    passes: int | None = None

    @property
    def method(self) -> str:
        return self.hyperparameters.method.name


def teacher_jobs(experiment: Experiment, folder: str, split: Split, seed: int) -> tuple[Job, ...]:
    return tuple(
        Job(
            name=folder + teacher_name(member),
            train=split.train,
            validation=split.validation,
            seed=derive_seed(seed, member) if member else seed,
            role="teacher",
            member=member,
        )
        for member in range(experiment.teachers)
    )


def student_job(
    experiment: Experiment, name: str, teachers: tuple[Job, ...], settings: LossSettings, seed: int
) -> Job:
    """On the teachers' subjects, and without the terms that these networks cannot have."""
    dropped = dict.fromkeys(experiment.unusable[settings.method], 0.0)
    if experiment.has_graph_head and settings.method == "mutual":
        # The head has not measured better, so it takes a study or the user to switch it on.
        dropped["beta"] = float(fixed_knobs(settings).get("beta", 0.0))
    hyperparameters = Hyperparameters.from_settings(settings).replace(dropped)
    if hyperparameters.method.teacher == "fresh" and experiment.teacher.is_frozen:
        raise InputError(
            f"{settings.method} trains its teacher, and this one is pretrained. Leave it out."
        )
    used = 0
    if hyperparameters.method.teacher in ("fixed", "learning"):
        # A regressor learns the features of one teacher.
        used = 1 if hyperparameters.method.needs_regressor else len(teachers)
    return Job(
        name=name,
        train=teachers[0].train,
        validation=teachers[0].validation,
        seed=seed,
        hyperparameters=hyperparameters,
        freeze_teacher=settings.freeze_teacher,
        teachers=teachers[:used],
        passes=experiment.settings.student_passes,
    )


def single_student_job(experiment: Experiment, name: str) -> Job:
    """The student of an experiment with one split."""
    settings = experiment.settings
    teachers = teacher_jobs(experiment, "", experiment.splits[0], derive_seed(settings.seed, 0))
    return student_job(experiment, name, teachers, settings, derive_seed(settings.seed, 1))


def without_teacher(job: Job, name: str) -> Job:
    """The same student, steps and learning rate."""
    scratch = Hyperparameters.of(BASELINE).method
    hyperparameters = replace(job.hyperparameters, method=scratch)
    return replace(
        job, name=name, hyperparameters=hyperparameters, freeze_teacher=False, teachers=()
    )


def refit_job(experiment: Experiment, job: Job) -> Job:
    """The same training on every subject."""
    everyone = tuple(sorted({night.subject for night in experiment.nights}))
    teachers = tuple(refit_job(experiment, teacher) for teacher in job.teachers)
    return replace(job, name=f"refit-{job.name}", train=everyone, validation=(), teachers=teachers)


def warn_of_dropped_terms(experiment: Experiment, *rows: LossSettings) -> dict[str, str]:
    """Returns the terms that were asked for and cannot be had, each with the reason."""
    dropped = {}
    for row in rows:
        wanted = Hyperparameters.from_settings(row)
        for weight, reason in experiment.unusable[row.method].items():
            if wanted.knobs[weight]:
                dropped[wanted.method.term_names()[weight]] = reason
    warn(*(f"The {term} term is dropped, since {reason}." for term, reason in dropped.items()))
    return dropped
