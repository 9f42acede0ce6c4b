"""A spatio-temporal graph network that labels each epoch of a sequence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.data import Data
from torch_geometric.nn import Linear

from stgraph_kd.distill import Output
from stgraph_kd.errors import InputError
from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.nn import (
    AdaptiveAdjacency,
    ChannelPooling,
    ChebConv,
    DenseTemporalConv,
    SpatioTemporalBlock,
)
from stgraph_kd.nn.adjacency import normalize_dense
from stgraph_kd.nn.pairs import lay_out, to_dense_nodes
from stgraph_kd.shapes import zero_masked

DILATIONS = (1, 2)
#: How many past epochs the causal convolutions read.
HISTORY = 2 * sum(DILATIONS)
#: The rows of a stream's state, which hold the recent epochs and the LSTM's two vectors.
STATE_ROWS = HISTORY + 2
_MAX_PAIR_FEATURES = 2**26


class SpatialOutput(NamedTuple):
    """The result of the graph convolution, as pooled epochs, node features and edge scores."""

    epochs: Tensor
    nodes: Tensor
    scores: Tensor


class _NodeEncoder(nn.Module):
    """Map a node's features and its place on the head to the hidden width."""

    def __init__(self, in_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.features = Linear(in_channels, hidden_channels, bias=False)
        self.norm = nn.BatchNorm1d(hidden_channels)
        self.position = Linear(3, hidden_channels, bias=False)
        self.out = Linear(hidden_channels, hidden_channels)

    def forward(self, x: Tensor, pos: Tensor) -> Tensor:
        return self.out(silu(self.norm(self.features(x.flatten(1))) + self.position(pos)))


class STGCN(nn.Module):
    """Label the epochs of a batch of sleep graphs, of any montages and lengths.

    Each node is encoded with its position. Then come an adaptive adjacency for each epoch, a
    Chebyshev convolution, attention pooling over the channels, two dilated convolutions over the
    epochs, and an LSTM. No weight depends on the montage or on the length of a sequence.

    Args:
        in_channels: The number of values of a node, over all of its axes. With -1 it is taken from
            the first batch. With None the nodes are encoded already, and `hidden_channels` wide.
        hidden_channels: The width of all layers.
        out_channels: The number of classes.
        edge_dim: The width of the graphs' `edge_attr`, or -1 to take it from the first batch. By
            default `edge_attr` is not read.
        num_blocks: The number of `SpatioTemporalBlock` layers before the pooling, in which each
            channel also sees its own neighbouring epochs.
        causal: Whether to let no epoch's label depend on a later epoch. It needs `num_blocks=0`.
        dropout: The probability that training drops a feature for a whole sequence.

    Example:
        >>> from stgraph_kd.data import SleepGraph
        >>> graph = SleepGraph.from_epochs(torch.randn(20, 2, 9), ["C3", "C4"])
        >>> STGCN(9, 16, 5)(graph).logits.shape
        torch.Size([20, 5])
    """

    def __init__(
        self,
        in_channels: int | None,
        hidden_channels: int,
        out_channels: int,
        *,
        edge_dim: int | None = None,
        num_blocks: int = 0,
        causal: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if causal and num_blocks:
            raise InputError("A block reads the next epoch, so a causal model has num_blocks=0.")
        width = hidden_channels
        self.hidden_channels = hidden_channels
        self.edge_dim = edge_dim
        self.causal = causal
        self.dropout = dropout
        self.encoder = None if in_channels is None else _NodeEncoder(in_channels, width)
        self.blocks = nn.ModuleList(
            SpatioTemporalBlock(width, width, edge_dim=edge_dim) for _ in range(num_blocks)
        )
        self.adjacency = AdaptiveAdjacency(width, edge_dim)
        self.spatial = ChebConv(width, width, K=2)
        self.pooling = ChannelPooling(width)
        self.temporal = nn.ModuleList(DenseTemporalConv(width, width, d, causal) for d in DILATIONS)
        self.recurrent = (
            nn.LSTM(width, width, batch_first=True)
            if causal
            else BidirectionalLSTM(width, width - width // 2)
        )
        self.head = nn.Linear(width, out_channels)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        for layer in self.modules():
            if layer is not self and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()  # type: ignore[operator]

    def forward(self, batch: Data) -> Output:
        """Label each epoch of a sequence, or of a batch of sequences.

        Args:
            batch: A `SleepGraph`, or a PyG batch of them.

        Returns:
            An `Output` whose `logits` and `epochs` have a row for each entry of `batch.y`, with
            `nodes` [node, hidden] and `scores` [edge].
        """
        if "epoch_index" not in batch:
            raise InputError("STGCN takes SleepGraphs. For single trials, there is SignalGCN.")
        present = batch.present
        edge_attr = None if self.edge_dim is None else batch.edge_attr
        x = zero_masked(batch.x.flatten(1), present)
        if self.encoder is not None:
            x = self.encoder(x, batch.pos)
        for block in self.blocks:
            x = x + block(x, batch.edge_index, batch.temporal_edge_index, present, edge_attr)
        epochs = len(batch.y)
        mixed = self.mix_channels(
            x, batch.edge_index, batch.epoch_index, epochs, present, edge_attr
        )

        sequence = batch.epoch_index.new_zeros(epochs)
        if batch.batch is not None:
            sequence[batch.epoch_index] = batch.batch
        layout = lay_out(mixed.epochs, sequence)
        features = self.mix_epochs(to_dense_nodes(mixed.epochs, layout), sequence.bincount())
        features = features.flatten(0, 1).index_select(0, layout.places)
        return Output(self.head(features), features, mixed.nodes, mixed.scores)

    def dense(
        self, x: Tensor, pos: Tensor, edge_mask: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        """Label the epochs of one sequence of one montage that is given as dense tensors.

        Args:
            x: Node features [epoch, N, ...].
            pos: Electrode positions [N, 3].
            edge_mask: [N, N], true at [i, j] for an edge from j to i.
            edge_attr: Edge features [epoch, N, N, `edge_dim`], if the model has an `edge_dim`.

        Returns:
            Logits [epoch, class].
        """
        x = x.flatten(2)
        if self.encoder is not None:
            places = pos.expand(x.size(0), -1, -1).flatten(0, 1)
            x = self.encoder(x.flatten(0, 1), places).reshape(-1, len(pos), self.hidden_channels)
        x = x.unsqueeze(0)
        edge_attr = None if edge_attr is None else edge_attr.unsqueeze(0)
        for block in self.blocks:
            x = x + block.dense(x, None, edge_mask, edge_attr)  # type: ignore[operator]
        epochs = self.mix_channels_dense(x, None, edge_mask, edge_attr).epochs
        # Counted from a tensor, the length stays variable in an export.
        lengths = torch.ones_like(epochs[..., 0], dtype=torch.long).sum(1)
        return self.head(self.mix_epochs(epochs, lengths))[0]

    def mix_channels(
        self,
        x: Tensor,
        edge_index: Tensor,
        epoch_index: Tensor,
        epochs: int,
        mask: Tensor,
        edge_attr: Tensor | None = None,
    ) -> SpatialOutput:
        """Convolve the nodes over their learned graph, and pool the channels of each epoch.

        Args:
            x: Encoded nodes [node, hidden].
            edge_index: The edges [2, edge] between the channels of each epoch.
            epoch_index: [node], each node's epoch, counted through the batch.
            epochs: The number of epochs in the batch.
            mask: [node], false for a channel that is dead or padding.
            edge_attr: Edge features [edge, `edge_dim`], if the model has an `edge_dim`.

        Returns:
            The pooled `epochs` [epoch, hidden], the `nodes` [node, hidden] and the `scores` [edge].
        """
        if edge_attr is not None:
            edge_attr = zero_masked(edge_attr, mask[edge_index[0]] & mask[edge_index[1]])
        scores = self.adjacency.scores(x, edge_index, edge_attr)
        weights = self.adjacency.normalize(scores, edge_index, x.size(0), mask)
        x = x + silu(self.spatial(x, edge_index, weights))
        return SpatialOutput(self.pooling(x, epoch_index, epochs, mask), x, scores)

    def mix_channels_dense(
        self,
        x: Tensor,
        mask: Tensor | None,
        edge_mask: Tensor | None,
        edge_attr: Tensor | None = None,
    ) -> SpatialOutput:
        """Convolve dense nodes over their learned graph, and pool the channels of each epoch.

        Args:
            x: Encoded nodes [sequence, epoch, N, hidden].
            mask: [sequence, epoch, N], false for a channel that is dead or padding, or None.
            edge_mask: [..., N, N], true at [i, j] for an edge from j to i. None keeps all edges.
            edge_attr: Edge features [sequence, epoch, N, N, `edge_dim`], if the model has an
                `edge_dim`.

        Returns:
            The pooled `epochs` [sequence, epoch, hidden], the `nodes` in the shape of `x`, and the
            `scores` [sequence, epoch, N, N].
        """
        if int(x.size(2)) == 1:
            # A single channel has no neighbours, so the first Chebyshev term is the whole result.
            weight: Tensor = self.spatial.lins[0].weight  # type: ignore[assignment]
            convolved = nn.functional.linear(x, weight, self.spatial.bias)
            x = zero_masked(x + silu(convolved), mask)
            return SpatialOutput(x[:, :, 0], x, torch.zeros_like(x[..., :1]))
        scores = self.dense_scores(x, edge_attr)
        x = x + silu(self.spatial.dense(x, normalize_dense(scores, mask, edge_mask)))
        return SpatialOutput(self.pooling.dense(x, mask), x, scores)

    def dense_scores(self, x: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Score all pairs of channels in each epoch, before the softmax.

        Args:
            x: Encoded nodes [sequence, epoch, N, hidden].
            edge_attr: Edge features [sequence, epoch, N, N, `edge_dim`], if the model has an
                `edge_dim`.

        Returns:
            Scores [sequence, epoch, N, N].
        """
        # Scoring builds [epoch, N, N, hidden], so a night of many channels is scored in pieces.
        step = max(1, _MAX_PAIR_FEATURES // (x.size(2) ** 2 * self.hidden_channels))
        if self.training or torch.jit.is_tracing() or x.size(1) <= step:
            return self.adjacency.dense_scores(x, edge_attr)
        parts = []
        for first in range(0, x.size(1), step):
            attributes = None if edge_attr is None else edge_attr[:, first : first + step]
            parts.append(self.adjacency.dense_scores(x[:, first : first + step], attributes))
        return torch.cat(parts, 1)

    def mix_epochs(self, h: Tensor, lengths: Tensor) -> Tensor:
        """Give each epoch its context, by the dilated convolutions and the LSTM.

        Args:
            h: Pooled features [sequence, epoch, hidden].
            lengths: [sequence], the number of epochs before each sequence's padding.

        Returns:
            Features [sequence, epoch, hidden], which `head` turns into logits.
        """
        unpadded = torch.arange(h.size(1), device=h.device) < lengths.unsqueeze(1)
        h = self._convolve_epochs(h, unpadded.unsqueeze(-1).to(h.dtype))
        context = self.recurrent(h)[0] if self.causal else self.recurrent(h, lengths)
        return h + context[..., : self.hidden_channels]

    def classify_stream(self, h: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Label the next epochs of a stream with a causal model.

        Args:
            h: Pooled features [epoch, hidden] of the new epochs.
            state: The state [8, hidden + 1] that the last call returned, or zeros at the start. Six
                rows hold the latest epochs, with a 1 in the last column for an epoch that exists.
                The other two hold the state of the LSTM.

        Returns:
            Logits [1, epoch, class], and the state for the next call.
        """
        recent = torch.cat([state[:HISTORY], torch.cat([h, torch.ones_like(h[:, :1])], 1)])
        h = self._convolve_epochs(recent[None, :, :-1], recent[None, :, -1:])[:, HISTORY:]
        lstm_state = state[HISTORY:STATE_ROWS, None, :-1]
        context, memory = self.recurrent(h, (lstm_state[:1], lstm_state[1:]))
        memory = nn.functional.pad(torch.cat(memory, 1)[0], (0, 1))
        return self.head(h + context), torch.cat([recent[-HISTORY:], memory])

    def _convolve_epochs(self, h: Tensor, keep: Tensor) -> Tensor:
        """Apply the residual temporal convolutions, which read zeros where `keep` is zero."""
        for layer in self.temporal:
            gate = keep
            if self.training and self.dropout:
                # Neighbouring epochs are alike, so a feature is dropped for a whole sequence.
                gate = keep * nn.functional.dropout(torch.ones_like(h[:, :1]), self.dropout)
            h = h + silu(layer(h * gate))
        return h
