import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.utils import scatter

from stgraph_kd.nn.adjacency import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.nn.cheb_conv import ChebConv, DenseChebConv
from stgraph_kd.nn.temporal_conv import DenseTemporalConv
from stgraph_kd.shapes import check_axes, check_edge_index


class _Block(nn.Module):
    def reset_parameters(self) -> None:
        for layer in self.children():
            layer.reset_parameters()  # type: ignore[operator]


class SpatioTemporalBlock(_Block):
    r"""Adaptive adjacency and a Chebyshev convolution within epochs, then a convolution across.

    .. math:: \mathbf{H}_t = \mathrm{SiLU}(\mathrm{Cheb}(\mathbf{X}_t, \mathbf{A}(\mathbf{X}_t))),
        \qquad \mathbf{X}'_t = \mathbf{H}_t + \mathrm{SiLU}(\mathbf{W}\,[\mathbf{H}_{t-1} \,\|\,
        \mathbf{H}_t \,\|\, \mathbf{H}_{t+1}] + \mathbf{b})

    It follows the block of GraphSleepNet (Jia et al., IJCAI 2020), without its attention.

    Args:
        in_channels: Features of a node in the input.
        out_channels: Features of a node in the output.
        K: The number of Chebyshev polynomials.

    Shapes:
        `x` [node, in], `edge_index` [2, edge], `temporal_edge_index` [2, link] and `mask` [node]
        give [node, out]. Each link leads from a node to the same channel in the next epoch, and
        the block looks along it both ways. Masked nodes are zero, and say nothing to the others.
    """

    def __init__(self, in_channels: int, out_channels: int, K: int = 2) -> None:
        super().__init__()
        self.adjacency = AdaptiveAdjacency(in_channels)
        self.spatial = ChebConv(in_channels, out_channels, K)
        self.temporal = nn.Linear(3 * out_channels, out_channels)

    def forward(
        self, x: Tensor, edge_index: Tensor, temporal_edge_index: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        check_edge_index("temporal_edge_index", temporal_edge_index)
        h = silu(self.spatial(x, edge_index, self.adjacency(x, edge_index, mask)))
        if mask is not None:
            h = h * mask.unsqueeze(-1)
        earlier = temporal_edge_index[0]
        later = temporal_edge_index[1]
        before = scatter(h.index_select(0, earlier), later, dim_size=h.size(0))
        after = scatter(h.index_select(0, later), earlier, dim_size=h.size(0))
        out = h + silu(self.temporal(torch.cat([before, h, after], -1)))
        return out if mask is None else out * mask.unsqueeze(-1)


class DenseSpatioTemporalBlock(_Block):
    r"""`SpatioTemporalBlock` (after Jia et al., IJCAI 2020) on dense tensors.

    .. math:: \mathbf{H} = \mathrm{SiLU}(\mathrm{Cheb}(\mathbf{X}, \mathbf{A}(\mathbf{X}))),
        \qquad \mathbf{X}' = \mathbf{H} + \mathrm{SiLU}(\mathrm{Conv}_t(\mathbf{H}))

    Args:
        in_channels: Features of a node in the input.
        out_channels: Features of a node in the output.
        K: The number of Chebyshev polynomials.

    Shapes:
        `x` [sequence, epoch, N, in], `mask` [sequence, epoch, N] and `edge_mask` [..., N, N]
        give [sequence, epoch, N, out].
    """

    def __init__(self, in_channels: int, out_channels: int, K: int = 2) -> None:
        super().__init__()
        self.adjacency = DenseAdaptiveAdjacency(in_channels)
        self.spatial = DenseChebConv(in_channels, out_channels, K)
        self.temporal = DenseTemporalConv(out_channels, out_channels)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        check_axes("x", x, "[sequence, epoch, node, feature]", 4, 4)
        h = silu(self.spatial(x, self.adjacency(x, mask, edge_mask), mask))
        out = h + silu(self.temporal(h))
        return out if mask is None else out * mask.unsqueeze(-1)
