"""Whether probabilities can be believed, and the one number that makes them so."""

from typing import NamedTuple

import numpy as np

from stgraph_kd.metrics.scores import Array

_BINS = 15
_TEMPERATURES = (0.25, 4)
# One person's best temperature strays by a fifth, and few people validate. So it is as if two more
# had asked for the usual one: on strangers, networks are a little too sure.
_USUAL_TEMPERATURE = 1.25
_SUBJECTS_OF_THE_PRIOR = 2


class Reliability(NamedTuple):
    """For each bin of confidence that holds any epoch."""

    confidence: Array
    accuracy: Array
    epochs: Array

    @property
    def error(self) -> float:
        """The expected calibration error (Naeini et al. 2015)."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.epochs))


def reliability(probabilities: Array, labels: Array) -> Reliability:
    """Of [item, class] and [item]. Items without a label or without probabilities do not count."""
    confidence, is_right = _judged(probabilities, labels)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    epochs, sure, right = (np.bincount(bins, each) for each in (None, confidence, is_right))
    held = epochs > 0
    return Reliability(sure[held] / epochs[held], right[held] / epochs[held], epochs[held])


def accuracy_after_review(probabilities: Array, labels: Array, shares: Array) -> Array:
    """The accuracy once a scorer has corrected these shares of the items, the least sure first."""
    confidence, is_right = _judged(probabilities, labels)
    mended = np.cumsum(np.r_[0, ~is_right[np.argsort(confidence, kind="stable")]])
    return (is_right.sum() + mended[np.round(shares * len(is_right)).astype(int)]) / len(is_right)


def fit_temperature(probabilities: Array, labels: Array, subjects: int) -> float:
    """The logits' divisor of least log loss (Guo et al. 2017), held back for few people."""
    counted = (labels >= 0) & probabilities.any(-1)
    if not counted.any():
        return 1.0
    best, _ = _tempered(probabilities[counted], labels[counted], 1.0)
    trust = subjects / (subjects + _SUBJECTS_OF_THE_PRIOR)
    return round(float(best**trust * _USUAL_TEMPERATURE ** (1 - trust)), 3)


def log_losses(
    probabilities: Array, labels: Array, subjects: Array, class_weights: Array | None = None
) -> list[float]:
    """For each subject with a label, at the temperature that suits them all.

    So a network gains nothing by being less sure, which calibration would give it anyway.
    """
    counted = (labels >= 0) & probabilities.any(-1)
    if not counted.any():
        return []
    labels = labels[counted]
    weights = 1.0 if class_weights is None else class_weights[labels]
    _, losses = _tempered(probabilities[counted], labels, weights)
    _, subject = np.unique(subjects[counted], return_inverse=True)
    return (np.bincount(subject, losses) / np.bincount(subject)).tolist()


def _tempered(probabilities: Array, labels: Array, weights: Array | float) -> tuple[float, Array]:
    """The temperature of least loss, and each item's weighted log loss there."""
    from scipy.optimize import minimize_scalar

    logits = np.log(probabilities.T.astype(float, order="C").clip(1e-30))
    of_labels = logits[labels, np.arange(len(labels))]

    def losses(temperature: float) -> Array:
        return weights * (np.log(np.exp(logits / temperature).sum(0)) - of_labels / temperature)

    best = minimize_scalar(
        lambda t: losses(t).mean(), bounds=_TEMPERATURES, options={"xatol": 2e-3}
    )
    return float(best.x), losses(best.x)


def _judged(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    counted = (labels >= 0) & probabilities.any(-1)
    return probabilities[counted].max(-1), probabilities[counted].argmax(-1) == labels[counted]
