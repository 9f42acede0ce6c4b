"""Layers that learn the edge weights of a graph from its node and edge features."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear, MessagePassing

from stgraph_kd.errors import InputError
from stgraph_kd.nn.softmax import group_softmax, masked_softmax
from stgraph_kd.shapes import (
    check_axes,
    check_edge_index,
    check_features,
    check_mask,
    check_shape,
    is_eager,
    zero_masked,
)


class _EdgeScorer(nn.Module):
    """The parameters and the dense path that both adaptive adjacency layers share."""

    def __init__(
        self, in_channels: int, edge_dim: int | None = None, hidden_channels: int = 16
    ) -> None:
        super().__init__()
        if edge_dim == 0 or (in_channels == 0 and edge_dim is None):
            raise InputError("An edge needs node features or edge features to be scored by.")
        self.in_channels = in_channels
        self.weight = (
            nn.UninitializedParameter()
            if in_channels < 0
            else nn.Parameter(torch.empty(in_channels))
        )
        self.edge_mlp: nn.Sequential | None = None
        if edge_dim is not None:
            self.edge_mlp = nn.Sequential(
                Linear(edge_dim, hidden_channels),
                nn.ReLU(inplace=True),
                Linear(hidden_channels, 1, bias=False),
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        if not is_lazy(self.weight):
            nn.init.normal_(self.weight)
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def dense_scores(self, x: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Score all pairs of nodes, before the softmax. The spatial loss compares these scores.

        Args:
            x: Node features [..., N, F].
            edge_attr: Edge features [..., N, N, `edge_dim`], if the layer has an `edge_dim`.

        Returns:
            Scores [..., N, N], with the edge from j to i at [i, j].
        """
        self._check_nodes(x, "[..., node, feature]", 99)
        scores_shape = list(x.shape[:-1]) + [x.size(-2)]  # noqa: RUF005
        attribute_scores = self._score_edge_attr(edge_attr, scores_shape)
        if self.in_channels == 0:
            assert attribute_scores is not None
            return attribute_scores
        if is_eager() and 1 < x.size(-2) <= 6:
            scores = self._score_pairs_by_shifts(x)
        else:
            scores = self._score_pairs_by_signs(x)
        return scores if attribute_scores is None else scores + attribute_scores

    def dense(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Compute the adjacency matrix of dense graphs.

        Args:
            x: Node features [..., N, F].
            mask: [..., N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], false for an edge that is absent. By default all exist.
            edge_attr: Edge features [..., N, N, `edge_dim`], if the layer has an `edge_dim`.

        Returns:
            Weights [..., N, N], with the edge from j to i at [i, j]. Each row that has an edge sums
            to 1. The rows and columns of masked nodes are zero.
        """
        check_mask("mask", mask, list(x.shape[:-1]))
        if edge_attr is not None and mask is not None:
            edge_attr = zero_masked(edge_attr, mask.unsqueeze(-1) & mask.unsqueeze(-2))
        return normalize_dense(self.dense_scores(zero_masked(x, mask), edge_attr), mask, edge_mask)

    def _score_pairs_by_signs(self, x: Tensor) -> Tensor:
        """Return the weighted sum of `|x_i - x_j|` for all pairs of nodes, as [..., N, N]."""
        # |a - b| is sign(a - b) a + sign(b - a) b. The signs need no gradient, so the backward
        # pass builds nothing of size N x N x F: ten times as fast at 32 nodes.
        signs = (x.detach().unsqueeze(-2) - x.detach().unsqueeze(-3)).sign_()
        weighted = (x * self._scaled_weight()).unsqueeze(-2)
        half = (weighted @ signs.transpose(-1, -2))[..., 0, :]
        return half + half.transpose(-1, -2)

    def _score_pairs_by_shifts(self, x: Tensor) -> Tensor:
        """Return the weighted sum of `|x_i - x_j|` for all pairs of nodes, as [..., N, N].

        Each node is compared with the nodes 1, 2, ... places before it. For a few nodes, that is
        faster than the many tiny matrix products of `_score_pairs_by_signs`.
        """
        nodes = x.size(-2)
        identity = torch.eye(nodes, dtype=x.dtype, device=x.device)
        pair_scores = []
        places = []
        for shift in range(1, nodes // 2 + 1):
            pair_scores.append((x - x.roll(shift, -2)).abs() @ self._scaled_weight())
            # For each node, a one-hot [N, N] that says where the score of its pair belongs.
            place = identity.unsqueeze(2) * identity.roll(shift, 0).unsqueeze(1)
            # Scores are symmetric. A shift by half of the nodes yields both directions already.
            places.append(place if 2 * shift == nodes else place + place.transpose(1, 2))
        flat_scores = torch.cat(pair_scores, -1) @ torch.cat(places).flatten(1)
        return flat_scores.unflatten(-1, [nodes, nodes])

    def _score_edge_attr(self, edge_attr: Tensor | None, shape: list[int]) -> Tensor | None:
        """Return the MLP's score for each edge in `shape`, or None if the layer has no edge MLP."""
        if self.edge_mlp is None:
            if edge_attr is not None:
                raise InputError("To read edge_attr, build the layer with edge_dim.")
            return None
        else:  # noqa: RET505  TorchScript compiles only the branch that can be taken.
            if edge_attr is None:
                raise InputError("This layer was built with edge_dim, and needs edge_attr.")
            if edge_attr.dim() == len(shape):
                edge_attr = edge_attr.unsqueeze(-1)
            edge_dim: int = self.edge_mlp[0].in_channels  # type: ignore[assignment]
            width = edge_dim if edge_dim > 0 else edge_attr.size(-1)
            check_shape("edge_attr", edge_attr, shape + [width])  # noqa: RUF005
            return self.edge_mlp(edge_attr)[..., 0]

    def _check_nodes(self, x: Tensor, axes: str, max_axes: int) -> None:
        """Check the shape of `x`. A lazy layer first takes its number of features from it."""
        check_axes("x", x, axes, 2, max_axes)
        if self.in_channels < 0:
            self._materialize(x.size(-1))
        if self.in_channels > 0:
            check_features(x, self.in_channels, axes, 2, max_axes)

    def _scaled_weight(self) -> Tensor:
        return self.weight * self.in_channels**-0.5

    @torch.jit.unused
    def _materialize(self, in_channels: int) -> None:
        """Give the lazy weight its size and its initial values."""
        self.in_channels = in_channels
        self.weight.materialize((in_channels,))  # type: ignore[union-attr]
        nn.init.normal_(self.weight)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A lazy weight cannot be detached, so it is stored as it is.
        super()._save_to_state_dict(destination, prefix, keep_vars or is_lazy(self.weight))

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        """Load as usual, but first give a lazy weight the size of the stored one."""
        stored = state.get(prefix + "weight")
        if is_lazy(self.weight) and stored is not None:
            if is_lazy(stored):
                return
            self._materialize(len(stored))
        super()._load_from_state_dict(state, prefix, *arguments)

    def __repr__(self) -> str:
        edges = "" if self.edge_mlp is None else f", edge_dim={self.edge_mlp[0].in_channels}"
        return f"{type(self).__name__}({self.in_channels}{edges})"


class AdaptiveAdjacency(_EdgeScorer, MessagePassing):
    r"""Learn the weight of each edge from its two nodes and from the edge's own features.

    .. math:: s_{ij} = \mathbf{w}^\top |\mathbf{x}_i - \mathbf{x}_j| / \sqrt{F} +
        \mathrm{MLP}(\mathbf{e}_{ij}), \qquad a_{ij} = \mathrm{softmax}_j(s_{ij})

    The weights of the edges into a node sum to 1, and serve as the `edge_weight` of `GCNConv`,
    `ChebConv` and the like. The first term is from `"GraphSleepNet: Adaptive Spatial-Temporal Graph
    Convolutional Networks for Sleep Stage Classification"
    <https://doi.org/10.24963/ijcai.2020/184>`_ (Jia et al., IJCAI 2020). We leave out its ReLU,
    under which all scores can get stuck at zero. The methods `dense` and `dense_scores` run the
    same layer on dense tensors, as `DenseAdaptiveAdjacency` does.

    Args:
        in_channels: F, the number of features of a node. With -1 it is taken from the first input.
            With 0, edges are scored by their own features alone.
        edge_dim: The number of features of an edge, or -1 to take it from the first input. By
            default edges have no features.
        hidden_channels: The width of the MLP on the edge features.

    Shapes:
        `x` [node, F] and `edge_index` [2, edge] give weights [edge].

    Example:
        >>> edge_index = torch.tensor([[1, 2, 0], [0, 0, 1]])
        >>> AdaptiveAdjacency(8)(torch.randn(3, 8), edge_index)[2].item()
        1.0
    """

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Compute the weight of each edge.

        Args:
            x: Node features [node, F].
            edge_index: The edges [2, edge], from source to target.
            mask: [node], false for a channel that is dead or padding.
            edge_attr: Edge features [edge, `edge_dim`], if the layer has an `edge_dim`.

        Returns:
            Weights [edge]. An edge that touches a masked node gets zero.
        """
        check_mask("mask", mask, [x.size(0)])
        if edge_attr is not None and mask is not None:
            edge_attr = zero_masked(edge_attr, mask[edge_index[0]] & mask[edge_index[1]])
        scores = self.scores(zero_masked(x, mask), edge_index, edge_attr)
        return self.normalize(scores, edge_index, x.size(0), mask)

    def scores(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Score each edge, before the softmax. The spatial loss compares these scores.

        Args:
            x: Node features [node, F].
            edge_index: The edges [2, edge], from source to target.
            edge_attr: Edge features [edge, `edge_dim`], if the layer has an `edge_dim`.

        Returns:
            Scores [edge].
        """
        self._check_nodes(x, "[node, feature]", 2)
        check_edge_index("edge_index", edge_index)
        attribute_scores = self._score_edge_attr(edge_attr, [edge_index.size(1)])
        if self.in_channels == 0:
            assert attribute_scores is not None
            return attribute_scores
        # edge_updater_type: (x: Tensor)
        scores = self.edge_updater(edge_index, x=x)  # type: ignore[operator]
        return scores if attribute_scores is None else scores + attribute_scores

    def edge_update(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        """Score edges [edge] by their targets `x_i` and sources `x_j` [edge, F]. PyG calls this."""
        return (x_i - x_j).abs() @ self._scaled_weight()

    @staticmethod
    def normalize(
        scores: Tensor, edge_index: Tensor, num_nodes: int, mask: Tensor | None = None
    ) -> Tensor:
        """Turn edge scores into weights, by a softmax over the edges into each node.

        Args:
            scores: Edge scores [edge].
            edge_index: The edges [2, edge], from source to target.
            num_nodes: The number of nodes.
            mask: [node], false for a channel that is dead or padding.

        Returns:
            Weights [edge]. An edge that touches a masked node gets zero.
        """
        check_mask("mask", mask, [num_nodes])
        keep: Tensor | None = None
        if mask is not None:
            keep = mask[edge_index[0]] & mask[edge_index[1]]
        return group_softmax(scores, edge_index[1], num_nodes, keep)


class DenseAdaptiveAdjacency(_EdgeScorer):
    """Run `AdaptiveAdjacency` on dense tensors, over all pairs of nodes and the self-edges.

    Args:
        in_channels: F, the number of features of a node. With -1 it is taken from the first input.
            With 0, edges are scored by their own features alone.
        edge_dim: The number of features of an edge, or -1 to take it from the first input. By
            default edges have no features.
        hidden_channels: The width of the MLP on the edge features.

    Shapes:
        `x` [..., N, F] gives weights [..., N, N].

    Example:
        >>> DenseAdaptiveAdjacency(8)(torch.randn(2, 3, 8)).sum(-1).allclose(torch.ones(2, 3))
        True
    """

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """Compute the adjacency matrix of dense graphs.

        Args:
            x: Node features [..., N, F].
            mask: [..., N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], false for an edge that is absent. By default all exist.
            edge_attr: Edge features [..., N, N, `edge_dim`], if the layer has an `edge_dim`.

        Returns:
            Weights [..., N, N], with the edge from j to i at [i, j]. Each row that has an edge sums
            to 1. The rows and columns of masked nodes are zero.
        """
        return self.dense(x, mask, edge_mask, edge_attr)

    def scores(self, x: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Score all pairs of nodes, before the softmax. The spatial loss compares these scores.

        Args:
            x: Node features [..., N, F].
            edge_attr: Edge features [..., N, N, `edge_dim`], if the layer has an `edge_dim`.

        Returns:
            Scores [..., N, N], with the edge from j to i at [i, j].
        """
        return self.dense_scores(x, edge_attr)

    @staticmethod
    def normalize(
        scores: Tensor, mask: Tensor | None = None, edge_mask: Tensor | None = None
    ) -> Tensor:
        """Turn edge scores into weights, by a softmax over each row.

        Args:
            scores: Edge scores [..., N, N], with the edge from j to i at [i, j].
            mask: [..., N], false for a channel that is dead or padding.
            edge_mask: [..., N, N], false for an edge that is absent. By default all exist.

        Returns:
            Weights [..., N, N], which are zero for absent edges and masked nodes.
        """
        return normalize_dense(scores, mask, edge_mask)


def normalize_dense(scores: Tensor, mask: Tensor | None, edge_mask: Tensor | None) -> Tensor:
    """Take the softmax of each row of [..., N, N], without absent edges and masked nodes."""
    check_mask("mask", mask, list(scores.shape[:-1]))
    check_mask("edge_mask", edge_mask, list(scores.shape), exact_axes=2)
    keep = edge_mask
    if mask is not None:
        pairs = mask.unsqueeze(-1) & mask.unsqueeze(-2)
        keep = pairs if keep is None else pairs & keep
    return masked_softmax(scores, keep)
