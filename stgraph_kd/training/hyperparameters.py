"""What a study searches: a method's weights, and the student's learning rate and width."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from stgraph_kd.config import LossSettings
from stgraph_kd.config.parsing import flag
from stgraph_kd.distill import Method, make_method
from stgraph_kd.distill.method import Value
from stgraph_kd.distill.methods import PAPER_WEIGHTS
from stgraph_kd.errors import InputError

#: Hyperparameters by name, as results and studies store them.
Params = Mapping[str, Value]

WIDTH_PARAM = "student_width"
_PARAMS_WITH_FLAGS = ("beta", "gamma", "divergence", "feedback", "temperature")
_WITHOUT_OUR_ADDITIONS = {"logit": 0.0, "joint": 0.0, "feedback": 1.0}


@dataclass(frozen=True)
class Hyperparameters:
    method: Method
    #: A factor on the model's default learning rate.
    rate: float = 1.0
    #: None unless a study searches it.
    student_width: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.rate < math.inf:
            raise InputError(f"rate must be finite and above zero, not {self.rate}.")

    @classmethod
    def from_params(
        cls, method: str | type[Method], params: Params | None = None
    ) -> Hyperparameters:
        weights = dict(params or {})
        rate = float(weights.pop("rate", 1.0))
        width = weights.pop(WIDTH_PARAM, None)
        return cls(make_method(method, **weights), rate, None if width is None else int(width))

    @classmethod
    def from_settings(cls, settings: LossSettings) -> Hyperparameters:
        paper = PAPER_WEIGHTS if settings.paper and settings.method == "mutual" else {}
        return cls.from_params(settings.method, paper | fixed_params(settings))

    @property
    def params(self) -> dict[str, Value]:
        width = {WIDTH_PARAM: self.student_width} if self.student_width else {}
        return asdict(self.method) | {"rate": self.rate} | width

    @property
    def is_baseline(self) -> bool:
        """Whether no term compares the student with a teacher."""
        teacher_weights = self.method.needs()
        if self.method.teacher == "none":
            return True
        return bool(teacher_weights) and not any(self.params[name] for name in teacher_weights)

    def replace(self, changes: Params) -> Hyperparameters:
        return self.from_params(type(self.method), {**self.params, **changes})


def fixed_params(settings: LossSettings) -> dict[str, Value]:
    """Return the hyperparameters that the user has set, which a study does not search."""
    known = Hyperparameters.from_params(settings.method).params
    flagged = {name: getattr(settings, name) for name in _PARAMS_WITH_FLAGS}
    from_flags = {name: value for name, value in flagged.items() if value is not None}
    set_twice = sorted(from_flags.keys() & settings.weights.keys())
    if set_twice:
        raise InputError(f"Give {flag(set_twice[0])} or --weights.{set_twice[0]}, and not both.")
    unknown = sorted((from_flags | settings.weights).keys() - known.keys())
    if unknown:
        spelt = flag(unknown[0]) if unknown[0] in from_flags else f"--weights.{unknown[0]}"
        raise InputError(
            f"{settings.method} has no use for {spelt}. It has {', '.join(sorted(known))}."
        )
    paper_params = _WITHOUT_OUR_ADDITIONS if settings.paper and settings.method == "mutual" else {}
    return paper_params | from_flags | settings.weights
