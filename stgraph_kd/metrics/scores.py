"""Scores from confusion matrices [..., scored stage, predicted stage]."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stgraph_kd.errors import InputError
from stgraph_kd.sleep import STAGES

Array = NDArray[Any]


def confusion_matrix(scored: ArrayLike, predicted: ArrayLike, classes: int = len(STAGES)) -> Array:
    """Count how often each scored class is predicted as each class.

    Args:
        scored: The true class of each epoch, from 0. A negative class means unscored.
        predicted: The predicted class of each epoch, in the same shape and with the same codes.
        classes: The number of classes.

    Returns:
        Counts [scored class, predicted class] over the epochs in which neither class is negative.
    """
    scored = np.asarray(scored)
    predicted = np.asarray(predicted)
    if scored.shape != predicted.shape:
        raise InputError(f"{scored.shape} scored epochs do not fit {predicted.shape} predicted.")
    for labels in (scored, predicted):
        is_invalid = (labels >= classes) | (labels % 1 != 0)
        if is_invalid.any():
            raise InputError(f"{labels[is_invalid][0]} is none of the classes 0 to {classes - 1}.")
    keep = (scored >= 0) & (predicted >= 0)
    cells = scored[keep].astype(np.int64) * classes + predicted[keep].astype(np.int64)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def _divide_or_nan(numerator: Array, denominator: Array) -> Array:
    quotient = np.full(np.shape(numerator), np.nan)
    return np.divide(numerator, denominator, out=quotient, where=denominator != 0)


def accuracy(confusion: Array) -> Array:
    return _divide_or_nan(np.trace(confusion, axis1=-2, axis2=-1), confusion.sum((-2, -1)))


def stage_f1(confusion: Array) -> Array:
    """Return each stage's F1 score, which is NaN if the stage is neither scored nor predicted."""
    return _divide_or_nan(
        2 * np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1) + confusion.sum(-2)
    )


def sensitivity(confusion: Array) -> Array:
    """Return, for each stage, the share of its epochs that were predicted as that stage."""
    return _divide_or_nan(np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1))


def specificity(confusion: Array) -> Array:
    """Return, for each stage, the share of the other stages' epochs not predicted as that stage."""
    negatives = confusion.sum((-2, -1))[..., None] - confusion.sum(-1)
    false_positives = confusion.sum(-2) - np.diagonal(confusion, axis1=-2, axis2=-1)
    return 1 - _divide_or_nan(false_positives, negatives)


def macro_f1(confusion: Array) -> Array:
    r"""Compute the mean of the classes' F1 scores from a confusion matrix :math:`C`.

    .. math::
        \frac{1}{K} \sum_{k=1}^{K} \frac{2 C_{kk}}{\sum_j C_{kj} + \sum_j C_{jk}}

    A class that is neither scored nor predicted is left out of the mean.

    Args:
        confusion: Counts [..., scored class, predicted class].

    Returns:
        The score of each matrix, from 0 to 1, in the shape [...]. It is NaN for a matrix of zeros.
    """
    f1 = stage_f1(confusion)
    return _divide_or_nan(np.nansum(f1, -1), np.isfinite(f1).sum(-1))


def kappa(confusion: Array) -> Array:
    """Return Cohen's kappa of each confusion matrix."""
    chance = _divide_or_nan(
        (confusion.sum(-1) * confusion.sum(-2)).sum(-1), confusion.sum((-2, -1)) ** 2.0
    )
    return _divide_or_nan(accuracy(confusion) - chance, 1 - chance)


SCORES = {"accuracy": accuracy, "macro_f1": macro_f1, "kappa": kappa}


def json_float(value: Any) -> float | None:
    """Return a value as a float, or None if it is NaN or infinite, which JSON cannot hold."""
    return float(value) if np.isfinite(value) else None


def summarise(confusion: Array) -> dict[str, Any]:
    """Compute the usual scores of one confusion matrix, as a dict that JSON can hold.

    Args:
        confusion: Counts [scored class, predicted class].

    Returns:
        A dict with `accuracy`, `macro_f1`, `kappa`, each class's `f1`, and the matrix as
        `confusion`. An undefined score is None. In `f1`, five classes are named as the sleep
        stages, and any other number of classes by their indices.
    """
    names = STAGES if len(confusion) == len(STAGES) else map(str, range(len(confusion)))
    return {name: json_float(score(confusion)) for name, score in SCORES.items()} | {
        "f1": dict(zip(names, map(json_float, stage_f1(confusion)), strict=True)),
        "confusion": confusion.tolist(),
    }
