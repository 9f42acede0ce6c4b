"""Confidence intervals of scores, and significance tests between methods.

A score varies with the test subjects and with the training seed. All test subjects share one
trained network, so the second variance shows only between seeds.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stgraph_kd.errors import InputError
from stgraph_kd.metrics.scores import SCORES, Array, json_float, macro_f1, summarise

SIGNIFICANCE_LEVEL = 0.05
#: With fewer subjects, one outlier decides a score, and confidence intervals lose their coverage.
MIN_SUBJECTS = 5

Score = Callable[[Array], Array]


class _Variance(NamedTuple):
    """The variance of an estimate from one source, such as the subjects or the seeds."""

    value: float
    degrees_of_freedom: float


def compare_methods(
    confusions: Mapping[str, ArrayLike], baseline: str
) -> dict[str, dict[str, Any]]:
    """Score methods with 95 % confidence intervals, and test each against a baseline.

    A score comes from the confusion matrix pooled over subjects and seeds. Its variance is the sum
    of a jackknife estimate over subjects and the variance between seeds. That gives a t interval
    with Welch–Satterthwaite degrees of freedom, on the logit scale for a score. Differences are
    paired by subject. Their p-values are corrected by Holm's method, and their intervals are not.

    With fewer than five subjects there are no intervals or p-values. With one seed, a score's
    interval holds for that one network, and a difference gets neither an interval nor a p-value.

    Args:
        confusions: For each method, confusion matrices [seed, subject, class, class], or [subject,
            class, class] for one seed. The subjects must be the same, in the same order.
        baseline: The name of the method to compare with. If it is absent, there are no differences.

    Returns:
        For each method, the scores of `summarise`, and their `intervals` by name. Each method but
        the baseline also has a `difference`, with the keys `macro_f1`, `interval`, `p`, and
        `established`, which says whether the difference is significant (p ≤ 0.05).
    """
    arrays = _validate_confusions(confusions)
    rows = {
        name: summarise(counts.mean(0).sum(0))
        | {"intervals": {key: _confidence_interval(counts, key) for key in SCORES}}
        for name, counts in arrays.items()
    }
    if baseline not in arrays:
        return rows
    differences = {
        name: _test_difference(counts, arrays[baseline])
        for name, counts in arrays.items()
        if name != baseline
    }
    tested = [difference for difference in differences.values() if difference["p"] is not None]
    corrected = holm(np.array([difference["p"] for difference in tested]))
    for difference, p in zip(tested, corrected, strict=True):
        difference |= {"p": float(p), "established": bool(p <= SIGNIFICANCE_LEVEL)}
    for name, difference in differences.items():
        rows[name]["difference"] = difference
    return rows


def mean_difference(by_subject: Array) -> tuple[float, list[float] | None, float | None]:
    """Return the mean of paired differences [subject] of one seed, its interval and p-value."""
    mean = float(by_subject.mean())
    subjects = len(by_subject)
    if subjects < MIN_SUBJECTS:
        return mean, None, None
    variance = _jackknife_variance((by_subject.sum() - by_subject) / (subjects - 1))
    margin = _margin_of_error(variance)
    return mean, [mean - margin, mean + margin], _p_value(mean, variance)


def holm(p_values: Array) -> Array:
    """Return p-values corrected for multiple comparisons by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def _validate_confusions(confusions: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Return each method's counts as [seed, subject, class, class], without empty subjects."""
    arrays = {name: np.asarray(counts, float) for name, counts in confusions.items()}
    arrays = {name: counts[None] if counts.ndim == 3 else counts for name, counts in arrays.items()}
    shapes = {counts.shape[1:] for counts in arrays.values()}
    are_square = all(len(shape) == 3 and shape[1] == shape[2] for shape in shapes)
    if len(shapes) != 1 or not are_square:
        raise InputError(
            "Each method needs [seed, subject, class, class] of the same subjects, and these are "
            f"{[list(counts.shape) for counts in arrays.values()]}."
        )
    # A subject without a scored epoch is no evidence.
    has_epochs = sum(counts.sum((0, 2, 3)) for counts in arrays.values()) > 0
    return {name: counts[:, has_epochs] for name, counts in arrays.items()}


def _confidence_interval(confusions: Array, name: str) -> list[float] | None:
    """Return the 95 % interval of the score `name` from [seed, subject, class, class], or None."""
    if confusions.shape[1] < MIN_SUBJECTS:
        return None
    lowest = -1.0 if name == "kappa" else 0.0
    score = SCORES[name]
    scaled = (score(confusions.mean(0).sum(0)) - lowest) / (1 - lowest)
    variances = [_jackknife_variance(_leave_one_out_scores(confusions, score))]
    if len(confusions) > 1:
        variances.append(_seed_variance(confusions, score))
    margin = _margin_of_error(_add_variances(*variances)) / (1 - lowest)
    if not (np.isfinite(margin) and 0 < scaled < 1):
        return None
    # The logit scale is used because a few very bad nights skew scores downwards.
    logits = np.log(scaled / (1 - scaled)) + np.array([-1, 1]) * margin / (scaled * (1 - scaled))
    return (lowest + (1 - lowest) * (1 + np.tanh(logits / 2)) / 2).tolist()


def _test_difference(confusions: Array, baseline: Array) -> dict[str, Any]:
    """Return the difference in macro-F1 from the baseline, with its interval and raw p-value.

    Both arguments are confusion matrices [seed, subject, class, class].
    """
    gap = float(macro_f1(confusions.mean(0).sum(0)) - macro_f1(baseline.mean(0).sum(0)))
    difference = {"macro_f1": json_float(gap), "interval": None, "p": None, "established": False}
    if confusions.shape[1] < MIN_SUBJECTS or min(len(confusions), len(baseline)) < 2:
        return difference
    # Subjects are paired. Seeds are not, which is conservative if they correlate between methods.
    paired = _leave_one_out_scores(confusions, macro_f1) - _leave_one_out_scores(baseline, macro_f1)
    seed_variances = _seed_variance(confusions, macro_f1), _seed_variance(baseline, macro_f1)
    variance = _add_variances(_jackknife_variance(paired), *seed_variances)
    margin = _margin_of_error(variance)
    if not np.isfinite(margin):
        return difference
    return difference | {"interval": [gap - margin, gap + margin], "p": _p_value(gap, variance)}


def _leave_one_out_scores(confusions: Array, score: Score) -> Array:
    """Return the score without each subject in turn, from [seed, subject, class, class]."""
    by_subject = confusions.mean(0)
    return score(by_subject.sum(0) - by_subject)


def _jackknife_variance(leave_one_out: Array) -> _Variance:
    """Return the jackknife variance from the estimates that leave out each subject in turn."""
    subjects = len(leave_one_out)
    # One more degree of freedom than usual is given up, since real subjects have heavy tails.
    return _Variance((subjects - 1) * float(leave_one_out.var()), subjects - 2)


def _seed_variance(confusions: Array, score: Score) -> _Variance:
    """Return the variance of the mean score over seeds, from [seed, subject, class, class]."""
    seeds = len(confusions)
    return _Variance(float(score(confusions.sum(1)).var(ddof=1)) / seeds, seeds - 1)


def _add_variances(*parts: _Variance) -> _Variance:
    """Add independent variances, with Welch–Satterthwaite degrees of freedom."""
    total = sum(part.value for part in parts)
    denominator = sum(part.value**2 / part.degrees_of_freedom for part in parts)
    fewest = min(part.degrees_of_freedom for part in parts)
    return _Variance(total, total**2 / denominator if denominator > 0 else fewest)


def _margin_of_error(variance: _Variance) -> float:
    """Return half the width of a 95 % t interval."""
    from scipy.special import stdtrit

    return float(
        stdtrit(variance.degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * np.sqrt(variance.value)
    )


def _p_value(difference: float, variance: _Variance) -> float:
    """Return the two-sided p-value of a t-test that the difference is zero."""
    from scipy.special import stdtr

    if variance.value == 0:
        return float(difference == 0)
    return float(2 * stdtr(variance.degrees_of_freedom, -abs(difference) / np.sqrt(variance.value)))
