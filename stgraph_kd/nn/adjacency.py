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

    def _score(self, difference: Tensor) -> Tensor:
        return difference.abs() @ (self.weight * self.in_channels**-0.5)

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
        return self._score(x[edge_index[1]] - x[edge_index[0]])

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
        return self._score(x.unsqueeze(-2) - x.unsqueeze(-3))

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
