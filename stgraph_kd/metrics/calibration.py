"""Whether probabilities can be believed, and the one number that makes them so."""

from typing import NamedTuple

import numpy as np

from stgraph_kd.metrics.scores import Array

_BINS = 15
_TEMPERATURES = np.geomspace(0.25, 4, 81)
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
    logits = np.log(probabilities[counted].clip(1e-30))
    of_labels = logits[np.arange(len(logits)), labels[counted]]
    losses = [np.mean(np.log(np.exp(logits / t).sum(1)) - of_labels / t) for t in _TEMPERATURES]
    best = _TEMPERATURES[np.argmin(losses)]
    trust = subjects / (subjects + _SUBJECTS_OF_THE_PRIOR)
    return round(float(best**trust * _USUAL_TEMPERATURE ** (1 - trust)), 3)


def _judged(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    counted = (labels >= 0) & probabilities.any(-1)
    return probabilities[counted].max(-1), probabilities[counted].argmax(-1) == labels[counted]
