"""Statistics of learned channel graphs, and of the coupling that is measured between channels."""

from typing import TypedDict

import numpy as np

from stgraph_kd.metrics.scores import Array


class GraphVariability(TypedDict):
    #: The entropy of the rows as a share of its maximum. It is 1 if all neighbours weigh the same.
    entropy: float
    #: The share of the weights' variance that lies between epochs. It is 0 for a constant graph.
    variance_share: float


def without_self_edges(adjacency: Array) -> Array:
    """Remove the diagonal of graphs, as the graph convolution and the spatial loss do.

    Args:
        adjacency: Graphs [..., channel, channel] whose rows sum to 1.

    Returns:
        Graphs of the same shape with a zero diagonal, whose rows sum to 1 again. A row with no
        other edge is zero. If the diagonal is zero already, the input itself is returned.
    """
    if not adjacency.diagonal(axis1=-2, axis2=-1).any():
        return adjacency
    others = adjacency * (1 - np.eye(adjacency.shape[-1], dtype=adjacency.dtype))
    return others / others.sum(-1, keepdims=True).clip(1e-30)


def graph_variability(adjacency: Array) -> GraphVariability | None:
    """Measure how uneven learned graphs are, and how much they change between epochs.

    Self-edges are ignored, and so are channels with fewer than two neighbours.

    Args:
        adjacency: Graphs [epoch, channel, channel] whose rows sum to 1.

    Returns:
        A dict with `entropy` and `variance_share`, or None if no channel has two neighbours.
        `entropy` is that of the rows as a share of its maximum, so it is 1 if all neighbours weigh
        the same. `variance_share` is the share of the weights' variance that lies between epochs,
        so it is 0 for a constant graph.
    """
    adjacency = without_self_edges(adjacency)
    edges = adjacency.max(0) > 0
    degrees = edges.sum(-1)
    edges[degrees < 2] = False
    if not edges.any():
        return None
    weights = adjacency[:, edges].astype(np.float64)
    live_epochs = adjacency.any(-1).sum(0)
    greatest_entropy = (live_epochs * np.log(degrees.clip(1))).sum()
    entropy = -(weights * np.log(weights.clip(1e-12))).sum()
    variance = weights.var()
    return GraphVariability(
        entropy=float(entropy / greatest_entropy),
        variance_share=float(weights.var(0).mean() / variance) if variance > 1e-12 else 0.0,
    )


def by_pair(matrix: Array) -> Array:
    """Convert [..., channel, channel] to [..., pair], in the order of `np.triu_indices`.

    A pair's value is the mean of its two directions, or the one direction that is not NaN.
    """
    rows, columns = np.triu_indices(matrix.shape[-1], 1)
    upper = matrix[..., rows, columns]
    lower = matrix[..., columns, rows]
    return (np.fmin(upper, lower) + np.fmax(upper, lower)) / 2


def pair_correlation(first: Array, second: Array) -> float | None:
    """Return Pearson's r where both are finite, or None for constants or fewer than four values."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() <= 3 or not (first[both].std() > 0 and second[both].std() > 0):
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def power_coupling(frames: Array) -> Array:
    """Return correlations [epoch, channel, channel] of log powers [epoch, channel, frame, band]."""
    changes = frames - frames.mean(-2, keepdims=True)
    changes = changes.reshape(*frames.shape[:2], -1)
    changes = changes / np.linalg.norm(changes, axis=-1, keepdims=True).clip(1e-6)
    return changes @ changes.swapaxes(-1, -2)


def sums_by_class(graphs: Array, labels: Array, classes: int) -> Array:
    """Sum graphs [item, channel, channel] by their labels, giving [class, channel, channel]."""
    return np.stack([graphs[labels == label].sum(0) for label in range(classes)])
