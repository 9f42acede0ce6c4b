"""The default sleep model. No weight depends on the montage or on the length of the night."""

from typing import Any, ClassVar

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
from stgraph_kd.models.scaler import BOUND, one_hot_kind
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.stgcn import STATE_ROWS, STGCN, Mixed
from stgraph_kd.sleep import STAGES

# Formats 1 to 3 stored the body's layers beside the encoder.
_BODY_LAYERS = ("adjacency.", "spatial.", "pooling.", "temporal.", "recurrent.", "head.")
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


class SleepSTGCN(Network):
    """`STGCN` behind an encoder of each channel's spectrogram, signal or features."""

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
        dropout = 0.1 if width >= 24 else 0.0
        self.body = STGCN(None, width, len(STAGES), causal=spec.causal, dropout=dropout)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name in [name for name in state if name.removeprefix(prefix).startswith(_BODY_LAYERS)]:
            state[f"{prefix}body.{name.removeprefix(prefix)}"] = state.pop(name)
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def learning_rate(self) -> float:
        return 0.04 / self.spec.width**0.5

    def hidden_matrices(self) -> list[nn.Parameter]:
        layers = nn.ModuleList([self.encoder, self.narrow, self.body.spatial, self.body.temporal])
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
        if batch.edge_index is None:
            return self.body.dense_scores(nodes)
        return self.body.adjacency.scores(nodes.flatten(0, 2), batch.edge_index)

    def _mix_channels(self, nodes: Tensor, batch: Sequences) -> Mixed:
        if batch.edge_index is None:
            return self.body.mix_channels_dense(nodes, batch.mask, self.edge_mask(batch))
        sequences, epochs, _ = batch.mask.shape
        flat = self.body.mix_channels(
            nodes.flatten(0, 2),
            batch.edge_index,
            batch.epoch_index,
            sequences * epochs,
            batch.mask.flatten(),
        )
        pooled = flat.epochs.reshape(sequences, epochs, self.spec.width)
        return Mixed(pooled, flat.nodes.reshape(nodes.shape), flat.scores)

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        mixed = self._mix_channels(nodes, batch)
        epochs = self.body.mix_epochs(mixed.epochs, batch.lengths)
        return Output(self.body.head(epochs), epochs, mixed.nodes, mixed.scores)

    def initial_state(self) -> Tensor:
        """The body's state, and then the sums for the background, if the network reads one."""
        sums = 2 * DEPTH * len(self.spec.channels) * self.spec.features if self.spec.relative else 0
        columns = self.spec.width + 1
        return torch.zeros(STATE_ROWS + sums // columns + bool(sums), columns)

    def resume(self, summaries: Tensor, batch: Sequences, state: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of a causal network for one sequence that goes on from `state`."""
        nodes = summaries
        further_rows = []
        if self.spec.relative:
            spectra = summaries[..., : self.spec.features]
            sums = _fitted(state[STATE_ROWS:], 2 * DEPTH * spectra.size(2) * self.spec.features)
            sums = sums.reshape(2 * DEPTH, -1, self.spec.features)
            level, sums = running_background(spectra, batch.mask.unsqueeze(-1).float(), sums)
            nodes = self._against(level, summaries, batch)
            columns = self.spec.width + 1
            size = (2 * DEPTH * spectra.size(2) * self.spec.features // columns + 1) * columns
            further_rows.append(_fitted(sums, size).reshape(-1, columns))

        logits, own_rows = self.body.resume(self._mix_channels(nodes, batch).epochs[0], state)
        return logits, torch.cat([own_rows, *further_rows])


def _fitted(values: Tensor, size: int) -> Tensor:
    """Flat, and cut or filled with zeros to `size`. So a first state of any size will do."""
    return torch.cat([values.flatten(), values.new_zeros(size)])[:size]
