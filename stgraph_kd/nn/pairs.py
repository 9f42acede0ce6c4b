"""Conversion of edge lists to dense graphs, in which one product relates all pairs of nodes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from stgraph_kd.errors import InputError
from stgraph_kd.shapes import check_shape, is_eager


class Layout(NamedTuple):
    """Where the nodes of a batch lie in a dense, padded tensor [graph, N]."""

    #: The number of graphs.
    graphs: int
    #: N, the number of nodes in the largest graph.
    size: int
    #: [node], each node's index in the flattened tensor.
    places: Tensor


def lay_out(x: Tensor, batch: Tensor | None, graphs: int | None = None) -> Layout:
    """Return the dense layout of the nodes `x` [node, ...], whose graphs `batch` [node] gives.

    Without `batch`, all nodes are one graph. `graphs` is the number of graphs, if it is known.
    """
    nodes = torch.arange(x.size(0), device=x.device)
    if batch is None:
        return Layout(1, x.size(0), nodes)
    check_shape("batch", batch, [x.size(0)])
    if is_eager() and bool((batch[1:] < batch[:-1]).any()):
        raise InputError("batch falls. Sort the nodes by their graph.")
    counts = scatter(torch.ones_like(batch), batch, dim_size=graphs)
    size = int(counts.max())
    padding = size - counts
    padding_before = padding.cumsum(0) - padding
    return Layout(counts.size(0), size, nodes + padding_before[batch])


def to_dense_nodes(values: Tensor, layout: Layout) -> Tensor:
    """Turn [node, feature] into [graph, N, feature], with zeros for padding."""
    rows = layout.graphs * layout.size
    if rows != values.size(0):
        values = values.new_zeros([rows, values.size(1)]).index_copy(0, layout.places, values)
    return values.reshape(layout.graphs, layout.size, values.size(1))


def pair_places(edge_index: Tensor, layout: Layout) -> Tensor:
    """Return each edge's index [edge] in a flattened tensor [graph, target, source]."""
    source = layout.places.index_select(0, edge_index[0])
    target = layout.places.index_select(0, edge_index[1])
    return target * layout.size + source % layout.size


def to_dense_edges(edge_index: Tensor, edge_weight: Tensor | None, layout: Layout) -> Tensor:
    """Return [graph, N, N], with the weight of the edge from j to i at [i, j]."""
    if edge_weight is None:
        edge_weight = torch.ones(edge_index.size(1), device=edge_index.device)
    check_shape("edge_weight", edge_weight, [edge_index.size(1)])
    pairs = layout.graphs * layout.size * layout.size
    weights = scatter(edge_weight, pair_places(edge_index, layout), dim_size=pairs)
    return weights.reshape(layout.graphs, layout.size, layout.size)


def distances(pos: Tensor) -> Tensor:
    """Return the distances [..., N, N] between positions [..., N, 3]."""
    # Coordinates come first, since the CPU is slow along so short a last axis.
    coordinates = torch.stack(pos.unbind(-1))
    offsets = coordinates.unsqueeze(-1) - coordinates.unsqueeze(-2)
    return (offsets * offsets).sum(0).sqrt()
