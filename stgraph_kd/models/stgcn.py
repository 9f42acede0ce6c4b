"""The default model. No weight depends on the montage or on the length of the night."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from stgraph_kd.data import Sequences
from stgraph_kd.data.background import DEPTH, against_background, background, running_background
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.distill import Output
from stgraph_kd.io.positions import ACTIVE
from stgraph_kd.models.cnn import CnnEncoder
from stgraph_kd.models.network import Network
from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.models.scaler import BOUND, one_hot_kind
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
_OWN_ROWS = HISTORY + 2
_MOST_PAIR_FEATURES = 2**26
# Higher bands may be missing from a recording.
_BURST_BANDS = Spectrogram.EDGES.index(23)
_SHAPE_FEATURES = 3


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


class _RelativeEncoder(nn.Module):
    """The same against the night's background. Bursts are relative to their own epoch anyway."""

    def __init__(self, bands: int, hidden: int) -> None:
        super().__init__()
        bursts = max(2, hidden // 5)
        self.burst_filters = nn.Linear(_BURST_BANDS, bursts, bias=False)
        self.shape_filters = nn.Linear(bands, _SHAPE_FEATURES, bias=False)
        self.mix = nn.Linear(bands + bursts, hidden)
        self.shape_mix = nn.Linear(_SHAPE_FEATURES, hidden, bias=False)

    def summarise(self, x: Tensor, deviation: Tensor) -> Tensor:
        """Each epoch's spectrum as it is, and its bursts."""
        responses = self.burst_filters(x[..., :_BURST_BANDS] / deviation[..., :_BURST_BANDS])
        bursts = responses.amax(-2) - responses[..., 0, :]
        return torch.cat([x[..., 0, :], bursts], -1)

    def forward(self, excess: Tensor, bursts: Tensor, shape: Tensor) -> Tensor:
        own = torch.cat([excess.clamp(-BOUND, BOUND), bursts], -1)
        return self.mix(own) + self.shape_mix(self.shape_filters(shape))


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

    ENCODERS: ClassVar = {
        "spectrogram": "spectrogram",
        "absolute": "spectrogram",
        "cnn": "signals",
        "features": "features",
    }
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
        elif spec.relative:
            self.encoder = _RelativeEncoder(spec.features, hidden)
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

    def summarise(self, batch: Sequences) -> Tensor:
        if not isinstance(self.encoder, _RelativeEncoder):
            return super().summarise(batch)
        _, deviation = self.scaler.statistics(batch.montage)
        return self.encoder.summarise(batch.x, deviation[:, None, :, None])

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self._with_identity(self.encoder(x, batch.mask), batch)

    def as_nodes(self, summaries: Tensor, batch: Sequences) -> Tensor:
        if not self.spec.relative:
            return summaries
        spectra = summaries[..., : self.spec.features].detach()
        weights = batch.mask.to(spectra.dtype)
        side = 0
        if batch.surroundings is not None:
            side = batch.surroundings.weights.size(1) // 2
            spectra, weights = (
                torch.cat([around[:, :side], own, around[:, side:]], 1)
                for around, own in zip(batch.surroundings, (spectra, weights), strict=True)
            )
        if self.spec.causal:
            sums = spectra.new_zeros(2 * DEPTH, 1, 1)
            level, _ = running_background(spectra, weights.unsqueeze(-1), sums)
            level = level[:, side : side + summaries.size(1)]
        else:
            level = background(spectra, weights.unsqueeze(-1))
        return self._against(level, summaries, batch)

    def _against(self, level: Tensor, summaries: Tensor, batch: Sequences) -> Tensor:
        usual_level, deviation = (
            each.unsqueeze(1) for each in self.scaler.statistics(batch.montage)
        )
        spectra = summaries[..., : self.spec.features].detach()
        excess, shape = against_background(spectra, level, usual_level, deviation)
        encoded = self.encoder(excess, summaries[..., self.spec.features :], shape)
        return self._with_identity(encoded, batch)

    def _with_identity(self, encoded: Tensor, batch: Sequences) -> Tensor:
        kinds = one_hot_kind(batch.montage)[..., :3]
        electrodes = batch.montage[..., ACTIVE.start :]
        identity = self.embedding(torch.cat([kinds, electrodes], -1)).unsqueeze(1)
        return self.narrow(silu(encoded + identity))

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
        """The recent epochs and the LSTM's two vectors, each with a flag that it is there.

        Further rows hold the sums for the background, if the network reads one.
        """
        sums = 2 * DEPTH * len(self.spec.channels) * self.spec.features if self.spec.relative else 0
        columns = self.spec.width + 1
        return torch.zeros(_OWN_ROWS + sums // columns + bool(sums), columns)

    def resume(self, summaries: Tensor, batch: Sequences, state: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of a causal network for one sequence that goes on from `state`."""
        nodes = summaries
        further_rows = []
        if self.spec.relative:
            spectra = summaries[..., : self.spec.features]
            sums = _fitted(state[_OWN_ROWS:], 2 * DEPTH * spectra.size(2) * self.spec.features)
            sums = sums.reshape(2 * DEPTH, -1, self.spec.features)
            level, sums = running_background(spectra, batch.mask.unsqueeze(-1).float(), sums)
            nodes = self._against(level, summaries, batch)
            columns = self.spec.width + 1
            size = (2 * DEPTH * spectra.size(2) * self.spec.features // columns + 1) * columns
            further_rows.append(_fitted(sums, size).reshape(-1, columns))

        h = self._across_channels(nodes, batch)[0][0]
        recent = torch.cat([state[:HISTORY], torch.cat([h, torch.ones_like(h[:, :1])], 1)])
        h = self._convolve(recent[None, :, :-1], recent[None, :, -1:])[:, HISTORY:]
        before = state[HISTORY:_OWN_ROWS, None, :-1]
        context, memory = self.recurrent(h, (before[:1], before[1:]))
        memory = nn.functional.pad(torch.cat(memory, 1)[0], (0, 1))
        return self.head(h + context), torch.cat([recent[-HISTORY:], memory, *further_rows])


def _fitted(values: Tensor, size: int) -> Tensor:
    """Flat, and cut or filled with zeros to `size`. So a first state of any size will do."""
    return torch.cat([values.flatten(), values.new_zeros(size)])[:size]
