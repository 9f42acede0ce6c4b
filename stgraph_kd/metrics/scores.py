"""Scores from confusion matrices [..., scored stage, predicted stage]."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stgraph_kd.errors import InputError
from stgraph_kd.sleep import STAGES

Array = NDArray[Any]


def confusion_matrix(scored: ArrayLike, predicted: ArrayLike, classes: int = len(STAGES)) -> Array:
    """Counts [scored, predicted] over the epochs that have both.

    Args:
        scored: A class for each epoch, from 0. A negative one is unscored.
        predicted: Likewise, in the same shape.
        classes: The number of classes.
    """
    scored = np.asarray(scored)
    predicted = np.asarray(predicted)
    if scored.shape != predicted.shape:
        raise InputError(f"{scored.shape} scored epochs do not fit {predicted.shape} predicted.")
    for labels in (scored, predicted):
        if (wrong := (labels >= classes) | (labels % 1 != 0)).any():
            raise InputError(f"{labels[wrong][0]} is none of the classes 0 to {classes - 1}.")
    keep = (scored >= 0) & (predicted >= 0)
    cells = scored[keep].astype(np.int64) * classes + predicted[keep].astype(np.int64)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below != 0)


def accuracy(confusion: Array) -> Array:
    return _ratio(np.trace(confusion, axis1=-2, axis2=-1), confusion.sum((-2, -1)))


def stage_f1(confusion: Array) -> Array:
    """NaN for a stage that is neither scored nor predicted."""
    return _ratio(
        2 * np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1) + confusion.sum(-2)
    )


def sensitivity(confusion: Array) -> Array:
    """For each stage, the share of its epochs that were predicted as it."""
    return _ratio(np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1))


def specificity(confusion: Array) -> Array:
    """For each stage, the share of the other stages' epochs that were not predicted as it."""
    others = confusion.sum((-2, -1))[..., None] - confusion.sum(-1)
    false_alarms = confusion.sum(-2) - np.diagonal(confusion, axis1=-2, axis2=-1)
    return 1 - _ratio(false_alarms, others)


def macro_f1(confusion: Array) -> Array:
    f1 = stage_f1(confusion)
    return _ratio(np.nansum(f1, -1), np.isfinite(f1).sum(-1))


def kappa(confusion: Array) -> Array:
    chance = _ratio((confusion.sum(-1) * confusion.sum(-2)).sum(-1), confusion.sum((-2, -1)) ** 2.0)
    return _ratio(accuracy(confusion) - chance, 1 - chance)


SCORES = {"accuracy": accuracy, "macro_f1": macro_f1, "kappa": kappa}


def json_float(value: Any) -> float | None:
    """A float for JSON, which has no NaN."""
    return float(value) if np.isfinite(value) else None


def summarise(confusion: Array) -> dict[str, Any]:
    """Accuracy, macro-F1, kappa and each class's F1. Five classes are named as the stages."""
    names = STAGES if len(confusion) == len(STAGES) else map(str, range(len(confusion)))
    return {name: json_float(score(confusion)) for name, score in SCORES.items()} | {
        "f1": dict(zip(names, map(json_float, stage_f1(confusion)), strict=True)),
        "confusion": confusion.tolist(),
    }
