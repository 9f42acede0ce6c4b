import math

import torch
from torch import Tensor, nn
from torch_geometric.nn import Aggregation, SimpleConv

from stgraph_kd.errors import InputError
from stgraph_kd.nn.pairs import distances, lay_out, to_dense_edges, to_dense_nodes
from stgraph_kd.shapes import (
    at_least_float32,
    check_axes,
    check_mask,
    check_shape,
    is_eager,
    zero_masked,
)

# In radians for each head radius: at first, a wave changes its sign about once across the head.
_SPATIAL_FREQUENCY = 1.5


class PositionPooling(Aggregation):
    r"""Sum the channels of any montage with signed spatial filters that are made from positions.

    .. math:: \mathbf{z}_k = \sum_i w_{ki} \sum_j a_{ij} \mathbf{x}_j, \qquad
        \mathbf{w}_k \propto (\mathbf{C} \mathbf{K} \mathbf{C} + 0.1\, \mathbf{I})^{-1} \mathbf{C}
        \, \mathbf{f}_k + c_k / N, \qquad K_{ij} = e^{-\|\mathbf{p}_i - \mathbf{p}_j\|}

    What is learned is each source's pattern on the scalp, :math:`f_k(\mathbf{p})`, as a sum of
    waves. A pattern is the same for every montage, and the best filter for it is not: it must also
    cancel the background that near electrodes share. So the pattern is divided by a model K of that
    covariance, as in a beamformer. C takes away the mean of the channels, and with it their
    reference. Each filter has unit norm.

    With edges, each channel is first replaced by the weighted sum of those that send to it. That is
    linear, so the filters are passed back along the edges instead of the far longer signals. The
    method `dense` runs the same layer on dense tensors.

    Args:
        out_channels: The number of filters.
        hidden_channels: The number of waves across the head that they are made of.

    Shapes:
        `x` [node, sample], `index` [node], `pos` [node, 3] in head radii, `edge_index` [2, edge],
        `edge_weight` [edge] and `mask` [node] give [graph, `out_channels`, sample]. `index` is each
        node's graph, and must not fall.

    >>> PositionPooling(4)(torch.randn(6, 100), None, torch.randn(6, 3)).shape
    torch.Size([1, 4, 100])
    """

    __call__ = nn.Module.__call__

    def __init__(self, out_channels: int, hidden_channels: int = 32) -> None:
        super().__init__()
        #: Each electrode's own variance, beside that of the background which it shares.
        self.sensor_noise = 0.1
        self.waves = nn.Linear(3, hidden_channels)
        self.mix = nn.Linear(hidden_channels, out_channels, bias=False)
        self.common = nn.Parameter(torch.empty(out_channels))
        self.backwards = SimpleConv(flow="target_to_source")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        nn.init.normal_(self.waves.weight, std=_SPATIAL_FREQUENCY)
        nn.init.uniform_(self.waves.bias, -math.pi, math.pi)
        self.mix.reset_parameters()
        # Not quite zero, so that a single channel passes.
        nn.init.constant_(self.common, 0.01)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None,
        pos: Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        check_axes("x", x, "[node, sample]", 2, 2)
        filters = self.filters(pos, index, edge_index, edge_weight, mask)
        return self.pool(zero_masked(x, mask), filters, index)

    def filters(
        self,
        pos: Tensor,
        index: Tensor | None = None,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Return [node, `out_channels`], the weight that each channel ends up with in each sum."""
        check_shape("pos", pos, [pos.size(0), 3])
        check_mask("mask", mask, [pos.size(0)])
        layout = lay_out(pos, index)
        kept = zero_masked(torch.ones_like(pos[:, :1]), mask)
        channels = to_dense_nodes(torch.cat([pos, kept], 1), layout)
        if is_eager() and bool((channels == channels[:1]).all()):
            channels = channels[:1]  # One montage serves the whole batch.
        filters = self._filters(channels[..., :3], channels[..., 3:]).expand(layout.graphs, -1, -1)
        if edge_index is not None and not self._is_explained():
            # For a head's few hundred channels, one product is far faster than the messages.
            filters = to_dense_edges(edge_index, edge_weight, layout).to(filters).mT @ filters
        filters = filters.flatten(0, 1).index_select(0, layout.places)
        if edge_index is not None and self._is_explained():
            filters = self.backwards(filters, edge_index, edge_weight)
        return filters

    def pool(self, x: Tensor, filters: Tensor, index: Tensor | None = None) -> Tensor:
        """Sum the signals `x` [node, sample] of each graph with the result of `filters`."""
        if filters.size(0) != x.size(0):
            raise InputError(f"There are {x.size(0)} signals and {filters.size(0)} positions")
        layout = lay_out(x, index)
        return to_dense_nodes(filters, layout).transpose(1, 2) @ to_dense_nodes(x, layout)

    def dense(
        self, x: Tensor, pos: Tensor, adj: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Return [..., `out_channels`, sample] for `x` [..., N, sample] and `pos` [..., N, 3].

        Args:
            adj: [..., N, N], the weight at [i, j] of the edge from j to i.
            mask: [..., N], false for a channel that is dead or padding.
        """
        check_mask("mask", mask, list(x.shape[:-1]))
        kept = zero_masked(torch.ones_like(pos[..., :1]), mask)
        filters = self._filters(pos, kept).transpose(-1, -2)
        return (filters if adj is None else filters @ adj) @ zero_masked(x, mask)

    def _filters(self, pos: Tensor, kept: Tensor) -> Tensor:
        """Return [..., N, filter]. `kept` [..., N, 1] is 1 for a channel and 0 for padding."""
        pos = at_least_float32(pos)
        kept = kept.to(pos)
        shares = kept / kept.sum(-2, keepdim=True).clamp_min(1)
        identity = torch.eye(pos.size(-2), dtype=pos.dtype, device=pos.device)
        centring = identity * kept - kept * shares.transpose(-1, -2)
        covariance = centring @ (-distances(pos)).exp() @ centring + self.sensor_noise * identity
        patterns = self.mix(self.waves(pos).sin())
        values = (_inverse(covariance) @ centring).to(patterns) @ patterns
        values = at_least_float32(values) + self.common * shares
        return (values * ((values * values).sum(-2, keepdim=True) + 1e-6).rsqrt()).to(patterns)

    def _is_explained(self) -> bool:
        """Whether PyG's `Explainer` has put its mask on the messages."""
        if torch.jit.is_scripting():
            return False
        return bool(self.backwards.explain)

    def __repr__(self) -> str:
        return f"PositionPooling({self.mix.out_features}, {self.mix.in_features})"


def _inverse(matrix: Tensor) -> Tensor:
    """Invert a positive definite matrix by Newton's iteration, since ONNX has no inverse."""
    identity = torch.eye(matrix.size(-1), dtype=matrix.dtype, device=matrix.device)
    inverse = identity / matrix.abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    # Each step doubles the range of eigenvalues that is reached. These suffice for 256 channels.
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        for _ in range(13):
            inverse = inverse @ (2 * identity - matrix @ inverse)
    return inverse
