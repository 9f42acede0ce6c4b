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
    """Measure from the signals how an edge's two channels relate, and how sound each of them is.

    The result is an `edge_attr` for `AdaptiveAdjacency` or any PyG layer. As part of a model it
    follows the augmentation and is exported. It has no parameters, and does not depend on the
    signals' unit or offset. An edge from channel j to channel i gets these `edge_dim` features:

    ====== =======================================================================================
    0      The correlation of the two signals.
    1      The distance between their positions, or zero without positions.
    2      1 for a self-edge, and otherwise 0.
    3, 6   The log amplitude of j, and of i, minus that of the graph's median channel.
    4, 7   Their roughness against the median: the log share of the variance between two samples.
    5, 8   Their mean correlation with the other channels that send to them.
    ====== =======================================================================================

    Shapes:
        `x` [node, sample], `edge_index` [2, edge], `pos` [node, 3], `batch` [node] and `mask`
        [node] give [edge, 9]. An export for any number of graphs needs that number as
        `batch_size`. The method `dense` runs the same layer on dense tensors.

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
        check_axes("x", x, "[node, sample]", 2, 2)
        check_edge_index("edge_index", edge_index)
        check_mask("mask", mask, [x.size(0)])
        layout = lay_out(x, batch, batch_size)
        correlations, statistics = _measure(to_dense_nodes(zero_masked(x, mask), layout))
        correlation = correlations.flatten().index_select(0, pair_places(edge_index, layout))
        statistics = statistics.flatten(0, 1).index_select(0, layout.places)

        source = edge_index[0]
        target = edge_index[1]
        is_other = source != target
        counted = is_other if mask is None else is_other & mask[source]
        total = scatter(correlation * counted, target, dim_size=x.size(0))
        count = scatter(counted.to(total.dtype), target, dim_size=x.size(0))
        if pos is None:
            pos = x.new_zeros([x.size(0), 3])
        check_shape("pos", pos, [x.size(0), 3])
        agreement = total / count.clamp_min(1)
        # Features come first from here on, since the CPU is slow along so short a last axis.
        nodes = torch.cat([statistics, agreement.unsqueeze(1), pos.to(total)], 1).t().contiguous()
        senders = nodes.gather(1, source.expand(6, -1))
        receivers = nodes.gather(1, target.expand(6, -1))
        apart = senders[3:] - receivers[3:]
        distance = (apart * apart).sum(0).sqrt()
        pair = torch.stack([correlation, distance, (~is_other).to(total.dtype)])
        return torch.cat([pair, senders[:3], receivers[:3]]).t().contiguous().to(x.dtype)

    def dense(
        self,
        x: Tensor,
        pos: Tensor | None = None,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
    ) -> Tensor:
        """Return [..., N, N, 9] for `x` [..., N, sample] and `pos` [..., N, 3].

        Args:
            mask: [..., N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], true at [i, j] for an edge from j to i. By default all exist.
        """
        check_axes("x", x, "[..., node, sample]", 2)
        check_mask("mask", mask, list(x.shape[:-1]))
        correlation, statistics = _measure(zero_masked(x, mask))
        nodes = torch.arange(x.size(-2), device=x.device)
        is_other = nodes.unsqueeze(1) != nodes
        counted = is_other if edge_mask is None else is_other & edge_mask
        if mask is not None:
            counted = counted & mask.unsqueeze(-2)
        weights = counted.to(correlation.dtype)
        agreement = (correlation * weights).sum(-1) / weights.sum(-1).clamp_min(1)
        statistics = torch.cat([statistics, agreement.unsqueeze(-1)], -1)

        zeros = torch.zeros_like(correlation)
        distance = zeros if pos is None else zeros + distances(pos.to(zeros))
        pair = torch.stack([correlation, distance, zeros + (~is_other).to(zeros.dtype)], -1)
        of_source = zeros.unsqueeze(-1) + statistics.unsqueeze(-3)
        of_target = zeros.unsqueeze(-1) + statistics.unsqueeze(-2)
        return torch.cat([pair, of_source, of_target], -1).to(x.dtype)


def masked_median(values: Tensor, keep: Tensor) -> Tensor:
    """Return the lower median [..., 1, feature] of the kept nodes of `values` [..., N, feature]."""
    # ONNX has no median. Where no node is kept, this is zero.
    ordered = torch.where(keep.unsqueeze(-1), values, torch.inf).sort(-2)[0]
    count = keep.sum(-1, keepdim=True)
    is_middle = torch.arange(values.size(-2), device=values.device) == (count - 1) // 2
    return zero_masked(ordered, is_middle).sum(-2, keepdim=True)


def _measure(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the correlations [..., N, N], and the amplitude and roughness [..., N, 2]."""
    x = at_least_float32(x)
    # Without its first sample, a flat channel is exactly zero whatever its offset.
    x = x - x[..., :1]
    x = x - x.mean(-1, keepdim=True)
    # Half precision would overflow in the sums of squares.
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        products = x @ x.transpose(-1, -2)
    # `diagonal` exports to ONNX with a branch, and a file with one cannot be made compact.
    nodes = torch.arange(products.size(-1), device=products.device)
    power = torch.where(nodes.unsqueeze(1) == nodes, products, 0.0).sum(-1, keepdim=True)
    is_live = power[..., 0] > 0
    typical = masked_median(power, is_live)
    floor = 1e-6 * typical + 1e-30
    power = power + floor
    scale = power.rsqrt()
    correlations = products * scale * scale.transpose(-1, -2)

    amplitude = (power / (typical + floor)).log().clamp(-6, 6) / 2
    steps = torch.linalg.vector_norm(x[..., 1:] - x[..., :-1], dim=-1, keepdim=True)
    roughness = ((steps * steps + floor) / power).log()
    roughness = roughness - masked_median(roughness, is_live)
    return correlations, torch.cat([amplitude, roughness], -1)
