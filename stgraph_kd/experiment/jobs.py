"""A job is one training: of a teacher, or of a student by one method."""

import re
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
    #: The training and validation subjects. `tune_models` has none, since it is given graphs.
    train: tuple[str, ...] = ()
    validation: tuple[str, ...] = ()
    #: The network that the job trains. A teacher's job has no second network.
    role: Role = "student"
    hyperparameters: Hyperparameters = field(
        default_factory=lambda: Hyperparameters.from_params(BASELINE)
    )
    freeze_teacher: bool = False
    #: The jobs that must be done first, since they train this one's teachers.
    teachers: tuple[Job, ...] = ()
    #: A teacher's index in an ensemble of teachers.
    member: int = 0
    #: The number of passes, or None for the default.
    passes: int | None = None
    #: The name of a comparison's row if that row has its own networks, and otherwise empty.
    variant: str = ""
    is_trial: bool = False

    @property
    def method(self) -> str:
        return self.hyperparameters.method.name

    def without_teacher(self, name: str) -> Job:
        """Return the baseline's job, which has the same student, steps and learning rate."""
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
    """Return the name of an ensemble's member: `teacher`, `teacher-2`, and so on."""
    return f"teacher-{member + 1}" if member else "teacher"


def is_teacher_name(name: str) -> bool:
    """Return whether `teacher_name` gives this name. A user's method may merely begin like one."""
    return re.fullmatch(r"teacher(-\d+)?", name) is not None
