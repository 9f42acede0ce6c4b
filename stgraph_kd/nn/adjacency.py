import torch
from torch import Tensor, nn
from torch_geometric.utils import softmax


def masked_softmax(scores: Tensor, keep: Tensor | None, dim: int = -1) -> Tensor:
    """Softmax over the kept entries. Where none is kept, all are zero."""
    if keep is not None:
        scores = scores.masked_fill(~keep, torch.finfo(scores.dtype).min)
    # The CPU kernel for a short last axis is several times slower than that for the first.
    weights = scores.transpose(0, dim).softmax(0).transpose(0, dim)
    return weights if keep is None else weights * keep


class _EdgeScorer(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.weight = nn.Parameter(torch.empty(in_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)

    @property
    def _scaled_weight(self) -> Tensor:
        return self.weight * self.in_channels**-0.5

    def extra_repr(self) -> str:
        return str(self.in_channels)


class AdaptiveAdjacency(_EdgeScorer):
    r"""Edge weights learned from node features, for `GCNConv`, `ChebConv` and the like.

    .. math:: s_{ij} = \mathbf{w}^\top |\mathbf{x}_i - \mathbf{x}_j| / \sqrt{F},
        \qquad a_{ij} = \mathrm{softmax}_j(s_{ij})

    The weights of the edges into a node sum to 1. This is GraphSleepNet's layer without its
    ReLU, under which all scores can die at zero.

    Shapes: `x` [nodes, F] and `edge_index` [2, edges] give [edges].
    """

    def scores(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return (x[edge_index[1]] - x[edge_index[0]]).abs() @ self._scaled_weight

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return softmax(self.scores(x, edge_index), edge_index[1], num_nodes=x.size(0))


class DenseAdaptiveAdjacency(_EdgeScorer):
    """`AdaptiveAdjacency` over all pairs of nodes, self-edges included.

    Shapes: `x` [..., N, F], `mask` [..., N] and `edge_mask` [..., N, N] give [..., N, N].
    The rows and columns of masked nodes are zero.

    >>> DenseAdaptiveAdjacency(8)(torch.randn(2, 3, 8)).sum(-1).allclose(torch.ones(2, 3))
    True
    """

    def scores(self, x: Tensor) -> Tensor:
        # |a - b| is sign(a - b) a + sign(b - a) b. The signs need no gradient, so the backward
        # pass builds nothing of size N x N x F: ten times as fast at 32 nodes.
        signs = (x.detach().unsqueeze(-2) - x.detach().unsqueeze(-3)).sign_()
        half = ((x * self._scaled_weight).unsqueeze(-2) @ signs.transpose(-1, -2))[..., 0, :]
        return half + half.transpose(-1, -2)

    @staticmethod
    def normalize(
        scores: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        keep = edge_mask
        if mask is not None:
            pairs = mask.unsqueeze(-1) & mask.unsqueeze(-2)
            keep = pairs if keep is None else pairs & keep
        return masked_softmax(scores, keep)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        return self.normalize(self.scores(x), mask, edge_mask)
