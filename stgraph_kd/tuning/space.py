"""What a study searches, and the trials that it plans before any is drawn."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import BaseTrial

from stgraph_kd.distill.method import Value
from stgraph_kd.distill.suggestion import SWITCH_PREFIX, Ranges, suggest_params
from stgraph_kd.errors import InputError, listing
from stgraph_kd.training.hyperparameters import WIDTH_PARAM, Hyperparameters, Params

_RATE_RANGE = (0.4, 2.5)


@dataclass(frozen=True)
class Space:
    #: The hyperparameters that a trial has where it neither draws nor is given a value.
    start: Hyperparameters
    ranges: Ranges
    #: The names of the ranges that the user gave.
    given: frozenset[str] = frozenset()

    @classmethod
    def from_start(cls, start: Hyperparameters, fixed: Collection[str], given: Ranges) -> Space:
        """Return the space of the method's ranges and the user's, without the `fixed` names."""
        fixed = set(fixed)
        if "beta" in fixed and not start.params["beta"]:
            fixed.add("divergence")
        for name, search_range in given.items():
            _check_range(start, name, search_range, fixed)
        usual: dict[str, Sequence[Value]] = {**start.method.space(), "rate": _RATE_RANGE}
        ranges = {
            name: search_range
            for name, search_range in (usual | dict(given)).items()
            if name not in fixed
        }
        inside = {
            name: _clip_to_range(start.params[name], search_range)
            for name, search_range in given.items()
        }
        return cls(start.replace(inside), ranges, frozenset(given))

    def without_rate(self) -> Space:
        """Leave the learning rate out, unless the user gave its range or there is no other."""
        others = {
            name: search_range for name, search_range in self.ranges.items() if name != "rate"
        }
        return self if "rate" in self.given or not others else replace(self, ranges=others)

    @property
    def has_width(self) -> bool:
        """Whether the student's width is searched, which makes its size a second objective."""
        return WIDTH_PARAM in self.ranges

    def suggest(self, trial: BaseTrial, enqueued: Params) -> Hyperparameters:
        """Return a trial's hyperparameters, drawing those that it was not enqueued with."""
        given = {
            name: value for name, value in enqueued.items() if not name.startswith(SWITCH_PREFIX)
        }
        given |= {name: 0.0 for name in self.ranges if enqueued.get(SWITCH_PREFIX + name) is False}
        foreign = sorted(given.keys() - self.ranges.keys())
        if foreign:
            raise InputError(f"{foreign[0]} is not searched, and {listing(self.ranges)} are.")
        hyperparameters = self.start.replace(given)
        return hyperparameters.replace(
            suggest_params(trial, self.ranges, given, integers=[WIDTH_PARAM])
        )

    def planned_trials(self, *, with_baseline: bool) -> list[Params]:
        """Return the trials to start with, inside the user's ranges. Some are ablations."""
        method = self.start.method
        teacher_weights = method.needs().keys()
        candidates = [*method.first_trials]
        if (
            with_baseline
            and teacher_weights
            and all(self._can_drop(weight) for weight in teacher_weights)
        ):
            candidates.insert(2, {**dict.fromkeys(teacher_weights, 0.0), "stage": 1.0})
        if self.has_width:
            candidates[1:1] = [{WIDTH_PARAM: end} for end in self.ranges[WIDTH_PARAM]]
        plans: list[Params] = []
        for changes in candidates:
            plan = {name: changes.get(name, self.start.params[name]) for name in self.ranges}
            if plan not in plans and all(self.contains(name, plan[name]) for name in self.given):
                plans.append(plan)
        # Left to chance, a short study would never try some divergences.
        tried = {plan.get("divergence") for plan in plans}
        untried = [name for name in self.ranges.get("divergence", ()) if name not in tried]
        return [*plans, *({"divergence": name} for name in untried)]

    def contains(self, name: str, value: Value) -> bool:
        return _clip_to_range(value, self.ranges[name]) == value

    def distributions(self) -> dict[str, BaseDistribution]:
        return {
            name: _distribution(name, search_range) for name, search_range in self.ranges.items()
        }

    def _can_drop(self, weight: str) -> bool:
        """Return whether this loss weight may be zero in a trial: it is searched, or is zero."""
        return weight in self.ranges or not self.start.params[weight]


def _distribution(name: str, search_range: Sequence[Value]) -> BaseDistribution:
    """Return Optuna's distribution for a range, which is logarithmic unless it starts at zero."""
    if isinstance(search_range[0], str):
        return CategoricalDistribution(search_range)
    low, high = map(float, search_range)
    if name == WIDTH_PARAM:
        return IntDistribution(int(low), int(high), log=True)
    return FloatDistribution(low, high, log=low > 0)


def _clip_to_range(value: Value, search_range: Sequence[Value]) -> Value:
    """Return a number clipped to its range. A choice that is not listed becomes the first one."""
    if isinstance(value, str):
        return value if value in search_range else search_range[0]
    return min(max(value, float(search_range[0])), float(search_range[1]))


def _check_range(
    start: Hyperparameters, name: str, search_range: Sequence[Value], fixed: set[str]
) -> None:
    """Raise unless the user's range is valid and is for a hyperparameter that can be searched."""
    if name not in start.params:
        raise InputError(
            f"[space] has {name}, and {start.method.name} has {listing(start.params)}."
        )
    if name in fixed:
        raise InputError(
            f"[space] has {name}, which an option fixes or these networks cannot use. Leave it out."
        )
    if not isinstance(start.params[name], str):
        ends = [end for end in search_range if not isinstance(end, str) and math.isfinite(end)]
        if len(search_range) != 2 or len(ends) != 2 or ends[0] > ends[1]:
            raise InputError(
                f"[space] takes {name} as [lowest, highest], and not {list(search_range)}."
            )
    elif not search_range or len(set(search_range)) < len(search_range):
        raise InputError(f"[space] takes {name} as a list of different choices.")
    for value in search_range:
        start.replace({name: value})  # This raises for a value that the method does not accept.
