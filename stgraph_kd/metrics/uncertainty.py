"""How sure a score is.

Two kinds of luck move it: which people were tested, and how the training went. All test subjects
share one trained network, so the second shows only between seeds.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stgraph_kd.errors import InputError
from stgraph_kd.metrics.scores import SCORES, Array, json_float, macro_f1, summarise

SIGNIFICANCE_LEVEL = 0.05
#: With fewer, one odd subject decides a score, and no interval keeps its coverage.
MIN_SUBJECTS = 5

Score = Callable[[Array], Array]


class _Variance(NamedTuple):
    """Of an estimate, from one kind of luck."""

    value: float
    degrees_of_freedom: float


def compare_methods(
    confusions: Mapping[str, ArrayLike], baseline: str
) -> dict[str, dict[str, Any]]:
    """Each method's scores with 95 % intervals, and its difference from `baseline`.

    A score comes from the confusion matrix pooled over subjects and seeds. With one seed, its
    interval holds for that one network, and a difference gets neither interval nor p-value.

    Args:
        confusions: For each method [seed, subject, class, class], or [subject, class, class] for
            one seed. The subjects must be the same, in the same order.
        baseline: The method to compare with. If it is absent, there are no differences.
    """
    arrays = _checked(confusions)
    rows = {
        name: summarise(each.mean(0).sum(0))
        | {"intervals": {key: _interval(each, key) for key in SCORES}}
        for name, each in arrays.items()
    }
    if baseline not in arrays:
        return rows
    differences = {
        name: _difference(each, arrays[baseline])
        for name, each in arrays.items()
        if name != baseline
    }
    tested = [each for each in differences.values() if each["p"] is not None]
    for difference, p in zip(tested, holm(np.array([each["p"] for each in tested])), strict=True):
        difference |= {"p": float(p), "established": bool(p <= SIGNIFICANCE_LEVEL)}
    for name, difference in differences.items():
        rows[name]["difference"] = difference
    return rows


def mean_difference(by_subject: Array) -> tuple[float, list[float] | None, float | None]:
    """The mean of paired differences, its interval and its p-value. Seeds are not counted."""
    gap = float(by_subject.mean())
    if (subjects := len(by_subject)) < MIN_SUBJECTS:
        return gap, None, None
    variance = _of_subjects((by_subject.sum() - by_subject) / (subjects - 1))
    return gap, [gap - _reach(variance), gap + _reach(variance)], _p_value(gap, variance)


def holm(p_values: Array) -> Array:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _checked(confusions: Mapping[str, ArrayLike]) -> dict[str, Array]:
    arrays = {name: np.asarray(each, float) for name, each in confusions.items()}
    arrays = {name: each[None] if each.ndim == 3 else each for name, each in arrays.items()}
    shapes = {each.shape[1:] for each in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 3 or shape[1] != shape[2]:
        raise InputError(
            "Each method needs [seed, subject, class, class] of the same subjects, and these are "
            f"{[list(each.shape) for each in arrays.values()]}."
        )
    # A subject without a scored epoch is no evidence.
    has_epochs = sum(each.sum((0, 2, 3)) for each in arrays.values()) > 0
    return {name: each[:, has_epochs] for name, each in arrays.items()}


def _interval(confusions: Array, name: str) -> list[float] | None:
    """On the logit scale, since a few very bad nights skew scores downwards."""
    if confusions.shape[1] < MIN_SUBJECTS:
        return None
    lowest = -1.0 if name == "kappa" else 0.0
    score = SCORES[name]
    share = (score(confusions.mean(0).sum(0)) - lowest) / (1 - lowest)
    variances = [_of_subjects(_without_each_subject(confusions, score))]
    if len(confusions) > 1:
        variances.append(_of_seeds(confusions, score))
    reach = _reach(_sum(*variances)) / (1 - lowest)
    if not (np.isfinite(reach) and 0 < share < 1):
        return None
    logits = np.log(share / (1 - share)) + np.array([-1, 1]) * reach / (share * (1 - share))
    return (lowest + (1 - lowest) * (1 + np.tanh(logits / 2)) / 2).tolist()


def _difference(confusions: Array, baseline: Array) -> dict[str, Any]:
    """Subjects are paired. Seeds are not, which errs on the safe side where they go together."""
    gap = float(macro_f1(confusions.mean(0).sum(0)) - macro_f1(baseline.mean(0).sum(0)))
    difference = {"macro_f1": json_float(gap), "interval": None, "p": None, "established": False}
    if confusions.shape[1] < MIN_SUBJECTS or min(len(confusions), len(baseline)) < 2:
        return difference
    paired = _without_each_subject(confusions, macro_f1) - _without_each_subject(baseline, macro_f1)
    seeds = _of_seeds(confusions, macro_f1), _of_seeds(baseline, macro_f1)
    variance = _sum(_of_subjects(paired), *seeds)
    reach = _reach(variance)
    if not np.isfinite(reach):
        return difference
    return difference | {"interval": [gap - reach, gap + reach], "p": _p_value(gap, variance)}


def _without_each_subject(confusions: Array, score: Score) -> Array:
    by_subject = confusions.mean(0)
    return score(by_subject.sum(0) - by_subject)


def _of_subjects(without_each: Array) -> _Variance:
    """The jackknife. One degree of freedom is given up, since real subjects have heavy tails."""
    subjects = len(without_each)
    return _Variance((subjects - 1) * float(without_each.var()), subjects - 2)


def _of_seeds(confusions: Array, score: Score) -> _Variance:
    seeds = len(confusions)
    return _Variance(float(score(confusions.sum(1)).var(ddof=1)) / seeds, seeds - 1)


def _sum(*parts: _Variance) -> _Variance:
    """With Welch and Satterthwaite's degrees of freedom."""
    total = sum(part.value for part in parts)
    spread = sum(part.value**2 / part.degrees_of_freedom for part in parts)
    fewest = min(part.degrees_of_freedom for part in parts)
    return _Variance(total, total**2 / spread if spread > 0 else fewest)


def _reach(variance: _Variance) -> float:
    """Half of an interval."""
    from scipy.special import stdtrit

    return float(
        stdtrit(variance.degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * np.sqrt(variance.value)
    )


def _p_value(gap: float, variance: _Variance) -> float:
    from scipy.special import stdtr

    if variance.value == 0:
        return float(gap == 0)
    return float(2 * stdtr(variance.degrees_of_freedom, -abs(gap) / np.sqrt(variance.value)))
