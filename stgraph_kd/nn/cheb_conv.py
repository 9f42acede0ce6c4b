import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from stgraph_kd.errors import InputError
from stgraph_kd.shapes import check_edge_index, check_features, check_fits, check_mask, check_shape


class _Chebyshev(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, K: int, bias: bool = True) -> None:
        super().__init__()
        if K < 1:
            raise InputError(f"K must be at least 1, not {K}")
        self.in_channels = in_channels
        self.K = K
        self.lins = nn.ModuleList(
            nn.Linear(in_channels, out_channels, bias=False) for _ in range(K)
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.lins.parameters():
            nn.init.xavier_uniform_(weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _mix(self, polynomials: list[Tensor]) -> Tensor:
        """One product for all orders."""
        weights: list[Tensor] = [lin.weight for lin in self.lins]  # type: ignore[misc]
        return nn.functional.linear(torch.cat(polynomials, -1), torch.cat(weights, 1), self.bias)


def _inverse_root(degree: Tensor) -> Tensor:
    return degree.clamp_min(1e-12).rsqrt() * (degree > 0)


class ChebConv(_Chebyshev):
    r"""PyG's `ChebConv` with `lambda_max=2`, for edge weights that are learned.

    .. math:: \mathbf{X}' = \sum_{k<K} T_k(\hat{\mathbf{L}})\,\mathbf{X}\,\Theta_k,
        \qquad \hat{\mathbf{L}} = -\mathbf{D}^{-1/2}\mathbf{A}\mathbf{D}^{-1/2}

    From "Convolutional Neural Networks on Graphs with Fast Localized Spectral Filtering"
    (Defferrard et al., NIPS 2016). As in PyG's layer, whose `state_dict` it loads, self-edges
    are dropped and a node's degree sums the edges that leave it. Unlike there, a node whose
    weights are all zero, as a dead channel's are, has finite gradients.

    Args:
        in_channels: Features of a node in the input.
        out_channels: Features of a node in the output.
        K: The number of polynomials. A node hears from those up to K - 1 edges away.
        bias: Whether to add a learned bias.

    Shapes:
        `x` [node, in], `edge_index` [2, edge] and `edge_weight` [edge] give [node, out].
    """

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        check_features(x, self.in_channels, "[node, feature]", 2, 2)
        check_edge_index("edge_index", edge_index)
        source = edge_index[0]
        target = edge_index[1]
        weight = (source != target).to(x.dtype)
        if edge_weight is not None:
            check_shape("edge_weight", edge_weight, [edge_index.size(1)])
            weight = weight * edge_weight
        scale = _inverse_root(scatter(weight, source, dim_size=x.size(0)))
        laplacian = -scale.index_select(0, target) * weight * scale.index_select(0, source)

        polynomials = [x]
        for order in range(1, self.K):
            messages = polynomials[-1].index_select(0, source) * laplacian.unsqueeze(1)
            spread = scatter(messages, target, dim_size=x.size(0))
            polynomials.append(spread if order == 1 else 2 * spread - polynomials[-2])
        return self._mix(polynomials)


class DenseChebConv(_Chebyshev):
    r"""`ChebConv` (Defferrard et al., NIPS 2016) as batched products.

    .. math:: \mathbf{X}' = \sum_{k<K} T_k(\hat{\mathbf{L}})\,\mathbf{X}\,\Theta_k,
        \qquad \hat{\mathbf{L}} = -\mathbf{D}^{-1/2}\mathbf{A}\mathbf{D}^{-1/2}

    Args:
        in_channels: Features of a node in the input.
        out_channels: Features of a node in the output.
        K: The number of polynomials. A node hears from those up to K - 1 edges away.
        bias: Whether to add a learned bias.

    Shapes:
        `x` [..., N, in], `adj` [..., N, N] and `mask` [..., N] give [..., N, out], which is
        zero for masked nodes.
    """

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> Tensor:
        check_features(x, self.in_channels, "[..., node, feature]", 2)
        check_fits("adj", adj, list(x.shape[:-1]) + [x.size(-2)], exact_axes=2)  # noqa: RUF005
        check_mask("mask", mask, list(x.shape[:-1]))
        nodes = torch.arange(x.size(-2), device=x.device)
        keep = nodes.unsqueeze(1) != nodes
        if mask is not None:
            keep = keep & mask.unsqueeze(-1) & mask.unsqueeze(-2)
        adj = adj * keep
        scale = _inverse_root(adj.sum(-2))
        laplacian = -scale.unsqueeze(-1) * adj * scale.unsqueeze(-2)

        polynomials = [x]
        for order in range(1, self.K):
            spread = laplacian @ polynomials[-1]
            polynomials.append(spread if order == 1 else 2 * spread - polynomials[-2])
        out = self._mix(polynomials)
        return out if mask is None else out * mask.unsqueeze(-1)
