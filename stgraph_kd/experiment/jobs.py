"""A job is one training: of a teacher, or of a student by one method."""

from dataclasses import dataclass, field, replace
from typing import Literal

from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.training.hyperparameters import Hyperparameters

Role = Literal["teacher", "student"]
ROLES: tuple[Role, Role] = ("teacher", "student")


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    seed: int
    #: The subjects of a sleep experiment.
    train: tuple[str, ...] = ()
    validation: tuple[str, ...] = ()
    #: The network that it is for. A teacher's own training has no other.
    role: Role = "student"
    hyperparameters: Hyperparameters = field(
        default_factory=lambda: Hyperparameters.from_params(BASELINE)
    )
    freeze_teacher: bool = False
    #: The jobs that must be done first, since they train this one's teachers.
    teachers: tuple[Job, ...] = ()
    #: For a teacher, its place among several.
    member: int = 0
    #: None for the usual number.
    passes: int | None = None
    #: The row of a comparison whose networks it trains, if that has its own.
    variant: str = ""
    is_trial: bool = False

    @property
    def method(self) -> str:
        return self.hyperparameters.method.name

    def without_teacher(self, name: str) -> Job:
        """Return the job of the same student, steps and learning rate."""
        scratch = Hyperparameters.from_params(BASELINE).method
        hyperparameters = replace(self.hyperparameters, method=scratch)
        return replace(
            self, name=name, hyperparameters=hyperparameters, freeze_teacher=False, teachers=()
        )

    def refitted(self, subjects: tuple[str, ...]) -> Job:
        """Return the same training on these subjects, with nobody held out."""
        return replace(
            self,
            name=f"refit-{self.name}",
            train=subjects,
            validation=(),
            teachers=tuple(teacher.refitted(subjects) for teacher in self.teachers),
            is_trial=False,
        )


def teacher_name(member: int) -> str:
    return f"teacher-{member + 1}" if member else "teacher"
