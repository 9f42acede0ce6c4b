"""Spatial filters that are computed from electrode positions, and so fit any montage."""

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

# In radians per head radius. At the start, a wave changes its sign about once across the head.
_SPATIAL_FREQUENCY = 1.5


class PositionPooling(Aggregation):
    r"""Sum the channels of any montage with signed spatial filters that are made from positions.

    .. math:: \mathbf{z}_k = \sum_i w_{ki} \sum_j a_{ij} \mathbf{x}_j, \qquad \mathbf{w}_k \propto
        (\mathbf{C} \mathbf{K} \mathbf{C} + 0.1\, \mathbf{I})^{-1} \mathbf{C} \, \mathbf{f}_k + c_k
        / N, \qquad K_{ij} = e^{-\|\mathbf{p}_i - \mathbf{p}_j\|}

    The layer learns each source's pattern on the scalp, :math:`f_k(\mathbf{p})`, as a sum of sine
    waves of the position. A pattern is the same for every montage, but the best filter for it is
    not, because a filter must also cancel the background that nearby electrodes share. So the
    pattern is multiplied by the inverse of a model K of that covariance, as in a beamformer. C
    subtracts the mean of the channels, and with it their reference, and :math:`c_k` is a learned
    weight of that mean. Each filter has unit norm.

    With edges, each channel is first replaced by the weighted sum of the channels that have an edge
    to it. That step is linear, so it is applied to the filters instead of the far longer signals.
    The method `dense` runs the same layer on dense tensors.

    Args:
        out_channels: The number of filters, and so of sources.
        hidden_channels: The number of sine waves that the patterns are made of.

    Shapes:
        `x` [node, sample], `index` [node] and `pos` [node, 3] give [graph, `out_channels`, sample].

    Example:
        >>> PositionPooling(4)(torch.randn(6, 100), None, torch.randn(6, 3)).shape
        torch.Size([1, 4, 100])
    """

    __call__ = nn.Module.__call__

    def __init__(self, out_channels: int, hidden_channels: int = 32) -> None:
        super().__init__()
        #: The variance of each electrode's own noise, relative to that of the shared background.
        self.sensor_noise = 0.1
        self.waves = nn.Linear(3, hidden_channels)
        self.mix = nn.Linear(hidden_channels, out_channels, bias=False)
        self.common = nn.Parameter(torch.empty(out_channels))
        self.backwards = SimpleConv(flow="target_to_source")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        nn.init.normal_(self.waves.weight, std=_SPATIAL_FREQUENCY)
        nn.init.uniform_(self.waves.bias, -math.pi, math.pi)
        self.mix.reset_parameters()
        # Centring zeroes a montage of one channel, which then passes through this weight alone.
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
        """Filter the channels of each graph into sources.

        Args:
            x: Signals [node, sample].
            index: [node], each node's graph, in ascending order. None means one graph.
            pos: Electrode positions [node, 3], in head radii.
            edge_index: The edges [2, edge] along which the channels are mixed first.
            edge_weight: Edge weights [edge]. By default all are 1.
            mask: [node], false for a channel that is dead or padding.

        Returns:
            Sources [graph, `out_channels`, sample].
        """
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
        """Compute the spatial filters, with the mixing along the edges included.

        Args:
            pos: Electrode positions [node, 3], in head radii.
            index: [node], each node's graph, in ascending order. By default there is one graph.
            edge_index: The edges [2, edge] along which the channels are mixed first.
            edge_weight: Edge weights [edge]. By default all are 1.
            mask: [node], false for a channel that is dead or padding.

        Returns:
            The weight [node, `out_channels`] of each channel in each source.
        """
        check_shape("pos", pos, [pos.size(0), 3])
        check_mask("mask", mask, [pos.size(0)])
        layout = lay_out(pos, index)
        kept = zero_masked(torch.ones_like(pos[:, :1]), mask)
        channels = to_dense_nodes(torch.cat([pos, kept], 1), layout)
        if is_eager() and bool((channels == channels[:1]).all()):
            channels = channels[:1]  # One montage serves the whole batch.
        filters = self._dense_filters(channels[..., :3], channels[..., 3:])
        filters = filters.expand(layout.graphs, -1, -1)
        if edge_index is not None and not self._is_being_explained():
            # For up to a few hundred channels, one product is far faster than message passing.
            filters = to_dense_edges(edge_index, edge_weight, layout).to(filters).mT @ filters
        filters = filters.flatten(0, 1).index_select(0, layout.places)
        if edge_index is not None and self._is_being_explained():
            filters = self.backwards(filters, edge_index, edge_weight)
        return filters

    def pool(self, x: Tensor, filters: Tensor, index: Tensor | None = None) -> Tensor:
        """Apply spatial filters to the signals of each graph.

        Args:
            x: Signals [node, sample].
            filters: [node, `out_channels`], as the method `filters` returns them.
            index: [node], each node's graph, in ascending order. By default there is one graph.

        Returns:
            Sources [graph, `out_channels`, sample].
        """
        if filters.size(0) != x.size(0):
            raise InputError(f"There are {x.size(0)} signals and {filters.size(0)} positions")
        layout = lay_out(x, index)
        return to_dense_nodes(filters, layout).transpose(1, 2) @ to_dense_nodes(x, layout)

    def dense(
        self, x: Tensor, pos: Tensor, adj: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Filter dense signals into sources.

        Args:
            x: Signals [..., N, sample].
            pos: Electrode positions [..., N, 3], in head radii.
            adj: Edge weights [..., N, N], with the edge from j to i at [i, j]. By default the
                channels are not mixed first.
            mask: [..., N], false for a channel that is dead or padding.

        Returns:
            Sources [..., `out_channels`, sample].
        """
        check_mask("mask", mask, list(x.shape[:-1]))
        kept = zero_masked(torch.ones_like(pos[..., :1]), mask)
        filters = self._dense_filters(pos, kept).transpose(-1, -2)
        return (filters if adj is None else filters @ adj) @ zero_masked(x, mask)

    def _dense_filters(self, pos: Tensor, kept: Tensor) -> Tensor:
        """Return unit-norm spatial filters [..., N, filter] for electrodes at `pos` [..., N, 3].

        `kept` [..., N, 1] is 1 for a live channel, and 0 for one that is dead or padding.
        """
        pos = at_least_float32(pos)
        kept = kept.to(pos)
        mean_weights = kept / kept.sum(-2, keepdim=True).clamp_min(1)
        identity = torch.eye(pos.size(-2), dtype=pos.dtype, device=pos.device)
        centring = identity * kept - kept * mean_weights.transpose(-1, -2)
        covariance = centring @ (-distances(pos)).exp() @ centring + self.sensor_noise * identity
        patterns = self.mix(self.waves(pos).sin())
        filters = (_newton_inverse(covariance) @ centring).to(patterns) @ patterns
        filters = at_least_float32(filters) + self.common * mean_weights
        squared_norms = (filters * filters).sum(-2, keepdim=True)
        return (filters * (squared_norms + 1e-6).rsqrt()).to(patterns)

    def _is_being_explained(self) -> bool:
        """Return whether PyG's `Explainer` has set an edge mask, which needs message passing."""
        if torch.jit.is_scripting():
            return False
        return bool(self.backwards.explain)

    def __repr__(self) -> str:
        return f"PositionPooling({self.mix.out_features}, {self.mix.in_features})"


def _newton_inverse(matrix: Tensor) -> Tensor:
    """Invert a positive definite matrix by Newton's iteration, since ONNX has no inverse."""
    identity = torch.eye(matrix.size(-1), dtype=matrix.dtype, device=matrix.device)
    inverse = identity / matrix.abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    # Each step doubles the condition number that converges. 13 steps suffice for 256 channels.
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        for _ in range(13):
            inverse = inverse @ (2 * identity - matrix @ inverse)
    return inverse
