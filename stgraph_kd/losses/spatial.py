"""The paper's spatial loss, which compares channel graphs in dense form or as edge lists."""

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
    r"""Compute the mean divergence between the rows of two channel graphs, without self-edges.

    .. math:: \mathcal{L} = \mathrm{mean}_i\, D(\mathrm{softmax}_{j \ne i}\, s^T_{ij} \,\|\,
        \mathrm{softmax}_{j \ne i}\, s^S_{ij})

    This is our reconstruction of the spatial loss of `"Mutual Distillation Extracting
    Spatial-temporal Knowledge for Lightweight Multi-channel Sleep Stage Classification"
    <https://doi.org/10.1145/3637528.3671981>`_ (Jia et al., KDD 2024). A row holds the edges into
    one node. A row with fewer than two edges has nothing to compare and does not count, so the loss
    needs at least three channels.

    Args:
        teacher: The teacher's edge scores before the softmax, as [..., N, N] or, with `edge_index`,
            as [edge]. An edge that either network scores `-inf` is absent.
        student: The student's scores for the same edges.
        divergence: D, which is `"kl"` (teacher ‖ student), `"tv"` (total variation), `"mmd"` (with
            a Gaussian kernel as wide as the median cost) or `"wasserstein"` (the debiased Sinkhorn
            divergence, with a blur of 0.1 median costs).
        mask: [..., N] or [node], false for a channel that is dead or padding.
        cost: Symmetric distances [N, N] between channels, for `"mmd"` and `"wasserstein"`. Their
            unit does not matter. By default all are equal. With `edge_index`, every graph must have
            these N nodes, in this order.
        standardize: Whether to centre each row and scale each graph to unit standard deviation
            first. Without this, two networks that both learn can agree by making their graphs
            uniform.
        edge_mask: [..., N, N] or [edge], false for an edge that is absent.
        edge_index: The edges [2, edge], for scores [edge].
        batch: [node], each node's graph, for scores [edge]. It is needed to standardise several
            graphs.

    Returns:
        The loss, as a scalar. It is zero if no row counts.

    Example:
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
    """Return [node], true for each node that could be the last of a graph in a batch.

    That is a node where no edge joins it, or an earlier node, to a later one.
    """
    nodes = torch.arange(num_nodes, device=edge_index.device)
    furthest_neighbour = nodes.scatter_reduce(0, edge_index.amin(0), edge_index.amax(0), "amax")
    return furthest_neighbour.cummax(0)[0] == nodes


def _dense_loss(
    teacher: Tensor,
    student: Tensor,
    present: Tensor,
    divergence: str,
    mask: Tensor | None,
    cost: Tensor | None,
    standardize: bool,
) -> Tensor:
    """Return `spatial_loss` for scores [..., N, N]. `present` is false for absent edges."""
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
        median = _collapse_if_equal(_median_cost(cost, pairs), counted.any(-1))
        cost = cost / median[..., None, None]
    log_p = _row_log_probabilities(teacher, edges, standardize)
    log_q = _row_log_probabilities(student, edges, standardize)
    return masked_mean(compute_divergence(divergence, log_p, log_q, cost), counted)


def _collapse_if_equal(medians: Tensor, counted: Tensor) -> Tensor:
    """Return one scalar if the graphs marked in `counted` share a median cost, else `medians`.

    Graphs that share a cost matrix need one large product in place of very many small ones.
    """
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
    """Return `spatial_loss` for scores [edge]. `present` is false for absent edges.

    The edges into each node become a row that is padded to the greatest in-degree, so the memory
    does not grow with the square of the number of nodes.
    """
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

    edge_ids, filled = _incoming_edges(target, len(batch))
    edges = filled & present[edge_ids]
    if cost is None:
        cost = distinct_pairs(edge_ids.size(1), None, teacher.device).to(teacher.dtype)
    else:
        cost = _neighbour_costs(cost.to(teacher), edge_index, edge_ids, mask)
    log_p = _row_log_probabilities(teacher[edge_ids], edges, standardize, batch)
    log_q = _row_log_probabilities(student[edge_ids], edges, standardize, batch)
    divergences = compute_divergence(divergence, log_p.unsqueeze(1), log_q.unsqueeze(1), cost)
    return masked_mean(divergences[:, 0], edges.sum(-1) >= 2)


def _incoming_edges(target: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Return the padded indices [node, max degree] of the edges into each node, and their mask."""
    degree = scatter(torch.ones_like(target), target, dim_size=num_nodes)
    columns = torch.arange(int(degree.max()), device=target.device)
    filled = columns < degree.unsqueeze(1)
    places = (degree.cumsum(0) - degree).unsqueeze(1) + columns
    return target.argsort(stable=True)[places.where(filled, 0)], filled


def _neighbour_costs(
    cost: Tensor, edge_index: Tensor, edge_ids: Tensor, mask: Tensor | None
) -> Tensor:
    """Return the costs [node, degree, degree] among each node's neighbours, over the median cost.

    `edge_ids` [node, degree] holds the indices of the edges into each node.
    """
    channels = len(cost)
    check_shape("cost", cost, [channels, channels])
    graph_of_end = edge_index // channels
    if bool((graph_of_end[0] != graph_of_end[1]).any()):
        raise InputError(f"cost is for graphs of {channels} nodes, and these have other sizes")
    neighbours = edge_index[0][edge_ids] % channels
    costs = cost[neighbours.unsqueeze(2), neighbours.unsqueeze(1)]
    if mask is None:
        return costs / _median_cost(cost, distinct_pairs(channels, None, cost.device))
    # A median needs N x N values, so it is taken once for each distinct mask.
    masks, mask_index = torch.unique(mask.reshape(-1, channels), return_inverse=True, dim=0)
    medians = _median_cost(cost, distinct_pairs(channels, masks, cost.device))
    return costs / medians[mask_index].repeat_interleave(channels)[:, None, None]


def _median_cost(cost: Tensor, pairs: Tensor) -> Tensor:
    """Return the median of `cost` [..., N, N] where `pairs` is true, or 1 where it never is."""
    median = cost.where(pairs, torch.nan).flatten(-2).nanquantile(0.5, dim=-1)
    return median.nan_to_num(1.0).clamp_min(1e-6)


def _row_log_probabilities(
    scores: Tensor, edges: Tensor, standardize: bool, batch: Tensor | None = None
) -> Tensor:
    """Return the log-softmax of each row's scores, over the entries where `edges` is true.

    With `standardize`, each row is first centred and each graph is scaled to unit variance. For
    rows [node, degree], `batch` gives each node's graph.
    """
    scores = scores.where(edges, 0)
    if standardize:
        count = edges.sum(-1, keepdim=True)
        scores = (scores - scores.sum(-1, keepdim=True) / count.clamp_min(1)) * edges
        variance = _sum_per_graph(scores.square(), batch) / _sum_per_graph(count, batch).clamp_min(
            1
        )
        scores = scores * (variance + 1e-8).rsqrt()
    # Absent edges get a finite score, so that 0 * log 0 is 0 and not NaN.
    return log_softmax(scores.where(edges, -1e9))


def _sum_per_graph(rows: Tensor, batch: Tensor | None) -> Tensor:
    """Return the sum of all values in each graph, in a shape that broadcasts to its `rows`."""
    if batch is None:
        return rows.sum((-1, -2), keepdim=True)
    return scatter(rows.sum(-1, keepdim=True), batch)[batch]
