"""Calibration of predicted probabilities: reliability diagrams and temperature scaling."""

from typing import NamedTuple

import numpy as np

from stgraph_kd.metrics.scores import Array

_BINS = 15
_TEMPERATURE_BOUNDS = (0.25, 4)
# The best temperature varies by about 20 % between subjects, and validation sets are small. So the
# fit is shrunk towards a prior that counts as two subjects. The prior is above 1 because networks
# are slightly overconfident on held-out subjects.
_PRIOR_TEMPERATURE = 1.25
_PRIOR_SUBJECTS = 2


class Reliability(NamedTuple):
    """The points of a reliability diagram, one for each confidence bin that is not empty.

    Attributes:
        confidence: The mean of the largest probability in each bin, [bin].
        accuracy: The share of correct predictions in each bin, [bin].
        epochs: The number of items in each bin, [bin].
    """

    confidence: Array
    accuracy: Array
    epochs: Array

    @property
    def error(self) -> float:
        r"""The expected calibration error, from 0 to 1.

        .. math::
            \mathrm{ECE} = \sum_b \frac{n_b}{n} |\mathrm{confidence}_b - \mathrm{accuracy}_b|

        It is from `"Obtaining Well Calibrated Probabilities Using Bayesian Binning"
        <https://doi.org/10.1609/aaai.v29i1.9602>`_ (Naeini et al. 2015).
        """
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.epochs))


def reliability(probabilities: Array, labels: Array) -> Reliability:
    """Compute the accuracy in each of 15 equal bins of confidence.

    Args:
        probabilities: The predictions [item, class]. A row of zeros is ignored.
        labels: The true classes [item]. An item with a negative label is ignored.

    Returns:
        The bins that hold any item. Their `error` is the expected calibration error.
    """
    confidence, is_right = _confidence_and_correctness(probabilities, labels)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    counts = np.bincount(bins)
    is_filled = counts > 0
    epochs = counts[is_filled]
    mean_confidence = np.bincount(bins, confidence)[is_filled] / epochs
    accuracy = np.bincount(bins, is_right)[is_filled] / epochs
    return Reliability(mean_confidence, accuracy, epochs)


def accuracy_after_review(probabilities: Array, labels: Array, shares: Array) -> Array:
    """Compute the accuracy after a scorer has corrected the least confident items.

    Args:
        probabilities: The predictions [item, class]. A row of zeros is ignored.
        labels: The true classes [item]. An item with a negative label is ignored.
        shares: The shares of the items that are reviewed, each from 0 to 1.

    Returns:
        The accuracy for each of `shares`, in the same shape.
    """
    confidence, is_right = _confidence_and_correctness(probabilities, labels)
    least_confident_first = np.argsort(confidence, kind="stable")
    errors_corrected = np.cumsum(np.r_[0, ~is_right[least_confident_first]])
    items_reviewed = np.round(shares * len(is_right)).astype(int)
    return (is_right.sum() + errors_corrected[items_reviewed]) / len(is_right)


def fit_temperature(probabilities: Array, labels: Array, subjects: int) -> float:
    r"""Fit the temperature by which logits are divided to calibrate them.

    This is temperature scaling, from `"On Calibration of Modern Neural Networks"
    <https://arxiv.org/abs/1706.04599>`_ (Guo et al. 2017). The temperature :math:`T^*` with the
    lowest log loss is noisy for a small number :math:`n` of subjects, so it is shrunk towards 1.25:

    .. math::
        T = (T^*)^w \cdot 1.25^{1 - w}, \qquad w = \frac{n}{n + 2}

    Args:
        probabilities: The predictions [item, class] for held-out subjects. A row of zeros is
            ignored.
        labels: The true classes [item]. An item with a negative label is ignored.
        subjects: The number of subjects that the items come from.

    Returns:
        The temperature, or 1 if all items are ignored.
    """
    counted = (labels >= 0) & probabilities.any(-1)
    if not counted.any():
        return 1.0
    best, _ = _minimise_log_loss(probabilities[counted], labels[counted], 1.0)
    weight = subjects / (subjects + _PRIOR_SUBJECTS)
    return round(float(best**weight * _PRIOR_TEMPERATURE ** (1 - weight)), 3)


def log_losses(
    probabilities: Array, labels: Array, subjects: Array, class_weights: Array | None = None
) -> list[float]:
    """Compute each subject's mean log loss after temperature scaling.

    One temperature is fitted to all subjects. So a network gains nothing by merely being less
    confident, which calibration would achieve anyway.

    Args:
        probabilities: The predictions [item, class]. A row of zeros is ignored.
        labels: The true classes [item]. An item with a negative label is ignored.
        subjects: The subject of each item, [item].
        class_weights: A factor on the loss of each class, [class]. By default, all are 1.

    Returns:
        A loss for each subject with an item that is not ignored, in sorted order of the subjects.
    """
    counted = (labels >= 0) & probabilities.any(-1)
    if not counted.any():
        return []
    labels = labels[counted]
    weights = 1.0 if class_weights is None else class_weights[labels]
    _, losses = _minimise_log_loss(probabilities[counted], labels, weights)
    _, subject_index = np.unique(subjects[counted], return_inverse=True)
    return (np.bincount(subject_index, losses) / np.bincount(subject_index)).tolist()


def _minimise_log_loss(
    probabilities: Array, labels: Array, weights: Array | float
) -> tuple[float, Array]:
    """Return the temperature with the lowest log loss, and each item's weighted loss at it."""
    from scipy.optimize import minimize_scalar

    logits = np.log(probabilities.T.astype(float, order="C").clip(1e-30))
    label_logits = logits[labels, np.arange(len(labels))]

    def losses(temperature: float) -> Array:
        return weights * (np.log(np.exp(logits / temperature).sum(0)) - label_logits / temperature)

    best = minimize_scalar(
        lambda t: losses(t).mean(), bounds=_TEMPERATURE_BOUNDS, options={"xatol": 2e-3}
    )
    return float(best.x), losses(best.x)


def _confidence_and_correctness(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    """Return the largest probability of each labelled, predicted item, and whether it is right."""
    counted = (labels >= 0) & probabilities.any(-1)
    return probabilities[counted].max(-1), probabilities[counted].argmax(-1) == labels[counted]
