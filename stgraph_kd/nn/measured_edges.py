"""Edge features that are measured from the signals of an edge's two channels."""

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from stgraph_kd.nn.pairs import distances, lay_out, pair_places, to_dense_nodes
from stgraph_kd.shapes import (
    at_least_float32,
    check_axes,
    check_edge_index,
    check_mask,
    check_shape,
    zero_masked,
)


class MeasuredEdges(nn.Module):
    """Compute edge features that say how two channels relate, and how clean each of them is.

    The result is an `edge_attr` for `AdaptiveAdjacency` or any PyG layer. Because the layer is part
    of a model, it sees the augmented signals and is exported with the model. It has no parameters,
    and does not depend on the signals' unit or offset. The method `dense` runs the same layer on
    dense tensors. An edge from channel j to channel i gets these features:

    ====== =======================================================================================
    0      The correlation of the two signals.
    1      The distance between their positions, or zero without positions.
    2      1 for a self-edge, and otherwise 0.
    3, 6   The log amplitude of j, and of i, minus that of the graph's median channel.
    4, 7   The roughness of j, and of i, minus the graph's median. Roughness is the logarithm of
           the power of the differences between consecutive samples, over the signal's power.
    5, 8   The mean correlation of j, and of i, with the other channels that have an edge to it.
    ====== =======================================================================================

    Attributes:
        edge_dim: The number of features, which is 9.

    Shapes:
        `x` [node, sample] and `edge_index` [2, edge] give [edge, 9].

    Example:
        >>> edge_index = torch.tensor([[1, 0], [0, 0]])
        >>> MeasuredEdges()(torch.randn(2, 100), edge_index).shape
        torch.Size([2, 9])
    """

    def __init__(self) -> None:
        super().__init__()
        self.edge_dim = 9

    def reset_parameters(self) -> None:
        """Do nothing, since there are no parameters."""

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        pos: Tensor | None = None,
        batch: Tensor | None = None,
        mask: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """Measure the features of each edge of an edge list.

        Args:
            x: Signals [node, sample].
            edge_index: The edges [2, edge], from source to target.
            pos: Electrode positions [node, 3].
            batch: [node], each node's graph, in ascending order. By default there is one graph.
            mask: [node], false for a channel that is dead or padding.
            batch_size: The number of graphs. An export for any number of graphs needs it.

        Returns:
            Edge features [edge, 9].
        """
        check_axes("x", x, "[node, sample]", 2, 2)
        check_edge_index("edge_index", edge_index)
        check_mask("mask", mask, [x.size(0)])
        layout = lay_out(x, batch, batch_size)
        correlations, statistics = _signal_statistics(to_dense_nodes(zero_masked(x, mask), layout))
        correlation = correlations.flatten().index_select(0, pair_places(edge_index, layout))
        statistics = statistics.flatten(0, 1).index_select(0, layout.places)

        source = edge_index[0]
        target = edge_index[1]
        is_other = source != target
        counted = is_other if mask is None else is_other & mask[source]
        weights = counted.to(correlation.dtype)
        total = scatter(correlation * weights, target, dim_size=x.size(0))
        count = scatter(weights, target, dim_size=x.size(0))
        if pos is None:
            pos = x.new_zeros([x.size(0), 3])
        check_shape("pos", pos, [x.size(0), 3])
        mean_correlation = total / count.clamp_min(1)
        # Features come first from here on, since the CPU is slow along so short a last axis.
        nodes = torch.cat([statistics, mean_correlation.unsqueeze(1), pos.to(total)], 1)
        nodes = nodes.t().contiguous()  # Three statistics, and then three coordinates.
        senders = nodes.gather(1, source.expand(6, -1))
        receivers = nodes.gather(1, target.expand(6, -1))
        offsets = senders[3:] - receivers[3:]
        distance = (offsets * offsets).sum(0).sqrt()
        pair = torch.stack([correlation, distance, (~is_other).to(total.dtype)])
        return torch.cat([pair, senders[:3], receivers[:3]]).t().contiguous().to(x.dtype)

    def dense(
        self,
        x: Tensor,
        pos: Tensor | None = None,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
    ) -> Tensor:
        """Measure the features of all pairs of channels.

        Args:
            x: Signals [..., N, sample].
            pos: Electrode positions [..., N, 3].
            mask: [..., N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], true at [i, j] for an edge from j to i. By default all exist.

        Returns:
            Edge features [..., N, N, 9], with the edge from j to i at [i, j].
        """
        check_axes("x", x, "[..., node, sample]", 2)
        check_mask("mask", mask, list(x.shape[:-1]))
        correlation, statistics = _signal_statistics(zero_masked(x, mask))
        nodes = torch.arange(x.size(-2), device=x.device)
        is_other = nodes.unsqueeze(1) != nodes
        counted = is_other if edge_mask is None else is_other & edge_mask
        if mask is not None:
            counted = counted & mask.unsqueeze(-2)
        weights = counted.to(correlation.dtype)
        mean_correlation = (correlation * weights).sum(-1) / weights.sum(-1).clamp_min(1)
        statistics = torch.cat([statistics, mean_correlation.unsqueeze(-1)], -1)

        zeros = torch.zeros_like(correlation)
        distance = zeros if pos is None else zeros + distances(pos.to(zeros))
        pair = torch.stack([correlation, distance, zeros + (~is_other).to(zeros.dtype)], -1)
        source_features = zeros.unsqueeze(-1) + statistics.unsqueeze(-3)
        target_features = zeros.unsqueeze(-1) + statistics.unsqueeze(-2)
        return torch.cat([pair, source_features, target_features], -1).to(x.dtype)


def masked_median(values: Tensor, keep: Tensor) -> Tensor:
    """Return the lower median [..., 1, feature] of the kept nodes of `values` [..., N, feature]."""
    # ONNX has no median operator. Where no node is kept, the result is zero.
    ordered = torch.where(keep.unsqueeze(-1), values, torch.inf).sort(-2)[0]
    count = keep.sum(-1, keepdim=True)
    is_middle = torch.arange(values.size(-2), device=values.device) == (count - 1) // 2
    return zero_masked(ordered, is_middle).sum(-2, keepdim=True)


def _signal_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the correlations [..., N, N] of signals [..., N, sample], and statistics [..., N, 2].

    The statistics are each channel's log amplitude and roughness, minus the channels' median.
    """
    x = at_least_float32(x)
    # Subtracting the first sample makes a flat channel exactly zero, whatever its offset.
    x = x - x[..., :1]
    x = x - x.mean(-1, keepdim=True)
    # Half precision would overflow in the sums of squares.
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        products = x @ x.transpose(-1, -2)
    # `diagonal` exports to ONNX with a branch, and a file with one cannot be made compact.
    nodes = torch.arange(products.size(-1), device=products.device)
    power = torch.where(nodes.unsqueeze(1) == nodes, products, 0.0).sum(-1, keepdim=True)
    is_live = power[..., 0] > 0
    median_power = masked_median(power, is_live)
    floor = 1e-6 * median_power + 1e-30
    power = power + floor
    scale = power.rsqrt()
    correlations = products * scale * scale.transpose(-1, -2)

    amplitude = (power / (median_power + floor)).log().clamp(-6, 6) / 2
    step_norm = torch.linalg.vector_norm(x[..., 1:] - x[..., :-1], dim=-1, keepdim=True)
    roughness = ((step_norm * step_norm + floor) / power).log()
    roughness = roughness - masked_median(roughness, is_live)
    return correlations, torch.cat([amplitude, roughness], -1)
