"""Whether learned channel graphs carry anything."""

from typing import TypedDict

import numpy as np

from stgraph_kd.metrics.scores import Array


class Liveliness(TypedDict):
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


def graph_liveliness(adjacency: Array) -> Liveliness | None:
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
    return Liveliness(
        entropy=float(entropy / greatest_entropy),
        variance_share=float(weights.var(0).mean() / variance) if variance > 1e-12 else 0.0,
    )
