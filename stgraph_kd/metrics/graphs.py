"""Whether learned channel graphs carry anything."""

from typing import TypedDict

import numpy as np

from stgraph_kd.metrics.scores import Array


class GraphVariability(TypedDict):
    #: Of the rows, as a share of its maximum: 1 for a flat graph.
    entropy: float
    #: The share of the variance that lies between epochs: 0 for a fixed graph.
    variance_share: float


def without_self_edges(adjacency: Array) -> Array:
    """Graphs [..., channel, channel] as the convolution and the loss see them. Rows sum to 1."""
    if not adjacency.diagonal(axis1=-2, axis2=-1).any():
        return adjacency
    others = adjacency * (1 - np.eye(adjacency.shape[-1], dtype=adjacency.dtype))
    return others / others.sum(-1, keepdims=True).clip(1e-30)


def graph_variability(adjacency: Array) -> GraphVariability | None:
    """Of graphs [epoch, channel, channel]. None where no channel has two neighbours to weigh."""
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
    """[..., pair], in the order of `np.triu_indices`: the mean of the directions that exist."""
    rows, columns = np.triu_indices(matrix.shape[-1], 1)
    there = matrix[..., rows, columns]
    back = matrix[..., columns, rows]
    return (np.fmin(there, back) + np.fmax(there, back)) / 2


def pair_correlation(first: Array, second: Array) -> float | None:
    """Pearson's r over the values that both have. None for three or fewer, which say nothing."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() <= 3 or not (first[both].std() > 0 and second[both].std() > 0):
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def power_coupling(frames: Array) -> Array:
    """[epoch, channel, channel]: how log powers [epoch, channel, frame, band] move together."""
    changes = frames - frames.mean(-2, keepdims=True)
    changes = changes.reshape(*frames.shape[:2], -1)
    changes = changes / np.linalg.norm(changes, axis=-1, keepdims=True).clip(1e-6)
    return changes @ changes.swapaxes(-1, -2)


def sums_by_class(graphs: Array, labels: Array, classes: int) -> Array:
    """[item, channel, channel] to [class, channel, channel]."""
    return np.stack([graphs[labels == each].sum(0) for each in range(classes)])
