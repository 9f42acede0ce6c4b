"""Chebyshev graph convolutions whose edge weights can be learned."""

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.utils import scatter

from stgraph_kd.errors import InputError
from stgraph_kd.shapes import (
    at_least_float32,
    check_axes,
    check_edge_index,
    check_features,
    check_fits,
    check_mask,
    check_shape,
    zero_masked,
)


class _Chebyshev(nn.Module):
    """The parameters and the dense path that both Chebyshev convolutions share."""

    def __init__(self, in_channels: int, out_channels: int, K: int, bias: bool = True) -> None:
        super().__init__()
        if K < 1:
            raise InputError(f"K must be at least 1, not {K}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.K = K
        self.lins = nn.ModuleList(
            Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
            for _ in range(K)
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        for lin in self.lins:
            lin.reset_parameters()  # type: ignore[operator]
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def dense(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> Tensor:
        """Convolve node features over a dense adjacency matrix.

        Args:
            x: Node features [..., N, `in_channels`].
            adj: Edge weights [..., N, N], with the edge from j to i at [i, j].
            mask: [..., N], false for a channel that is dead or padding.

        Returns:
            Node features [..., N, `out_channels`], which are zero for masked nodes.
        """
        self._check_nodes(x, "[..., node, feature]", 99)
        check_fits("adj", adj, list(x.shape[:-1]) + [x.size(-2)], exact_axes=2)  # noqa: RUF005
        check_mask("mask", mask, list(x.shape[:-1]))
        nodes = torch.arange(x.size(-2), device=x.device)
        keep = nodes.unsqueeze(1) != nodes
        if mask is not None:
            keep = keep & mask.unsqueeze(-1) & mask.unsqueeze(-2)
        adj = torch.where(keep, at_least_float32(adj), 0.0)
        scale = _inverse_sqrt_degree(adj.sum(-2))
        laplacian = (-scale.unsqueeze(-1) * adj * scale.unsqueeze(-2)).to(x.dtype)

        polynomials = [zero_masked(x, mask)]
        for order in range(1, self.K):
            propagated = laplacian @ polynomials[-1]
            polynomials.append(propagated if order == 1 else 2 * propagated - polynomials[-2])
        return zero_masked(self._apply_weights(polynomials), mask)

    def _apply_weights(self, polynomials: list[Tensor]) -> Tensor:
        """Return the sum of each polynomial times its weights, plus the bias, in one product."""
        weights: list[Tensor] = [lin.weight for lin in self.lins]  # type: ignore[misc]
        return nn.functional.linear(torch.cat(polynomials, -1), torch.cat(weights, 1), self.bias)

    def _check_nodes(self, x: Tensor, axes: str, max_axes: int) -> None:
        """Check the shape of `x`. A lazy layer first takes its number of features from it."""
        check_axes("x", x, axes, 2, max_axes)
        if self.in_channels < 0:
            self._materialize(x)
        check_features(x, self.in_channels, axes, 2, max_axes)

    @torch.jit.unused
    def _materialize(self, x: Tensor) -> None:
        """Give the lazy weights their size, from the features of `x`."""
        for lin in self.lins:
            if is_lazy(lin.weight):  # type: ignore[arg-type]
                lin(x)  # PyG's Linear takes its size from its first input.
        self.in_channels = self.lins[0].in_channels  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, K={self.K})"


def _inverse_sqrt_degree(degree: Tensor) -> Tensor:
    """Return 1 / sqrt(degree), or zero with a finite gradient where the degree is zero."""
    return degree.clamp_min(1e-12).rsqrt() * (degree > 0)


class ChebConv(_Chebyshev, MessagePassing):
    r"""Convolve over edge weights that are learned, as PyG's `ChebConv` does with `lambda_max=2`.

    .. math:: \mathbf{X}' = \sum_{k<K} T_k(\hat{\mathbf{L}})\,\mathbf{X}\,\Theta_k, \qquad
        \hat{\mathbf{L}} = -\mathbf{D}^{-1/2}\mathbf{A}\mathbf{D}^{-1/2}

    The operator is from `"Convolutional Neural Networks on Graphs with Fast Localized Spectral
    Filtering" <https://arxiv.org/abs/1606.09375>`_ (Defferrard et al., NIPS 2016). As in PyG's
    layer, whose `state_dict` it loads, self-edges are dropped and a node's degree sums the edges
    that leave it. Unlike in PyG's layer, the gradients stay finite for a node whose weights are all
    zero, as a dead channel's are. The method `dense` runs the same layer on dense tensors, as
    `DenseChebConv` does.

    Args:
        in_channels: The number of input features of a node, or -1 to take it from the first input.
        out_channels: The number of output features of a node.
        K: The number of Chebyshev polynomials. A node's output depends on the nodes that are up to
            K - 1 edges away.
        bias: Whether to add a learned bias.

    Shapes:
        `x` [node, in], `edge_index` [2, edge] and `edge_weight` [edge] give [node, out].
    """

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Convolve node features over an edge list.

        Args:
            x: Node features [node, `in_channels`].
            edge_index: The edges [2, edge], from source to target.
            edge_weight: Edge weights [edge]. By default all are 1.
            mask: [node], false for a channel that is dead or padding.

        Returns:
            Node features [node, `out_channels`], which are zero for masked nodes.
        """
        self._check_nodes(x, "[node, feature]", 2)
        check_edge_index("edge_index", edge_index)
        check_mask("mask", mask, [x.size(0)])
        source = edge_index[0]
        target = edge_index[1]
        keep = source != target
        if mask is not None:
            keep = keep & mask[source] & mask[target]
        if edge_weight is None:
            edge_weight = torch.ones_like(keep, dtype=x.dtype)
        check_shape("edge_weight", edge_weight, [edge_index.size(1)])
        weight = torch.where(keep, at_least_float32(edge_weight), 0.0)
        degree = scatter(weight, source, dim_size=x.size(0))
        scale = _inverse_sqrt_degree(degree)
        laplacian = -scale.index_select(0, target) * weight * scale.index_select(0, source)
        laplacian = laplacian.to(x.dtype)

        polynomials = [zero_masked(x, mask)]
        for order in range(1, self.K):
            # Zero times NaN is NaN, so a zero weight alone would not stop a dead channel's NaN.
            sent = zero_masked(polynomials[-1], degree > 0)
            # propagate_type: (x: Tensor, norm: Tensor)
            propagated = self.propagate(edge_index, x=sent, norm=laplacian)  # type: ignore[operator]
            polynomials.append(propagated if order == 1 else 2 * propagated - polynomials[-2])
        return zero_masked(self._apply_weights(polynomials), mask)

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        """Scale each source `x_j` [edge, F] by its Laplacian entry `norm`. PyG calls this."""
        return norm.unsqueeze(1) * x_j


class DenseChebConv(_Chebyshev):
    """Run `ChebConv` on dense tensors, as batched matrix products.

    Args:
        in_channels: The number of input features of a node, or -1 to take it from the first input.
        out_channels: The number of output features of a node.
        K: The number of Chebyshev polynomials.
        bias: Whether to add a learned bias.

    Shapes:
        `x` [..., N, in] and `adj` [..., N, N] give [..., N, out].
    """

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> Tensor:
        """Convolve node features over a dense adjacency matrix.

        Args:
            x: Node features [..., N, `in_channels`].
            adj: Edge weights [..., N, N], with the edge from j to i at [i, j].
            mask: [..., N], false for a channel that is dead or padding.

        Returns:
            Node features [..., N, `out_channels`], which are zero for masked nodes.
        """
        return self.dense(x, adj, mask)
