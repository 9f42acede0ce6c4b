"""What a study searches, and the trials that it plans before any is drawn."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from stgraph_kd.distill.method import Value
from stgraph_kd.errors import InputError, listing
from stgraph_kd.training.hyperparameters import WIDTH, Hyperparameters, Knobs

#: By name, the two ends of a range, or a list of choices.
Spans = Mapping[str, Sequence[Value]]
Plan = dict[str, Value]
_RATES = (0.4, 2.5)


@dataclass(frozen=True)
class Space:
    #: Those of a trial that changes nothing.
    start: Hyperparameters
    spans: Spans

    @classmethod
    def around(cls, start: Hyperparameters, fixed: Collection[str], given: Spans) -> Space:
        """The method's own ranges and the user's, without what is fixed."""
        fixed = set(fixed)
        if "beta" in fixed and not start.knobs["beta"]:
            fixed.add("divergence")
        for name, span in given.items():
            _check_span(start, name, span, fixed)
        usual: dict[str, Sequence[Value]] = {**start.method.space(), "rate": _RATES}
        spans = {name: span for name, span in (usual | dict(given)).items() if name not in fixed}
        inside = {name: _nearest(start.knobs[name], span) for name, span in given.items()}
        return cls(start.replace(inside), spans)

    @property
    def names(self) -> list[str]:
        return list(self.spans)

    def plans(self, *, with_alone: bool) -> list[Plan]:
        """Whole trials, which may lie outside the ranges. Some differ in one term alone."""
        method = self.start.method
        comparing = method.needs().keys()
        first = [*method.first_trials]
        if with_alone and comparing and all(self._can_drop(weight) for weight in comparing):
            first.insert(2, {**dict.fromkeys(comparing, 0.0), "stage": 1.0})
        if WIDTH in self.spans:
            first += [{WIDTH: end} for end in self.spans[WIDTH]]
        plans: list[Plan] = []
        for changes in first:
            plan = {name: changes.get(name, self.start.knobs[name]) for name in self.spans}
            if plan not in plans:
                plans.append(plan)
        return plans

    def for_sampler(self) -> dict[str, BaseDistribution]:
        return {name: _distribution(name, span) for name, span in self.spans.items()}

    def for_storage(self, knobs: Knobs) -> dict[str, BaseDistribution]:
        """Ranges that hold these values. A weight's is linear, since it may be zero."""
        stored = {}
        for name, span in self.spans.items():
            if isinstance(value := knobs[name], str):
                stored[name] = _distribution(name, self.start.method.space()[name])
            else:
                low = min(value, *map(float, span))
                high = max(value, *map(float, span))
                can_be_zero = name not in ("rate", "temperature", WIDTH)
                stored[name] = _distribution(name, (0 if can_be_zero else low, high))
        return stored

    def _can_drop(self, weight: str) -> bool:
        return weight in self.spans or not self.start.knobs[weight]


def holds(distribution: BaseDistribution, value: Value) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return distribution.low <= float(value) <= distribution.high


def _distribution(name: str, span: Sequence[Value]) -> BaseDistribution:
    if isinstance(span[0], str):
        return CategoricalDistribution(span)
    low, high = map(float, span)
    if name == WIDTH:
        return IntDistribution(int(low), int(high), log=True)
    return FloatDistribution(low, high, log=low > 0)


def _nearest(value: Value, span: Sequence[Value]) -> Value:
    if isinstance(value, str):
        return value if value in span else span[0]
    return min(max(value, float(span[0])), float(span[1]))


def _check_span(start: Hyperparameters, name: str, span: Sequence[Value], fixed: set[str]) -> None:
    if name not in start.knobs:
        raise InputError(f"[space] has {name}, and {start.method.name} has {listing(start.knobs)}.")
    if name in fixed:
        raise InputError(
            f"[space] has {name}, which an option fixes or these networks cannot use. Leave it out."
        )
    if not isinstance(start.knobs[name], str):
        ends = [end for end in span if not isinstance(end, str) and math.isfinite(end)]
        if not (len(ends) == len(span) == 2 and ends[0] <= ends[1]):
            raise InputError(f"[space] takes {name} as [lowest, highest], and not {list(span)}.")
    elif not span or len(set(span)) < len(span):
        raise InputError(f"[space] takes {name} as a list of different choices.")
    for value in span:
        start.replace({name: value})
