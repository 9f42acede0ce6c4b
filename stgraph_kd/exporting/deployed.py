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
    """Encodes each epoch by itself, from [epoch, channel, sample] to [epoch, channel, feature].

    The network's features come first, followed by the artefact detector's if it has one. The last
    feature is 1 for a usable channel, 0 for a flat one, and -1 for one that fails the fixed tests
    of artefact rejection.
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
        """Return the network's input, and the extra features: the detector's and the flag."""
        network = self.network
        live = present = network.front.present(signals)
        x = spectrogram = _zero_absent_channels(network.front(signals), present)
        if (network.detector or self.tests) and network.front is not self.spectrogram:
            spectrogram = _zero_absent_channels(self.spectrogram(signals), present)
        if self.tests:
            live = network.passes_artefact_rejection(
                self.tests(signals, spectrogram), present, montage
            )
        flags = (2 * live.float() - present.float()).unsqueeze(-1)
        if network.detector is None:
            return x, flags
        return x, torch.cat([network.detector.describe(spectrogram, montage), flags], -1)

    def encode_epochs(self, x: Tensor, extra_features: Tensor, montage: Tensor) -> Tensor:
        """Encode the output of `preprocess`, and append its extra features."""
        is_usable = extra_features[..., -1] > 0
        encodings = self.network.encode_epochs(as_sequence(x, is_usable, montage))[0]
        return torch.cat([encodings, extra_features], -1)


def _zero_absent_channels(values: Tensor, present: Tensor) -> Tensor:
    """Zero [epoch, channel, ...] where not `present`. A product would keep an overflow as NaN."""
    return torch.where(present[(..., *[None] * (values.dim() - 2))], values, 0.0)


class DeployedNetwork(nn.Module):
    """The exported module, from one night [epoch, channel, sample] to `classify_encodings`.

    `optional` has the names of the inputs after the signals, in their order.
    """

    def __init__(self, network: Network, optional: Sequence[str] = ()) -> None:
        super().__init__()
        # The exported file names its weights after this attribute.
        self.summariser = EpochEncoder(network)
        self.optional = optional

    def forward(self, signals: Tensor, *optional_inputs: Tensor) -> tuple[Tensor, ...]:
        network = self.summariser.network
        inputs = dict(zip(self.optional, optional_inputs, strict=True))
        montage = inputs.get(MONTAGE, network.channel_graph.montage)
        encodings = self.summariser(signals, montage)
        if EARLIER_ENCODINGS in inputs:
            values = torch.cat([inputs[EARLIER_ENCODINGS], encodings.flatten()])
            encodings = values.reshape(-1, encodings.size(1), int(encodings.size(2)))
        return classify_encodings(network, encodings, montage, inputs.get(STATE))


def classify_encodings(
    network: Network, encodings: Tensor, montage: Tensor, state: Tensor | None
) -> tuple[Tensor, ...]:
    """Return the probabilities, the quality and, given a `state`, the next state of one night."""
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
        if network.FIXED_MONTAGE:  # Such a model reads zeros for a lost channel, as in training.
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
    """Wrap one night [epoch, channel, ...] as a batch of one sequence without labels."""
    ones = torch.ones_like(mask[None, :, 0], dtype=torch.long)
    return Sequences(x.unsqueeze(0), mask.unsqueeze(0), montage.unsqueeze(0), ones.sum(1), -ones)


def has_edge_list(network: Network) -> bool:
    """Return whether the network passes messages over an `edge_index`, and not a dense matrix."""
    return isinstance(network, AdaptedGraphModel) or bool(
        network.spec.neighbours and network.TAKES_EDGE_LISTS
    )
