"""The paper's loss on channel graphs, for dense scores and for edge lists."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from stgraph_kd.errors import InputError
from stgraph_kd.losses.divergences import compute_divergence, log_softmax, needs_cost
from stgraph_kd.losses.masking import distinct_pairs, masked_mean
from stgraph_kd.shapes import (
    at_least_float32,
    check_axes,
    check_edge_index,
    check_fits,
    check_mask,
    check_shape,
    is_eager,
)


def spatial_loss(
    teacher: Tensor,
    student: Tensor,
    divergence: str = "kl",
    mask: Tensor | None = None,
    cost: Tensor | None = None,
    standardize: bool = True,
    edge_mask: Tensor | None = None,
    edge_index: Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    r"""The mean divergence between the rows of two channel graphs, without self-edges.

    .. math:: \mathcal{L} = \mathrm{mean}_i\, D(\mathrm{softmax}_{j \ne i}\, s^T_{ij} \,\|\,
        \mathrm{softmax}_{j \ne i}\, s^S_{ij})

    Our reconstruction of the spatial loss in "Mutual Distillation Extracting Spatial-temporal
    Knowledge for Lightweight Multi-channel Sleep Stage Classification" (Jia et al., KDD 2024).
    A row is the edges into one node. With fewer than two it has nothing to compare, and does
    not count.

    Args:
        teacher: Edge scores before the softmax: [..., N, N], or [edge] with `edge_index`. An
            edge that either network scores `-inf` is absent.
        student: The student's scores for the same edges.
        divergence: `"kl"` (teacher ‖ student), `"tv"`, `"mmd"` or `"wasserstein"`.
        mask: [..., N] or [node], false for a channel that is dead or padding.
        cost: Symmetric distances [N, N] between channels, for `"mmd"` and `"wasserstein"`.
            Their unit does not matter. By default all are equal. With `edge_index`, every graph
            must have these N nodes, in this order.
        standardize: Centre each row and scale each graph to unit deviation first. Without this,
            two networks that both learn can agree by making their graphs flat.
        edge_mask: [..., N, N] or [edge], false for an edge that is absent.
        edge_index: [2, edge], for scores [edge].
        batch: [node], each node's graph, for scores [edge]. To standardise several graphs, it
            must be given.

    >>> scores = torch.randn(4, 4)
    >>> edge_index = torch.ones(4, 4).nonzero().T.flip(0)
    >>> dense = spatial_loss(scores, -scores)
    >>> dense.allclose(spatial_loss(scores.flatten(), -scores.flatten(), edge_index=edge_index))
    True
    """
    if edge_index is not None:
        check_edge_index("edge_index", edge_index)
        for role, scores in [("teacher", teacher), ("student", student)]:
            if list(scores.shape) != [edge_index.size(1)]:
                raise InputError(
                    f"the {role}'s scores must be [{edge_index.size(1)}], one for each edge, not "
                    f"{list(scores.shape)}. From an attention layer, take the mean of its heads, "
                    "and give it add_self_loops=False."
                )
    check_shape("student", student, list(teacher.shape))
    teacher = at_least_float32(teacher)
    student = at_least_float32(student)
    present = ~(teacher.isneginf() | student.isneginf())
    if edge_mask is not None:
        check_mask("edge_mask", edge_mask, list(teacher.shape), exact_axes=2)
        present = present & edge_mask
    if not needs_cost(divergence):
        cost = None
    if edge_index is None:
        return _dense_loss(teacher, student, present, divergence, mask, cost, standardize)
    return _edge_list_loss(
        teacher, student, present, divergence, mask, cost, standardize, edge_index, batch
    )


def possible_graph_ends(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Return [node], true where no edge joins this node or an earlier one to a later one."""
    nodes = torch.arange(num_nodes, device=edge_index.device)
    reach = nodes.scatter_reduce(0, edge_index.amin(0), edge_index.amax(0), "amax")
    return reach.cummax(0)[0] == nodes


def _dense_loss(
    teacher: Tensor,
    student: Tensor,
    present: Tensor,
    divergence: str,
    mask: Tensor | None,
    cost: Tensor | None,
    standardize: bool,
) -> Tensor:
    if teacher.dim() < 2 or teacher.size(-1) != teacher.size(-2):
        raise InputError(
            f"scores must be [..., N, N], or [edge] with edge_index, not {list(teacher.shape)}"
        )
    check_mask("mask", mask, list(teacher.shape[:-1]))
    pairs = distinct_pairs(teacher.size(-1), mask, teacher.device)
    edges = pairs & present
    counted = edges.sum(-1) >= 2
    if cost is None:
        cost = distinct_pairs(teacher.size(-1), None, teacher.device).to(teacher.dtype)
    else:
        check_fits("cost", cost, list(teacher.shape), exact_axes=2)
        cost = cost.to(teacher)
        cost = cost / _one_if_alike(_median(cost, pairs), counted.any(-1))[..., None, None]
    log_p = _log_rows(teacher, edges, standardize)
    log_q = _log_rows(student, edges, standardize)
    return masked_mean(compute_divergence(divergence, log_p, log_q, cost), counted)


def _one_if_alike(medians: Tensor, counted: Tensor) -> Tensor:
    """One cost for all graphs makes one large product of very many small ones."""
    if is_eager() and medians.shape == counted.shape:
        distinct = torch.unique(medians[counted])
        if distinct.numel() == 1:
            return distinct[0]
    return medians


def _edge_list_loss(
    teacher: Tensor,
    student: Tensor,
    present: Tensor,
    divergence: str,
    mask: Tensor | None,
    cost: Tensor | None,
    standardize: bool,
    edge_index: Tensor,
    batch: Tensor | None,
) -> Tensor:
    """Each node's edges become a row as long as the greatest degree, and not as the graph."""
    if teacher.numel() == 0:
        return teacher.sum() + student.sum()
    if batch is None:
        num_nodes = int(edge_index.max()) + 1 if mask is None else len(mask)
        if standardize and int(possible_graph_ends(edge_index, num_nodes).sum()) > 1:
            raise InputError(
                "These edges fall into several parts, which may be one graph or several. "
                "Give batch, each node's graph."
            )
        batch = edge_index.new_zeros(num_nodes)
    check_axes("batch", batch, "[node]", 1, 1)
    check_mask("mask", mask, [len(batch)])
    source = edge_index[0]
    target = edge_index[1]
    present = present & (source != target)
    if mask is not None:
        present = present & mask[source] & mask[target]

    slots, filled = _rows(target, len(batch))
    edges = filled & present[slots]
    if cost is None:
        cost = distinct_pairs(slots.size(1), None, teacher.device).to(teacher.dtype)
    else:
        cost = _between_neighbours(cost.to(teacher), edge_index, slots, mask)
    log_p = _log_rows(teacher[slots], edges, standardize, batch)
    log_q = _log_rows(student[slots], edges, standardize, batch)
    divergences = compute_divergence(divergence, log_p.unsqueeze(1), log_q.unsqueeze(1), cost)
    return masked_mean(divergences[:, 0], edges.sum(-1) >= 2)


def _rows(target: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """[node, greatest degree]: the numbers of the edges into each node, and which are real."""
    degree = scatter(torch.ones_like(target), target, dim_size=num_nodes)
    columns = torch.arange(int(degree.max()), device=target.device)
    filled = columns < degree.unsqueeze(1)
    places = (degree.cumsum(0) - degree).unsqueeze(1) + columns
    return target.argsort(stable=True)[places.where(filled, 0)], filled


def _between_neighbours(
    cost: Tensor, edge_index: Tensor, slots: Tensor, mask: Tensor | None
) -> Tensor:
    """[node, degree, degree]: the costs among each node's neighbours, in medians."""
    channels = len(cost)
    check_shape("cost", cost, [channels, channels])
    graph_of_end = edge_index // channels
    if bool((graph_of_end[0] != graph_of_end[1]).any()):
        raise InputError(f"cost is for graphs of {channels} nodes, and these have other sizes")
    neighbours = edge_index[0][slots] % channels
    among = cost[neighbours.unsqueeze(2), neighbours.unsqueeze(1)]
    if mask is None:
        return among / _median(cost, distinct_pairs(channels, None, cost.device))
    # Few graphs differ in their masks, and a median for each would need N x N values.
    masks, which = torch.unique(mask.reshape(-1, channels), return_inverse=True, dim=0)
    medians = _median(cost, distinct_pairs(channels, masks, cost.device))
    return among / medians[which].repeat_interleave(channels)[:, None, None]


def _median(cost: Tensor, pairs: Tensor) -> Tensor:
    median = cost.where(pairs, torch.nan).flatten(-2).nanquantile(0.5, dim=-1)
    return median.nan_to_num(1.0).clamp_min(1e-6)


def _log_rows(
    scores: Tensor, edges: Tensor, standardize: bool, batch: Tensor | None = None
) -> Tensor:
    """Log-probabilities over each row's edges. `batch` gives the graph of rows [node, degree]."""
    scores = scores.where(edges, 0)
    if standardize:
        count = edges.sum(-1, keepdim=True)
        scores = (scores - scores.sum(-1, keepdim=True) / count.clamp_min(1)) * edges
        variance = _graph_sum(scores.square(), batch) / _graph_sum(count, batch).clamp_min(1)
        scores = scores * (variance + 1e-8).rsqrt()
    # A finite floor, so that 0 * log 0 is 0.
    return log_softmax(scores.where(edges, -1e9))


def _graph_sum(rows: Tensor, batch: Tensor | None) -> Tensor:
    if batch is None:
        return rows.sum((-1, -2), keepdim=True)
    return scatter(rows.sum(-1, keepdim=True), batch)[batch]
