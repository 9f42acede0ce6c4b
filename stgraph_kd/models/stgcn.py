"""The default model. No weight depends on the montage or on the length of the night."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from stgraph_kd.data import Sequences
from stgraph_kd.distill import Output
from stgraph_kd.io.positions import ACTIVE
from stgraph_kd.models.cnn import CnnEncoder
from stgraph_kd.models.network import Network
from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.models.scaler import one_hot_kind
from stgraph_kd.models.spec import Spec
from stgraph_kd.nn import (
    AdaptiveAdjacency,
    ChannelPooling,
    ChebConv,
    DenseAdaptiveAdjacency,
    DenseChannelPooling,
    DenseChebConv,
    DenseTemporalConv,
)
from stgraph_kd.sleep import STAGES

DILATIONS = (1, 2)
#: How many past epochs the causal convolutions read.
HISTORY = 2 * sum(DILATIONS)
_MOST_PAIR_FEATURES = 2**26


class _FeatureEncoder(nn.Linear):
    def forward(self, x: Tensor, _: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x)


class _SpectrogramEncoder(nn.Module):
    """Filters on the epoch's spectrum, and on its frames for what is brief, such as a spindle."""

    def __init__(self, bands: int, hidden: int) -> None:
        super().__init__()
        bursts = max(2, hidden // 5)
        self.burst_filters = nn.Linear(bands, bursts, bias=False)
        self.mix = nn.Linear(bands + bursts, hidden)

    def forward(self, x: Tensor, _: Tensor) -> Tensor:
        responses = self.burst_filters(x)
        bursts = responses.max(-2).values - responses[..., 0, :]
        return self.mix(torch.cat([x[..., 0, :], bursts], -1))


class _SignalEncoder(nn.Module):
    def __init__(self, width: int, hidden: int, paper: bool) -> None:
        super().__init__()
        self.cnn = CnnEncoder(width, paper=paper)
        self.mix = nn.Linear(self.cnn.features, hidden)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.mix(self.cnn(x, mask))


class _EdgeListLayers(NamedTuple):
    """The same graph layers in their other form. A tuple keeps them out of the `state_dict`."""

    adjacency: AdaptiveAdjacency
    spatial: ChebConv
    pooling: ChannelPooling

    @classmethod
    def sharing(cls, dense: "Stgcn") -> "_EdgeListLayers":
        width = dense.spec.width
        with torch.device("meta"):
            layers = cls(AdaptiveAdjacency(width), ChebConv(width, width, 2), ChannelPooling(width))
        for name, layer in layers._asdict().items():
            layer.load_state_dict(dense.get_submodule(name).state_dict(keep_vars=True), assign=True)
        return layers


class Stgcn(Network):
    """Encoder, adaptive adjacency, Chebyshev convolution, pooling, convolutions and an LSTM."""

    ENCODERS: ClassVar = {"spectrogram": "spectrogram", "cnn": "signals", "features": "features"}
    TEACHER_WIDTH = 48
    STUDENT_WIDTH = 16
    STUDENT_BUDGET = 5000
    SEQUENCE = 256
    STEP_EPOCHS = 2048
    PASSES = 40
    FIXED_MONTAGE = False
    CAN_BE_CAUSAL = True
    AUGMENTED = True
    TAKES_EDGE_LISTS = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        width = spec.width
        # A small student needs its first layer more than any other.
        hidden = max(width, min(2 * width, 28))
        self.encoder: nn.Module
        if spec.front == "signals":
            self.encoder = _SignalEncoder(width, hidden, spec.paper)
        elif spec.front == "features":
            self.encoder = _FeatureEncoder(spec.features, hidden)
        else:
            self.encoder = _SpectrogramEncoder(spec.features, hidden)
        self.embedding = nn.Linear(9, hidden, bias=False)
        self.narrow = nn.Linear(hidden, width)
        self.adjacency = DenseAdaptiveAdjacency(width)
        self.spatial = DenseChebConv(width, width, K=2)
        self.pooling = DenseChannelPooling(width)
        self._edge_list = _EdgeListLayers.sharing(self)
        self.temporal = nn.ModuleList(
            DenseTemporalConv(width, width, d, spec.causal) for d in DILATIONS
        )
        self.recurrent = (
            nn.LSTM(width, width, batch_first=True)
            if spec.causal
            else BidirectionalLSTM(width, width - width // 2)
        )
        self.head = nn.Linear(width, len(STAGES))
        self.dropout = 0.1 if width >= 24 else 0.0

    @property
    def learning_rate(self) -> float:
        return 0.04 / self.spec.width**0.5

    def hidden_matrices(self) -> list[nn.Parameter]:
        layers = nn.ModuleList([self.encoder, self.narrow, self.spatial, self.temporal])
        return [parameter for parameter in layers.parameters() if parameter.dim() == 2]

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        kinds = one_hot_kind(batch.montage)[..., :3]
        electrodes = batch.montage[..., ACTIVE.start :]
        identity = self.embedding(torch.cat([kinds, electrodes], -1)).unsqueeze(1)
        return self.narrow(silu(self.encoder(x, batch.mask) + identity))

    def score_edges(self, nodes: Tensor, batch: Sequences) -> Tensor:
        if batch.edge_index is not None:
            return self._edge_list.adjacency.scores(nodes.flatten(0, 2), batch.edge_index)
        # Dense scores pass through [epoch, channel, channel, width], too much for a wide night.
        epochs = max(1, _MOST_PAIR_FEATURES // (nodes.size(2) ** 2 * self.spec.width))
        if self.training or torch.jit.is_tracing() or nodes.size(1) <= epochs:
            return self.adjacency.scores(nodes)
        return torch.cat([self.adjacency.scores(part) for part in nodes.split(epochs, 1)], 1)

    def _across_channels(self, nodes: Tensor, batch: Sequences) -> tuple[Tensor, Tensor, Tensor]:
        """Features of each epoch and of each node, and the edge scores."""
        scores = self.score_edges(nodes, batch)
        if batch.edge_index is None:
            adj = self.adjacency.normalize(scores, batch.mask, self.edge_mask(batch))
            nodes = nodes + silu(self.spatial(nodes, adj))
            return self.pooling(nodes, batch.mask), nodes, scores

        layers = self._edge_list
        sequences, epochs, _ = batch.mask.shape
        x = nodes.flatten(0, 2)
        mask = batch.mask.flatten()
        weights = layers.adjacency.normalize(scores, batch.edge_index, x.size(0), mask)
        x = x + silu(layers.spatial(x, batch.edge_index, weights))
        pooled = layers.pooling(x, batch.epoch_index, sequences * epochs, mask)
        return pooled.reshape(sequences, epochs, self.spec.width), x.reshape(nodes.shape), scores

    def _convolve(self, h: Tensor, keep: Tensor) -> Tensor:
        for layer in self.temporal:
            gate = keep
            if self.training and self.dropout:
                # Neighbouring epochs are alike, so a feature is dropped for a whole sequence.
                gate = keep * nn.functional.dropout(torch.ones_like(h[:, :1]), self.dropout)
            h = h + silu(layer(h * gate))
        return h

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        h, nodes, scores = self._across_channels(nodes, batch)
        h = self._convolve(h, batch.unpadded.unsqueeze(-1).to(h.dtype))
        context = self.recurrent(h)[0] if self.spec.causal else self.recurrent(h, batch.lengths)
        epochs = h + context[..., : self.spec.width]
        return Output(self.head(epochs), epochs, nodes, scores)

    def initial_state(self) -> Tensor:
        """The recent epochs and the LSTM's two vectors, each with a flag that it is there."""
        return torch.zeros(HISTORY + 2, self.spec.width + 1)

    def resume(self, batch: Sequences, state: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of a causal network for one sequence that goes on from `state`."""
        h = self._across_channels(self.encode(self.scale(batch), batch), batch)[0][0]
        recent = torch.cat([state[:HISTORY], torch.cat([h, torch.ones_like(h[:, :1])], 1)])
        h = self._convolve(recent[None, :, :-1], recent[None, :, -1:])[:, HISTORY:]
        context, memory = self.recurrent(h, (state[None, -2:-1, :-1], state[None, -1:, :-1]))
        memory = nn.functional.pad(torch.cat(memory, 1)[0], (0, 1))
        return self.head(h + context), torch.cat([recent[-HISTORY:], memory])
