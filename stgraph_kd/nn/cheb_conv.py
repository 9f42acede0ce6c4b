import torch
from torch import Tensor, nn


class DenseChebConv(nn.Module):
    r"""PyG's `ChebConv` with `lambda_max=2`, as batched products.

    .. math:: \mathbf{X}' = \sum_{k<K} T_k(\hat{\mathbf{L}})\,\mathbf{X}\,\Theta_k,
        \qquad \hat{\mathbf{L}} = -\mathbf{D}^{-1/2}\mathbf{A}\mathbf{D}^{-1/2}

    As there, self-edges are dropped and a node's degree sums the edges that leave it. Unlike
    there, a node without edges has finite gradients.

    Shapes: `x` [..., N, in], `adj` [..., N, N] and `mask` [..., N] give [..., N, out].
    """

    def __init__(self, in_channels: int, out_channels: int, K: int, bias: bool = True) -> None:
        super().__init__()
        if K < 1:
            raise ValueError(f"K must be at least 1, not {K}")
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

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> Tensor:
        nodes = torch.arange(x.size(-2), device=x.device)
        keep = nodes.unsqueeze(1) != nodes
        if mask is not None:
            keep = keep & mask.unsqueeze(-1) & mask.unsqueeze(-2)
        adj = adj * keep
        degree = adj.sum(-2)
        scale = degree.clamp_min(1e-12).rsqrt() * (degree > 0)
        laplacian = -scale.unsqueeze(-1) * adj * scale.unsqueeze(-2)

        terms = [x]
        for order in range(1, len(self.lins)):
            spread = laplacian @ terms[-1]
            terms.append(spread if order == 1 else 2 * spread - terms[-2])
        weight = torch.cat(list(self.lins.parameters()), 1)
        out = nn.functional.linear(torch.cat(terms, -1), weight, self.bias)
        return out if mask is None else out * mask.unsqueeze(-1)
