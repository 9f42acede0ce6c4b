"""The default sleep model. No weight depends on the montage or on the length of the night."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from stgraph_kd.data import Sequences
from stgraph_kd.data.background import (
    BACKGROUND_ITERATIONS,
    LIVE_MEMORY_EPOCHS,
    MEMORY_EPOCHS,
    background,
    exponential_background,
    gain_changes,
    live_gain,
    relative_to_background,
)
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.running_means import RunningState
from stgraph_kd.distill import Output
from stgraph_kd.io.positions import ACTIVE_COLUMNS
from stgraph_kd.models.cnn import CnnEncoder
from stgraph_kd.models.network import Network
from stgraph_kd.models.scaler import MAX_Z_SCORE, one_hot_kind
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.stgcn import STATE_ROWS, STGCN, SpatialOutput
from stgraph_kd.nn import MeasuredEdges
from stgraph_kd.sleep import STAGES

# Formats 1 to 3 stored the body's layers beside the encoder.
_BODY_LAYERS = ("adjacency.", "spatial.", "pooling.", "temporal.", "recurrent.", "head.")
# Higher bands may be missing from a recording.
_BURST_BANDS = Spectrogram.EDGES.index(23)
_SHAPE_FEATURES = 3


class _FeatureEncoder(nn.Linear):
    """A linear layer that is called with a mask, as the other encoders are, and ignores it."""

    def forward(self, x: Tensor, _: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x)


class _SpectrogramEncoder(nn.Module):
    """Encode an epoch's mean spectrum, and brief bursts in its frames, such as spindles."""

    def __init__(self, bands: int, hidden: int) -> None:
        super().__init__()
        bursts = max(2, hidden // 5)
        self.burst_filters = nn.Linear(bands, bursts, bias=False)
        self.mix = nn.Linear(bands + bursts, hidden)

    def forward(self, x: Tensor, _: Tensor) -> Tensor:
        """Map [..., frame, band], whose first frame is the whole epoch's, to [..., hidden]."""
        responses = self.burst_filters(x)
        bursts = responses.max(-2).values - responses[..., 0, :]
        return self.mix(torch.cat([x[..., 0, :], bursts], -1))


class _RelativeEncoder(nn.Module):
    """Encode an epoch's spectrum relative to the night's background, and its brief bursts.

    Bursts are measured against their own epoch, so they need no background.
    """

    def __init__(self, bands: int, hidden: int) -> None:
        super().__init__()
        bursts = max(2, hidden // 5)
        self.burst_filters = nn.Linear(_BURST_BANDS, bursts, bias=False)
        self.shape_filters = nn.Linear(bands, _SHAPE_FEATURES, bias=False)
        self.mix = nn.Linear(bands + bursts, hidden)
        self.shape_mix = nn.Linear(_SHAPE_FEATURES, hidden, bias=False)

    def encode_epochs(self, x: Tensor, deviation: Tensor) -> Tensor:
        """Return each epoch's unscaled spectrum, followed by its bursts, for [..., frame, band]."""
        responses = self.burst_filters(x[..., :_BURST_BANDS] / deviation[..., :_BURST_BANDS])
        bursts = responses.amax(-2) - responses[..., 0, :]
        return torch.cat([x[..., 0, :], bursts], -1)

    def forward(self, excess: Tensor, bursts: Tensor, shape: Tensor) -> Tensor:
        """Map the excess over the background, the bursts and the background's shape to features."""
        features = torch.cat([excess.clamp(-MAX_Z_SCORE, MAX_Z_SCORE), bursts], -1)
        return self.mix(features) + self.shape_mix(self.shape_filters(shape))


class _SignalEncoder(nn.Module):
    """Encode an epoch of raw signal with the paper's CNN and a linear layer."""

    def __init__(self, width: int, hidden: int, paper: bool) -> None:
        super().__init__()
        self.cnn = CnnEncoder(width, paper=paper)
        self.mix = nn.Linear(self.cnn.features, hidden)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.mix(self.cnn(x, mask))


class SleepSTGCN(Network):
    """Encode each channel's spectrogram, signal or features, and stage them with an `STGCN`."""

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
        # A small student needs its first layer most, so that is twice as wide, up to 28 features.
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
        dropout = 0.1 if width >= 24 else 0.0
        self.edges = MeasuredEdges() if spec.measures_edges else None
        edge_dim = self.edges.edge_dim if self.edges else None
        self.body = STGCN(
            None, width, len(STAGES), edge_dim=edge_dim, causal=spec.causal, dropout=dropout
        )

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Load as usual, after moving the keys of run formats 1 to 3 under `body.`."""
        for key in list(state):
            name = key.removeprefix(prefix)
            if name.startswith(_BODY_LAYERS):
                state[f"{prefix}body.{name}"] = state.pop(key)
        super()._load_from_state_dict(state, prefix, *args)

    @property
    def learning_rate(self) -> float:
        return 0.04 / self.spec.width**0.5

    def hidden_matrices(self) -> list[nn.Parameter]:
        layers = nn.ModuleList([self.encoder, self.narrow, self.body.spatial, self.body.temporal])
        return [parameter for parameter in layers.parameters() if parameter.dim() == 2]

    def encode_epochs(self, batch: Sequences) -> Tensor:
        if not isinstance(self.encoder, _RelativeEncoder):
            return super().encode_epochs(batch)
        _, deviation = self.scaler.statistics(batch.montage)
        return self.encoder.encode_epochs(batch.x, deviation[:, None, :, None])

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self._add_channel_embedding(self.encoder(x, batch.mask), batch)

    def node_features(
        self, encodings: Tensor, batch: Sequences, running_state: RunningState | None = None
    ) -> Tensor:
        """Return node features that are relative to the night's background, if the spec asks.

        If the network measures its edges, each node's features are followed by its amplitudes in
        all bands, which `_split_nodes_and_edges` takes off again.
        """
        if not self.spec.relative:
            return encodings
        usual_level, deviation = (
            statistic.unsqueeze(1) for statistic in self.scaler.statistics(batch.montage)
        )
        spectra = encodings[..., : self.spec.features].detach()
        level = self._background(spectra, batch, running_state)
        excess, shape = relative_to_background(spectra, level, usual_level, deviation)
        encoded = self.encoder(excess, encodings[..., self.spec.features :], shape)
        nodes = self._add_channel_embedding(encoded, batch)
        if self.edges is None:
            return nodes
        # `MeasuredEdges` removes each row's mean. The leading zero keeps an excess that is equal in
        # all bands from looking like a flat channel.
        zero = torch.zeros_like(excess[..., :1])
        amplitudes = torch.exp(excess.clamp(-MAX_Z_SCORE, MAX_Z_SCORE) / 2)
        return torch.cat([nodes, zero, amplitudes], -1)

    def _background(
        self, spectra: Tensor, batch: Sequences, running_state: RunningState | None
    ) -> Tensor:
        """Return each band's log power in quiet epochs, as [sequence, epoch or 1, channel, band].

        It estimates the 10th percentile of `spectra` over the epochs. In training, the epochs
        sampled from the rest of the night (`batch.night_context`) count towards it too.
        """
        spec = self.spec
        epochs = spectra.size(1)
        weights = batch.mask.to(spectra.dtype)
        context_epochs = 0
        if batch.night_context is not None:
            context_epochs = batch.night_context.weights.size(1) // 2
            spectra, weights = (
                torch.cat([around[:, :context_epochs], inside, around[:, context_epochs:]], 1)
                for around, inside in zip(batch.night_context, (spectra, weights), strict=True)
            )
        weights = weights.unsqueeze(-1)
        # A sample of the night around a training sequence is too sparse to follow a gain by.
        if not spec.causal and (context_epochs or not spec.recovers):
            return background(spectra, weights)
        if not spec.recovers:
            level = exponential_background(spectra, weights, math.inf, True, running_state)
        elif spec.causal:
            gain = live_gain(spectra, weights, running_state)
            level = exponential_background(
                spectra - gain, weights, LIVE_MEMORY_EPOCHS, True, running_state
            )
            level = level + gain
        else:
            gain = gain_changes(spectra, weights)
            level = exponential_background(spectra - gain, weights, MEMORY_EPOCHS, False) + gain
        return level[:, context_epochs : context_epochs + epochs] if context_epochs else level

    def _add_channel_embedding(self, encoded: Tensor, batch: Sequences) -> Tensor:
        """Add an embedding of each channel's kind and electrodes, and narrow to `spec.width`."""
        kinds = one_hot_kind(batch.montage)[..., :3]
        electrodes = batch.montage[..., ACTIVE_COLUMNS.start :]
        identity = self.embedding(torch.cat([kinds, electrodes], -1)).unsqueeze(1)
        return self.narrow(silu(encoded + identity))

    def _split_nodes_and_edges(
        self, nodes: Tensor, batch: Sequences
    ) -> tuple[Tensor, Tensor | None]:
        """Return the node features in `nodes`, and edge features from its amplitudes or None."""
        if self.edges is None:
            return nodes, None
        features = nodes[..., : self.spec.width]
        amplitudes = nodes[..., self.spec.width :].detach()
        if batch.edge_index is None:
            return features, self.edges.dense(amplitudes, None, batch.mask, self.edge_mask(batch))
        return features, self.edges(
            amplitudes.flatten(0, 2),
            batch.edge_index,
            None,
            batch.epoch_index,
            batch.mask.flatten(),
            batch.mask.size(0) * batch.mask.size(1),
        )

    def score_edges(self, nodes: Tensor, batch: Sequences) -> Tensor:
        nodes, edge_attr = self._split_nodes_and_edges(nodes, batch)
        if batch.edge_index is None:
            return self.body.dense_scores(nodes, edge_attr)
        return self.body.adjacency.scores(nodes.flatten(0, 2), batch.edge_index, edge_attr)

    def _mix_channels(self, nodes: Tensor, batch: Sequences) -> SpatialOutput:
        """Convolve over each epoch's channel graph and pool it, on dense tensors or on edges."""
        nodes, edge_attr = self._split_nodes_and_edges(nodes, batch)
        if batch.edge_index is None:
            return self.body.mix_channels_dense(nodes, batch.mask, self.edge_mask(batch), edge_attr)
        sequences, epochs, _ = batch.mask.shape
        flat = self.body.mix_channels(
            nodes.flatten(0, 2),
            batch.edge_index,
            batch.epoch_index,
            sequences * epochs,
            batch.mask.flatten(),
            edge_attr,
        )
        pooled = flat.epochs.reshape(sequences, epochs, self.spec.width)
        return SpatialOutput(pooled, flat.nodes.reshape(nodes.shape), flat.scores)

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        mixed = self._mix_channels(nodes, batch)
        epochs = self.body.mix_epochs(mixed.epochs, batch.lengths)
        return Output(self.body.head(epochs), epochs, mixed.nodes, mixed.scores)

    @property
    def _running_state_size(self) -> int:
        """How many running sums a live stream keeps for each channel.

        They serve the artefact detector, and the estimate of the spectrum in quiet epochs.
        """
        size = self.detector.running_state_size if self.detector else 0
        if self.spec.relative:
            # Each iteration keeps a sum and a count for each band, but the first has one count.
            size += (2 * BACKGROUND_ITERATIONS - 1) * self.spec.features + 1
            if self.spec.recovers:
                size += 2  # The running gain has one sum and one count.
        return size

    def initial_state(self) -> Tensor:
        """Return a stream's first state, in which the body's rows precede the `RunningState`."""
        columns = self.spec.width + 1
        running_values = self._running_state_size * len(self.spec.channels)
        running_rows = running_values // columns + 1 if running_values else 0
        return torch.zeros(STATE_ROWS + running_rows, columns)

    def unpack_running_state(self, state: Tensor, channels: int) -> RunningState | None:
        """Return the running means in a stream's `state`, or None if the network keeps none."""
        if not self._running_state_size:
            return None
        values = _flatten_to_size(state[STATE_ROWS:], channels * self._running_state_size)
        return RunningState(values.reshape(-1, self._running_state_size))

    def classify_stream(
        self, encodings: Tensor, batch: Sequences, state: Tensor, running_state: RunningState | None
    ) -> tuple[Tensor, Tensor]:
        """Return a causal network's logits for the epochs after `state`, and the next state."""
        nodes = self.node_features(encodings, batch, running_state)
        epochs = self._mix_channels(nodes, batch).epochs[0]
        logits, body_rows = self.body.classify_stream(epochs, state)
        if running_state is None:
            return logits, body_rows
        columns = self.spec.width + 1
        size = (encodings.size(2) * self._running_state_size // columns + 1) * columns
        running_rows = _flatten_to_size(running_state.next_values(), size).reshape(-1, columns)
        return logits, torch.cat([body_rows, running_rows])


def _flatten_to_size(values: Tensor, size: int) -> Tensor:
    """Flatten `values`, and cut or zero-pad them to `size`, so a state of any size is accepted."""
    return nn.functional.pad(values.flatten(), (0, size))[:size]
