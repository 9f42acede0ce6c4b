"""A job is one training: of a teacher, or of a student by one method."""

from dataclasses import dataclass, field, replace

from stgraph_kd.config import LossSettings
from stgraph_kd.data.splits import Split
from stgraph_kd.errors import InputError, warn
from stgraph_kd.experiments.design import Role
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.training.hyperparameters import Hyperparameters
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
    #: The job that must be done first, since it trains this one's teacher.
    teacher: "Job | None" = None

    @property
    def method(self) -> str:
        return self.hyperparameters.method.name


def teacher_job(name: str, split: Split, seed: int) -> Job:
    return Job(name=name, train=split.train, validation=split.validation, seed=seed, role="teacher")


def student_job(
    experiment: Experiment, name: str, teacher: Job, settings: LossSettings, seed: int
) -> Job:
    """On the teacher's subjects, and without the terms that these networks cannot have."""
    dropped = dict.fromkeys(experiment.unusable[settings.method], 0.0)
    hyperparameters = Hyperparameters.from_settings(settings).replace(dropped)
    if hyperparameters.method.teacher == "fresh" and experiment.teacher.is_frozen:
        raise InputError(
            f"{settings.method} trains its teacher, and this one is pretrained. Leave it out."
        )
    starts_trained = hyperparameters.method.teacher in ("fixed", "learning")
    return Job(
        name=name,
        train=teacher.train,
        validation=teacher.validation,
        seed=seed,
        hyperparameters=hyperparameters,
        freeze_teacher=settings.freeze_teacher,
        teacher=teacher if starts_trained else None,
    )


def single_student_job(experiment: Experiment, name: str) -> Job:
    """The student of an experiment with one split."""
    settings = experiment.settings
    teacher = teacher_job("teacher", experiment.splits[0], derive_seed(settings.seed, 0))
    return student_job(experiment, name, teacher, settings, derive_seed(settings.seed, 1))


def refit_job(experiment: Experiment, job: Job) -> Job:
    """The same training on every subject."""
    everyone = tuple(sorted({night.subject for night in experiment.nights}))
    teacher = job.teacher and refit_job(experiment, job.teacher)
    return replace(job, name=f"refit-{job.name}", train=everyone, validation=(), teacher=teacher)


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
