"""A block that convolves over the channels of each epoch, and then over the epochs."""

from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.utils import scatter

from stgraph_kd.nn.adjacency import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.nn.cheb_conv import ChebConv, DenseChebConv
from stgraph_kd.nn.temporal_conv import DenseTemporalConv
from stgraph_kd.shapes import check_axes, check_edge_index, zero_masked


class _Block(nn.Module):
    """The dense path that both spatio-temporal blocks share."""

    if TYPE_CHECKING:  # TorchScript would take these for attributes of its own.
        adjacency: AdaptiveAdjacency | DenseAdaptiveAdjacency
        spatial: ChebConv | DenseChebConv
        temporal: DenseTemporalConv

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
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
        """Convolve dense sequences over their channels, and then over their epochs.

        Args:
            x: Node features [sequence, epoch, N, `in_channels`].
            mask: [sequence, epoch, N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], true at [i, j] for an edge from j to i. By default all exist.
            edge_attr: Edge features [sequence, epoch, N, N, `edge_dim`], if the block has an
                `edge_dim`.

        Returns:
            Node features [sequence, epoch, N, `out_channels`], which are zero for masked nodes.
        """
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

    This is the block of `"GraphSleepNet: Adaptive Spatial-Temporal Graph Convolutional Networks for
    Sleep Stage Classification" <https://doi.org/10.24963/ijcai.2020/184>`_ (Jia et al., IJCAI
    2020), without its attention. The method `dense` runs the same block on dense tensors, as
    `DenseSpatioTemporalBlock` does.

    Args:
        in_channels: The number of input features of a node, or -1 to take it from the first input.
        out_channels: The number of output features of a node.
        K: The number of Chebyshev polynomials.
        edge_dim: The number of features of an edge, or -1 to take it from the first input. By
            default edges have no features.

    Shapes:
        `x` [node, in], `edge_index` [2, edge] and `temporal_edge_index` [2, link] give [node, out].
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
        """Convolve over the edges within each epoch, and then along the links between epochs.

        Args:
            x: Node features [node, `in_channels`]. A node is one channel in one epoch.
            edge_index: The edges [2, edge] between the channels of each epoch.
            temporal_edge_index: Links [2, link] from each node to the same channel in the next
                epoch. The block reads along them in both directions.
            mask: [node], false for a channel that is dead or padding.
            edge_attr: Edge features [edge, `edge_dim`], if the block has an `edge_dim`.

        Returns:
            Node features [node, `out_channels`]. Masked nodes are zero, and affect no other node.
        """
        check_edge_index("temporal_edge_index", temporal_edge_index)
        edge_weight = self.adjacency(x, edge_index, mask, edge_attr)
        h = silu(self.spatial(x, edge_index, edge_weight, mask))
        earlier = temporal_edge_index[0]
        later = temporal_edge_index[1]
        before = scatter(h.index_select(0, earlier), later, dim_size=h.size(0))
        after = scatter(h.index_select(0, later), earlier, dim_size=h.size(0))
        return zero_masked(h + silu(self.temporal.mix([before, h, after])), mask)


class DenseSpatioTemporalBlock(_Block):
    """Run `SpatioTemporalBlock` on dense tensors.

    Args:
        in_channels: The number of input features of a node, or -1 to take it from the first input.
        out_channels: The number of output features of a node.
        K: The number of Chebyshev polynomials.
        edge_dim: The number of features of an edge, or -1 to take it from the first input. By
            default edges have no features.

    Shapes:
        `x` [sequence, epoch, N, in] gives [sequence, epoch, N, out].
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
        """Convolve dense sequences over their channels, and then over their epochs.

        Args:
            x: Node features [sequence, epoch, N, `in_channels`].
            mask: [sequence, epoch, N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], true at [i, j] for an edge from j to i. By default all exist.
            edge_attr: Edge features [sequence, epoch, N, N, `edge_dim`], if the block has an
                `edge_dim`.

        Returns:
            Node features [sequence, epoch, N, `out_channels`], which are zero for masked nodes.
        """
        return self.dense(x, mask, edge_mask, edge_attr)
