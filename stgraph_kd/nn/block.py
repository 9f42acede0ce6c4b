import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import ChebConv
from torch_geometric.utils import scatter

from stgraph_kd.nn.adjacency import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.nn.cheb_conv import DenseChebConv
from stgraph_kd.nn.temporal_conv import DenseTemporalConv


class _Block(nn.Module):
    def reset_parameters(self) -> None:
        for layer in self.children():
            layer.reset_parameters()  # type: ignore[operator]


class SpatioTemporalBlock(_Block):
    """Adaptive adjacency and a Chebyshev convolution within epochs, then a convolution across.

    Each of `temporal_edge_index` leads from a node to the same channel in the next epoch. The
    block looks along it both ways, with separate weights.

    Shapes: `x` [nodes, in] gives [nodes, out].
    """

    def __init__(self, in_channels: int, out_channels: int, K: int = 2) -> None:
        super().__init__()
        self.adjacency = AdaptiveAdjacency(in_channels)
        self.spatial = ChebConv(in_channels, out_channels, K)
        self.temporal = nn.Linear(3 * out_channels, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor, temporal_edge_index: Tensor) -> Tensor:
        # ChebConv has NaN gradients at a node whose weights have all underflowed to zero.
        weight = self.adjacency(x, edge_index).clamp_min(1e-12)
        h = silu(self.spatial(x, edge_index, weight, lambda_max=2.0))
        earlier, later = temporal_edge_index
        before = scatter(h[earlier], later, dim_size=h.size(0))
        after = scatter(h[later], earlier, dim_size=h.size(0))
        return h + silu(self.temporal(torch.cat([before, h, after], -1)))


class DenseSpatioTemporalBlock(_Block):
    """`SpatioTemporalBlock` on dense tensors.

    Shapes: `x` [sequence, epoch, N, in], `mask` [sequence, epoch, N] and `edge_mask`
    [..., N, N] give [sequence, epoch, N, out].
    """

    def __init__(self, in_channels: int, out_channels: int, K: int = 2) -> None:
        super().__init__()
        self.adjacency = DenseAdaptiveAdjacency(in_channels)
        self.spatial = DenseChebConv(in_channels, out_channels, K)
        self.temporal = DenseTemporalConv(out_channels, out_channels)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        h = silu(self.spatial(x, self.adjacency(x, mask, edge_mask), mask))
        out = h + silu(self.temporal(h))
        return out if mask is None else out * mask.unsqueeze(-1)
