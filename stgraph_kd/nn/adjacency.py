import torch
from torch import Tensor, nn

from stgraph_kd.nn.softmax import group_softmax, masked_softmax
from stgraph_kd.shapes import check_edge_index, check_features, check_mask, is_eager


class _EdgeScorer(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.weight = nn.Parameter(torch.empty(in_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)

    def _scaled_weight(self) -> Tensor:
        return self.weight * self.in_channels**-0.5

    def extra_repr(self) -> str:
        return str(self.in_channels)


class AdaptiveAdjacency(_EdgeScorer):
    r"""Edge weights learned from node features, for `GCNConv`, `ChebConv` and the like.

    .. math:: s_{ij} = \mathbf{w}^\top |\mathbf{x}_i - \mathbf{x}_j| / \sqrt{F},
        \qquad a_{ij} = \mathrm{softmax}_j(s_{ij})

    The weights of the edges into a node sum to 1. This is the layer of "GraphSleepNet: Adaptive
    Spatial-Temporal Graph Convolutional Networks for Sleep Stage Classification" (Jia et al.,
    IJCAI 2020) without its ReLU, under which all scores can die at zero.

    Args:
        in_channels: F, the number of features of a node.

    Shapes:
        `x` [node, F], `edge_index` [2, edge] and `mask` [node] give [edge]. An edge that
        touches a masked node gets zero.

    >>> edge_index = torch.tensor([[1, 2, 0], [0, 0, 1]])
    >>> AdaptiveAdjacency(8)(torch.randn(3, 8), edge_index)[2].item()
    1.0
    """

    def scores(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """[edge]: the scores before the softmax, which the spatial loss compares."""
        check_features(x, self.in_channels, "[node, feature]", 2, 2)
        check_edge_index("edge_index", edge_index)
        differences = x.index_select(0, edge_index[1]) - x.index_select(0, edge_index[0])
        return differences.abs() @ self._scaled_weight()

    @staticmethod
    def normalize(
        scores: Tensor, edge_index: Tensor, num_nodes: int, mask: Tensor | None = None
    ) -> Tensor:
        """Scores [edge] to weights [edge]."""
        check_mask("mask", mask, [num_nodes])
        keep: Tensor | None = None
        if mask is not None:
            keep = mask[edge_index[0]] & mask[edge_index[1]]
        return group_softmax(scores, edge_index[1], num_nodes, keep)

    def forward(self, x: Tensor, edge_index: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.normalize(self.scores(x, edge_index), edge_index, x.size(0), mask)


class DenseAdaptiveAdjacency(_EdgeScorer):
    r"""`AdaptiveAdjacency` (after Jia et al., IJCAI 2020) over all pairs, self-edges included.

    .. math:: a_{ij} = \mathrm{softmax}_j(\mathbf{w}^\top |\mathbf{x}_i - \mathbf{x}_j| / \sqrt{F})

    Args:
        in_channels: F, the number of features of a node.

    Shapes:
        `x` [..., N, F], `mask` [..., N] and `edge_mask` [..., N, N] give [..., N, N]. The rows
        and columns of masked nodes are zero.

    >>> DenseAdaptiveAdjacency(8)(torch.randn(2, 3, 8)).sum(-1).allclose(torch.ones(2, 3))
    True
    """

    def scores(self, x: Tensor) -> Tensor:
        """[..., N, N]: the scores before the softmax, which the spatial loss compares."""
        check_features(x, self.in_channels, "[..., node, feature]", 2)
        if is_eager() and 1 < x.size(-2) <= 6:
            return self._scores_of_few(x)
        # |a - b| is sign(a - b) a + sign(b - a) b. The signs need no gradient, so the backward
        # pass builds nothing of size N x N x F: ten times as fast at 32 nodes.
        signs = (x.detach().unsqueeze(-2) - x.detach().unsqueeze(-3)).sign_()
        weighted = (x * self._scaled_weight()).unsqueeze(-2)
        half = (weighted @ signs.transpose(-1, -2))[..., 0, :]
        return half + half.transpose(-1, -2)

    def _scores_of_few(self, x: Tensor) -> Tensor:
        """Each node against the one k places before it. Tiny batched products are far slower."""
        nodes = x.size(-2)
        identity = torch.eye(nodes, dtype=x.dtype, device=x.device)
        pairs = []
        places = []
        for shift in range(1, nodes // 2 + 1):
            pairs.append((x - x.roll(shift, -2)).abs() @ self._scaled_weight())
            place = identity.unsqueeze(2) * identity.roll(shift, 0).unsqueeze(1)
            # Halfway round, each pair is met from both of its ends anyway.
            places.append(place if 2 * shift == nodes else place + place.transpose(1, 2))
        return (torch.cat(pairs, -1) @ torch.cat(places).flatten(1)).unflatten(-1, [nodes, nodes])

    @staticmethod
    def normalize(
        scores: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        """Scores [..., N, N] to weights [..., N, N]."""
        check_mask("mask", mask, list(scores.shape[:-1]))
        check_mask("edge_mask", edge_mask, list(scores.shape), exact_axes=2)
        keep = edge_mask
        if mask is not None:
            pairs = mask.unsqueeze(-1) & mask.unsqueeze(-2)
            keep = pairs if keep is None else pairs & keep
        return masked_softmax(scores, keep)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        return self.normalize(self.scores(x), mask, edge_mask)
