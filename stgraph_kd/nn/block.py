from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.utils import scatter

from stgraph_kd.nn.adjacency import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.nn.cheb_conv import ChebConv, DenseChebConv
from stgraph_kd.nn.temporal_conv import DenseTemporalConv
from stgraph_kd.shapes import check_axes, check_edge_index, zero_masked


class _Block(nn.Module):
    """The dense path of both blocks."""

    if TYPE_CHECKING:  # TorchScript would take these for attributes of its own.
        adjacency: AdaptiveAdjacency | DenseAdaptiveAdjacency
        spatial: ChebConv | DenseChebConv
        temporal: DenseTemporalConv

    def reset_parameters(self) -> None:
        """Draw new weights."""
        self.adjacency.reset_parameters()
        self.spatial.reset_parameters()
        self.temporal.reset_parameters()

    def dense(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Run the block on `x` [sequence, epoch, N, in], as `DenseSpatioTemporalBlock` does."""
        check_axes("x", x, "[sequence, epoch, node, feature]", 4, 4)
        adj = self.adjacency.dense(x, mask, edge_mask, edge_attr)
        h = silu(self.spatial.dense(x, adj, mask))
        return zero_masked(h + silu(self.temporal(h)), mask)

    def __repr__(self) -> str:
        spatial = self.spatial
        return (
            f"{type(self).__name__}({spatial.in_channels}, {spatial.out_channels}, K={spatial.K})"
        )


class SpatioTemporalBlock(_Block):
    r"""Convolve over a learned adjacency within each epoch, and then across the epochs.

    .. math:: \mathbf{H}_t = \mathrm{SiLU}(\mathrm{Cheb}(\mathbf{X}_t, \mathbf{A}(\mathbf{X}_t))),
        \qquad \mathbf{X}'_t = \mathbf{H}_t + \mathrm{SiLU}(\mathbf{W}\,[\mathbf{H}_{t-1} \,\|\,
        \mathbf{H}_t \,\|\, \mathbf{H}_{t+1}] + \mathbf{b})

    It follows the block of GraphSleepNet (Jia et al., IJCAI 2020), without its attention. The
    method `dense` runs the same block on dense tensors.

    Args:
        in_channels: Features of a node in the input. With -1 it is taken from the first input.
        out_channels: Features of a node in the output.
        K: The number of Chebyshev polynomials.
        edge_dim: The number of features of an edge, or -1. By default edges have none.

    Shapes:
        `x` [node, in], `edge_index` [2, edge], `temporal_edge_index` [2, link], `mask` [node] and
        `edge_attr` [edge, `edge_dim`] give [node, out]. Each link leads from a node to the same
        channel in the next epoch, and the block looks along it both ways. Masked nodes are zero,
        and say nothing to the others.
    """

    def __init__(
        self, in_channels: int, out_channels: int, K: int = 2, edge_dim: int | None = None
    ) -> None:
        super().__init__()
        self.adjacency = AdaptiveAdjacency(in_channels, edge_dim)
        self.spatial = ChebConv(in_channels, out_channels, K)
        self.temporal = DenseTemporalConv(out_channels, out_channels)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        temporal_edge_index: Tensor,
        mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        check_edge_index("temporal_edge_index", temporal_edge_index)
        edge_weight = self.adjacency(x, edge_index, mask, edge_attr)
        h = silu(self.spatial(x, edge_index, edge_weight, mask))
        earlier = temporal_edge_index[0]
        later = temporal_edge_index[1]
        before = scatter(h.index_select(0, earlier), later, dim_size=h.size(0))
        after = scatter(h.index_select(0, later), earlier, dim_size=h.size(0))
        return zero_masked(h + silu(self.temporal.mix([before, h, after])), mask)


class DenseSpatioTemporalBlock(_Block):
    """Run `SpatioTemporalBlock`, with the same arguments, on dense tensors.

    Shapes:
        `x` [sequence, epoch, N, in], `mask` [sequence, epoch, N], `edge_mask` [..., N, N] and
        `edge_attr` [sequence, epoch, N, N, `edge_dim`] give [sequence, epoch, N, out].
    """

    def __init__(
        self, in_channels: int, out_channels: int, K: int = 2, edge_dim: int | None = None
    ) -> None:
        super().__init__()
        self.adjacency = DenseAdaptiveAdjacency(in_channels, edge_dim)
        self.spatial = DenseChebConv(in_channels, out_channels, K)
        self.temporal = DenseTemporalConv(out_channels, out_channels)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        return self.dense(x, mask, edge_mask, edge_attr)
