"""The channel graph in a network's `Output`, whether that is dense or an edge list."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter, to_dense_adj

from stgraph_kd.distill.output import Output
from stgraph_kd.errors import InputError
from stgraph_kd.losses.masking import distinct_pairs
from stgraph_kd.losses.spatial import possible_graph_ends
from stgraph_kd.nn import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.shapes import at_least_float32, zero_masked


def node_batch(output: Output, edge_index: Tensor) -> Tensor:
    """Infer [node], each node's graph, from the output's shapes and the edges, or raise."""
    for dense in (output.scores, output.nodes):
        if dense is not None and dense.dim() > 2:
            graphs = torch.arange(dense.shape[:-2].numel(), device=dense.device)
            return graphs.repeat_interleave(dense.size(-2))
    num_nodes = int(edge_index.max()) + 1 if output.nodes is None else len(output.nodes)
    ends = possible_graph_ends(edge_index, num_nodes)
    items = output.logits.shape[:-1].numel()
    if int(ends.sum()) in (1, items):
        return ends.cumsum(0) - ends.long()
    # One montage may fall into parts, such as two hemispheres, and then does so in every graph.
    if num_nodes % items == 0:
        graph_size = num_nodes // items
        if (ends.view(items, -1) == ends[-graph_size:]).all():
            return torch.arange(num_nodes, device=ends.device) // graph_size
    raise InputError(
        f"The edges of these {items} items fall into {int(ends.sum())} parts, so they do not show "
        "which nodes belong together. Give batch, each node's graph."
    )


def without_masked_items(
    node_mask: Tensor | None,
    mask: Tensor,
    output: Output,
    edge_index: Tensor | None,
    batch: Tensor | None,
) -> Tensor | None:
    """Return the node mask, in which the nodes of the items that `mask` leaves out are false."""
    graph = output.scores if output.nodes is None else output.nodes
    if graph is None:
        return node_mask
    is_dense = graph.shape[:-2] == mask.shape
    if node_mask is not None and (node_mask.dim() > 1 or (is_dense and edge_index is None)):
        return node_mask & mask.unsqueeze(-1)
    if is_dense:
        counted = mask.unsqueeze(-1).expand(graph.shape[:-1])
        return counted if node_mask is None else node_mask & counted.flatten()
    if edge_index is None:
        return node_mask
    counted = mask.flatten()
    if len(graph) != len(counted):  # The items are graphs, and not single nodes.
        batch = node_batch(output, edge_index) if batch is None else batch
        if int(batch.max()) + 1 != len(counted):
            return node_mask
        counted = counted[batch]
    return counted if node_mask is None else node_mask & counted


def dense_scores(output: Output, mask: Tensor | None) -> Tensor:
    """Return the output's edge scores [..., N, N], or derive them from its node features.

    A derived score is minus the squared distance between two nodes, over the graph's mean.
    """
    if output.scores is not None:
        return output.scores
    nodes = zero_masked(_node_features(output), mask)
    if nodes.dim() == 2 and output.logits.shape[:-1].numel() > 1:
        raise InputError("nodes [node, width] of several graphs need their edge_index.")
    keep = torch.ones_like(nodes[..., :1], dtype=torch.bool) if mask is None else mask.unsqueeze(-1)
    count = keep.sum(-2, keepdim=True)
    nodes = nodes - nodes.sum(-2, keepdim=True) / count.clamp_min(1)
    products = nodes @ nodes.mT
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    distances = squared_norms.unsqueeze(-1) + squared_norms.unsqueeze(-2) - 2 * products
    distances = distances * (keep & keep.mT)
    # Raw distances would saturate the softmax and leave no gradient.
    mean = distances.sum((-1, -2), keepdim=True) / (count * (count - 1)).clamp_min(1)
    return -distances / mean.clamp_min(1e-6)


def edge_scores(output: Output, edge_index: Tensor, batch: Tensor, mask: Tensor | None) -> Tensor:
    """Return the output's scores [edge] for these edges, or derive them from its node features.

    A derived score is minus the squared distance between two nodes, over the graph's mean.
    """
    source, target = edge_index
    if output.scores is not None:
        if output.scores.dim() == 1:
            return output.scores
        size = output.scores.size(-1)
        if output.scores.dim() < 2 or output.scores.size(-2) != size:
            raise InputError(
                f"scores must be [edge] or [..., N, N], not {list(output.scores.shape)}."
            )
        if output.scores.numel() == size**2:  # One learned graph serves the whole batch.
            target = target % size
        return output.scores.reshape(-1, size)[target, source % size]
    nodes = zero_masked(_node_features(output).flatten(0, -2), mask)
    keep = source != target
    if mask is not None:
        keep = keep & mask[source] & mask[target]
    differences = nodes.index_select(0, target) - nodes.index_select(0, source)
    distances = differences.square().sum(-1) * keep
    graph = batch[target]
    mean = scatter(distances, graph) / scatter(keep.to(distances.dtype), graph).clamp_min(1)
    return -distances / mean.clamp_min(1e-6)[graph]


def channel_graphs(
    output: Output,
    *,
    edge_index: Tensor | None = None,
    batch: Tensor | None = None,
    node_mask: Tensor | None = None,
) -> Tensor:
    """Compute a network's edge weights as dense matrices, for pictures and statistics.

    The weights are the softmax of the scores that the spatial loss compares. Self-edges are left
    out, as they are in that loss and in the Chebyshev convolution.

    Args:
        output: A network's output, with `scores` or `nodes`.
        edge_index: The edges [2, edge]. Leave it out for dense graphs.
        batch: [node], each node's graph. It may be left out where the shapes and edges show which
            nodes belong together.
        node_mask: [..., N] or [node], false for a channel that is dead or padding.

    Returns:
        Detached weights [graph, N, N], with the edge from j to i at [i, j]. Each row that has an
        edge sums to 1.
    """
    output = output.detach()
    if edge_index is None:
        scores = dense_scores(output, node_mask)
        others = distinct_pairs(scores.size(-1), None, scores.device)
        weights = DenseAdaptiveAdjacency.normalize(scores, node_mask, others)
        return weights.reshape(-1, *weights.shape[-2:])
    batch = node_batch(output, edge_index) if batch is None else batch
    mask = None if node_mask is None else node_mask.flatten()
    others = edge_index[0] != edge_index[1]
    scores = edge_scores(output, edge_index, batch, mask)[others]
    weights = AdaptiveAdjacency.normalize(scores, edge_index[:, others], len(batch), mask)
    return to_dense_adj(edge_index[:, others].flip(0), batch, weights)


def channel_weights(
    output: Output,
    *,
    edge_index: Tensor | None = None,
    batch: Tensor | None = None,
    node_mask: Tensor | None = None,
) -> Tensor:
    """Compute how much weight the other channels give to each channel in a network's graph.

    Args:
        output: A network's output, with `scores` or `nodes`.
        edge_index: The edges [2, edge]. Leave it out for dense graphs.
        batch: [node], each node's graph. It may be left out where the shapes and edges show which
            nodes belong together.
        node_mask: [..., N] or [node], false for a channel that is dead or padding.

    Returns:
        Weights [graph, N], as multiples of what each channel would get if all edges scored the
        same. So 1 is an even share, and a channel near 0 is being ignored. A channel with no edge
        to another has NaN.
    """
    graph = {"edge_index": edge_index, "batch": batch, "node_mask": node_mask}
    if output.scores is None:
        uniform = output._replace(nodes=torch.zeros_like(_node_features(output)))
    else:
        uniform = output._replace(scores=output.scores.where(output.scores.isneginf(), 0))
    return channel_graphs(output, **graph).sum(-2) / channel_graphs(uniform, **graph).sum(-2)


def _node_features(output: Output) -> Tensor:
    """Return `output.nodes` in at least float32, or raise an `InputError` if there are none."""
    if output.nodes is None:
        raise InputError("An Output without scores or nodes has no channel graph.")
    return at_least_float32(output.nodes)
