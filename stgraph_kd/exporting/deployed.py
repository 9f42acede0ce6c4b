"""A network with its preprocessing, as modules of plain tensors that can be traced."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph_kd.data import Sequences
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.quality import SignalQuality
from stgraph_kd.models import Network
from stgraph_kd.models.adapted import AdaptedGraphModel
from stgraph_kd.models.detector import DESCRIPTION_SIZE
from stgraph_kd.models.sleep_stgcn import SleepSTGCN
from stgraph_kd.sleep import MIN_QUALITY, STAGES
from stgraph_kd.staging.card import EARLIER_ENCODINGS, MONTAGE, STATE


class EpochEncoder(nn.Module):
    """Signals [epoch, channel, sample] to [epoch, channel, feature], each epoch by itself.

    The network's own features come first, and then what its detector describes, if it has one.
    The last is 1 for a live channel, 0 for a flat one, and -1 for one that fails a fixed test.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.spectrogram = (
            network.front if isinstance(network.front, Spectrogram) else Spectrogram()
        )
        self.tests = SignalQuality(self.spectrogram) if network.screen else None

    def forward(self, signals: Tensor, montage: Tensor | None = None) -> Tensor:
        montage = self.network.channel_graph.montage if montage is None else montage
        return self.encode_epochs(*self.preprocess(signals, montage), montage)

    def preprocess(self, signals: Tensor, montage: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's input, and all that follows its own features."""
        network = self.network
        live = present = network.front.present(signals)
        x = spectrogram = _where_present(network.front(signals), present)
        if (network.detector or self.tests) and network.front is not self.spectrogram:
            spectrogram = _where_present(self.spectrogram(signals), present)
        if self.tests:
            live = network.passes_artefact_rejection(
                self.tests(signals, spectrogram), present, montage
            )
        flags = (2 * live.float() - present.float()).unsqueeze(-1)
        if network.detector is None:
            return x, flags
        return x, torch.cat([network.detector.describe(spectrogram, montage), flags], -1)

    def encode_epochs(self, x: Tensor, rest: Tensor, montage: Tensor) -> Tensor:
        encodings = self.network.encode_epochs(as_sequence(x, rest[..., -1] > 0, montage))[0]
        return torch.cat([encodings, rest], -1)


def _where_present(values: Tensor, present: Tensor) -> Tensor:
    """A product with zero would not stop what has overflowed."""
    return torch.where(present[(..., *[None] * (values.dim() - 2))], values, 0.0)


class DeployedNetwork(nn.Module):
    """One night [epoch, channel, sample] to what `classify_encodings` returns.

    Args:
        optional: The names of the further inputs, in their order.
    """

    def __init__(self, network: Network, optional: Sequence[str] = ()) -> None:
        super().__init__()
        # The exported file names its weights after this attribute.
        self.summariser = EpochEncoder(network)
        self.optional = optional

    def forward(self, signals: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        network = self.summariser.network
        inputs = dict(zip(self.optional, given, strict=True))
        montage = inputs.get(MONTAGE, network.channel_graph.montage)
        encodings = self.summariser(signals, montage)
        if EARLIER_ENCODINGS in inputs:
            values = torch.cat([inputs[EARLIER_ENCODINGS], encodings.flatten()])
            encodings = values.reshape(-1, encodings.size(1), int(encodings.size(2)))
        return classify_encodings(network, encodings, montage, inputs.get(STATE))


def classify_encodings(
    network: Network, encodings: Tensor, montage: Tensor, state: Tensor | None
) -> tuple[Tensor, ...]:
    """Return the probabilities, each channel's quality, and after a `state` the next one."""
    running_state = None
    if isinstance(network, SleepSTGCN) and state is not None:
        running_state = network.unpack_running_state(state, encodings.size(1))
    x = encodings[..., :-1]
    flags = encodings[..., -1]
    trust = usable = flags > 0
    quality = torch.maximum(flags, -MIN_QUALITY * flags)
    if network.detector:
        descriptions = x[None, ..., -DESCRIPTION_SIZE:]
        assessment = network.detector(descriptions, usable[None], montage, running_state)
        quality = assessment.quality[0]
        trust = assessment.trust[0]
        usable = trust > 0
        x = x[..., :-DESCRIPTION_SIZE]
        if network.FIXED_MONTAGE:  # It reads zeros for a lost channel, as in training.
            x = x * usable.unsqueeze(-1)

    batch = as_sequence(x, usable, montage)
    if has_edge_list(network):
        batch = network.with_own_edges(batch)
    next_state: list[Tensor] = []
    if isinstance(network, SleepSTGCN) and state is not None:
        logits, *next_state = network.classify_stream(batch.x, batch, state, running_state)
    else:
        logits = network.classify(network.node_features(batch.x, batch), batch).logits
    return network.probabilities(logits.reshape(-1, len(STAGES)), trust), quality, *next_state


def as_sequence(x: Tensor, mask: Tensor, montage: Tensor) -> Sequences:
    """One unscored night as a batch."""
    ones = torch.ones_like(mask[None, :, 0], dtype=torch.long)
    return Sequences(x.unsqueeze(0), mask.unsqueeze(0), montage.unsqueeze(0), ones.sum(1), -ones)


def has_edge_list(network: Network) -> bool:
    return isinstance(network, AdaptedGraphModel) or bool(
        network.spec.neighbours and network.TAKES_EDGE_LISTS
    )
