"""Scores from confusion matrices [..., scored stage, predicted stage]."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.sleep import STAGES

Array = NDArray[Any]


def confusion_matrix(scored: Array, predicted: Array) -> Array:
    """Counts over the epochs that have both a scored and a predicted stage."""
    keep = (scored >= 0) & (predicted >= 0)
    size = len(STAGES)
    cells = scored[keep].astype(np.int64) * size + predicted[keep]
    return np.bincount(cells, minlength=size**2).reshape(size, size)


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below != 0)


def accuracy(confusion: Array) -> Array:
    return _ratio(np.trace(confusion, axis1=-2, axis2=-1), confusion.sum((-2, -1)))


def stage_f1(confusion: Array) -> Array:
    """NaN for a stage that is neither scored nor predicted."""
    return _ratio(
        2 * np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1) + confusion.sum(-2)
    )


def macro_f1(confusion: Array) -> Array:
    f1 = stage_f1(confusion)
    return _ratio(np.nansum(f1, -1), np.isfinite(f1).sum(-1))


def kappa(confusion: Array) -> Array:
    chance = _ratio((confusion.sum(-1) * confusion.sum(-2)).sum(-1), confusion.sum((-2, -1)) ** 2.0)
    return _ratio(accuracy(confusion) - chance, 1 - chance)


SCORES = {"accuracy": accuracy, "macro_f1": macro_f1, "kappa": kappa}


def number(value: Any) -> float | None:
    """A float for JSON, which has no NaN."""
    return float(value) if np.isfinite(value) else None


def summarise(confusion: Array) -> dict[str, Any]:
    return {name: number(score(confusion)) for name, score in SCORES.items()} | {
        "f1": dict(zip(STAGES, map(number, stage_f1(confusion)), strict=True)),
        "confusion": confusion.tolist(),
    }


def graph_liveliness(adjacency: Array) -> dict[str, float | None]:
    """Whether graphs [epoch, channel, channel] carry anything.

    `entropy` is that of the rows, as a share of its maximum: 1 for a flat graph.
    `variance_share` is the share of the variance that lies between epochs: 0 for a fixed graph.
    """
    rows = adjacency[adjacency.sum(-1) > 0]
    entropy = -(rows * np.log(rows.clip(1e-12))).sum() / max(len(rows), 1)
    return {
        "entropy": number(_ratio(entropy, np.log(adjacency.shape[-1]))),
        "variance_share": number(_ratio(adjacency.var(0).mean(), adjacency.var())),
    }
