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
from stgraph_kd.sleep import LEAST_QUALITY, STAGES
from stgraph_kd.staging.card import EARLIER, MONTAGE, STATE


class Summariser(nn.Module):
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
        return self.summarise(*self.preprocess(signals, montage), montage)

    def preprocess(self, signals: Tensor, montage: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's input, and all that follows its own features."""
        network = self.network
        live = present = network.front.present(signals)
        x = spectrogram = _where_present(network.front(signals), present)
        if (network.detector or self.tests) and network.front is not self.spectrogram:
            spectrogram = _where_present(self.spectrogram(signals), present)
        if self.tests:
            live = network.passes_screen(self.tests(signals, spectrogram), present, montage)
        flags = (2 * live.float() - present.float()).unsqueeze(-1)
        if network.detector is None:
            return x, flags
        return x, torch.cat([network.detector.describe(spectrogram, montage), flags], -1)

    def summarise(self, x: Tensor, rest: Tensor, montage: Tensor) -> Tensor:
        summaries = self.network.summarise(as_sequence(x, rest[..., -1] > 0, montage))[0]
        return torch.cat([summaries, rest], -1)


def _where_present(values: Tensor, present: Tensor) -> Tensor:
    """A product with zero would not stop what has overflowed."""
    return torch.where(present[(..., *[None] * (values.dim() - 2))], values, 0.0)


class Deployed(nn.Module):
    """One night [epoch, channel, sample] to what `conclude` returns.

    Args:
        optional: The names of the further inputs, in their order.
    """

    def __init__(self, network: Network, optional: Sequence[str] = ()) -> None:
        super().__init__()
        self.summariser = Summariser(network)
        self.optional = optional

    def forward(self, signals: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        network = self.summariser.network
        inputs = dict(zip(self.optional, given, strict=True))
        montage = inputs.get(MONTAGE, network.channel_graph.montage)
        summaries = self.summariser(signals, montage)
        if EARLIER in inputs:
            values = torch.cat([inputs[EARLIER], summaries.flatten()])
            summaries = values.reshape(-1, summaries.size(1), int(summaries.size(2)))
        return conclude(network, summaries, montage, inputs.get(STATE))


def conclude(
    network: Network, summaries: Tensor, montage: Tensor, state: Tensor | None
) -> tuple[Tensor, ...]:
    """Return the probabilities, each channel's quality, and after a `state` the next one."""
    carried = None
    if isinstance(network, SleepSTGCN) and state is not None:
        carried = network.carried(state, summaries.size(1))
    x = summaries[..., :-1]
    flags = summaries[..., -1]
    trust = usable = flags > 0
    quality = torch.maximum(flags, -LEAST_QUALITY * flags)
    if network.detector:
        descriptions = x[None, ..., -DESCRIPTION_SIZE:]
        verdict = network.detector(descriptions, usable[None], montage, carried)
        quality = verdict.quality[0]
        trust = verdict.trust[0]
        usable = trust > 0
        x = x[..., :-DESCRIPTION_SIZE]
        if network.FIXED_MONTAGE:  # It reads zeros for a lost channel, as in training.
            x = x * usable.unsqueeze(-1)

    batch = as_sequence(x, usable, montage)
    if has_edge_list(network):
        batch = network.with_own_edges(batch)
    next_state: list[Tensor] = []
    if isinstance(network, SleepSTGCN) and state is not None:
        logits, *next_state = network.resume(batch.x, batch, state, carried)
    else:
        logits = network.relate(network.as_nodes(batch.x, batch), batch).logits
    return network.probabilities(logits.reshape(-1, len(STAGES)), trust), quality, *next_state


def as_sequence(x: Tensor, mask: Tensor, montage: Tensor) -> Sequences:
    """One unscored night as a batch."""
    ones = torch.ones_like(mask[None, :, 0], dtype=torch.long)
    return Sequences(x.unsqueeze(0), mask.unsqueeze(0), montage.unsqueeze(0), ones.sum(1), -ones)


def has_edge_list(network: Network) -> bool:
    return isinstance(network, AdaptedGraphModel) or bool(
        network.spec.neighbours and network.TAKES_EDGE_LISTS
    )
