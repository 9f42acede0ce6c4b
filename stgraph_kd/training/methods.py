"""A method is a teacher's role, weights for some terms, and the ranges in which to tune them."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from stgraph_kd.config import Settings, flag
from stgraph_kd.errors import InputError, choose
from stgraph_kd.losses import DIVERGENCES
from stgraph_kd.training.terms import TERMS, Knobs

#: The ends of a logarithmic range, or a list of choices.
Range = tuple[float, float] | list[str]


@dataclass(frozen=True)
class Method:
    #: `learning` goes on from a trained teacher; `fresh` starts it with the student.
    teacher: Literal["none", "fixed", "learning", "fresh"]
    #: `stage` weighs the student's cross-entropy, and `rate` multiplies its learning rate.
    knobs: Knobs = field(default_factory=dict)
    space: dict[str, Range] = field(default_factory=dict)
    #: What the first trials of a study change.
    first_trials: tuple[Knobs, ...] = ({},)


PAPER = {"beta": 5.0, "gamma": 1.0, "divergence": "kl"}
_WITHOUT_OURS = {"logit": 0.0, "joint": 0.0, "feedback": 1.0}
_RATE: dict[str, Range] = {"rate": (0.4, 2.5)}

METHODS = {
    "scratch": Method("none", space=_RATE),
    "mutual": Method(
        "learning",
        {
            "beta": 0.1,
            "gamma": 1.0,
            "divergence": "kl",
            "logit": 4.0,
            "joint": 0.0,
            "feedback": 0.0,
            "temperature": 1.0,
        },
        {
            "beta": (0.01, 10),
            "gamma": (0.1, 10),
            "divergence": list(DIVERGENCES),
            "logit": (1, 16),
            **_RATE,
        },
        first_trials=(PAPER, {"beta": 0.0, "gamma": 0.0}, {}),
    ),
    "kd": Method(
        "fixed",
        {"stage": 0.1, "logit": 0.9, "temperature": 4.0},
        {"stage": (0.03, 1), "temperature": (1, 8), **_RATE},
    ),
    "dkd": Method(
        "fixed",
        {"target": 1.0, "rest": 8.0, "temperature": 4.0},
        {"target": (0.3, 4), "rest": (0.25, 8), "temperature": (1, 8), **_RATE},
    ),
    "fitnets": Method("fixed", {"hint": 100.0}, {"hint": (0.1, 100), **_RATE}),
    "nst": Method("fixed", {"selectivity": 50.0}, {"selectivity": (0.1, 100), **_RATE}),
    "rkd": Method(
        "fixed",
        {"distance": 25.0, "angle": 50.0},
        {"distance": (0.25, 50), "angle": (0.5, 100), **_RATE},
    ),
    "lsp": Method("fixed", {"structure": 100.0}, {"structure": (1, 300), **_RATE}),
    "dml": Method("fresh", {"peer": 1.0}, {"peer": (0.1, 10), **_RATE}),
}


def given_knobs(settings: Settings) -> dict[str, Any]:
    """What the user has fixed, checked against the method."""
    allowed = {"stage", "rate", *choose(METHODS, settings.method, "method").knobs}
    named = ("beta", "gamma", "divergence", "feedback", "temperature")
    given = {name: value for name in named if (value := getattr(settings, name)) is not None}
    for name, weight in settings.weights.items():
        if name == "divergence" or not 0 <= weight < math.inf:
            raise InputError(f"--weights.{name} must be a weight of zero or more, not {weight}.")
    for name in (given | settings.weights).keys() - allowed:
        spelt = flag(name) if name in given else f"--weights.{name}"
        raise InputError(
            f"{settings.method} has no use for {spelt}. It has {', '.join(sorted(allowed))}."
        )
    ours_off = _WITHOUT_OURS if settings.paper and settings.method == "mutual" else {}
    return ours_off | given | settings.weights


def default_knobs(settings: Settings) -> dict[str, Any]:
    given = given_knobs(settings)
    paper = PAPER if settings.paper and settings.method == "mutual" else {}
    return {"stage": 1.0, "rate": 1.0, **METHODS[settings.method].knobs, **paper, **given}


def active_terms(knobs: Knobs) -> list[str]:
    return [name for name in TERMS if knobs.get(name)]
