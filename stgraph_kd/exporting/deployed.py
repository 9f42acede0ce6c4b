"""A network with its preprocessing, as modules of plain tensors that can be traced."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph_kd.data import Sequences
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.quality import SignalQuality
from stgraph_kd.models import Network
from stgraph_kd.models.adapted import AdaptedGraphModel
from stgraph_kd.models.sleep_stgcn import SleepSTGCN
from stgraph_kd.staging.card import EARLIER, MONTAGE, STATE


class Summariser(nn.Module):
    """Signals [epoch, channel, sample] to [epoch, channel, feature], each epoch by itself.

    The last feature is 1 for a usable channel, 0 for a flat one, and -1 for one that is not EEG.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.quality = SignalQuality() if network.screen else None
        if self.quality and isinstance(network.front, Spectrogram):
            self.quality.spectrogram = network.front

    def forward(self, signals: Tensor, montage: Tensor | None = None) -> Tensor:
        montage = self.network.channel_graph.montage if montage is None else montage
        return self.summarise(*self.preprocess(signals, montage), montage)

    def preprocess(self, signals: Tensor, montage: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Without learned weights: the network's input, what is usable, and what is not flat."""
        network = self.network
        x = network.front(signals)
        usable = present = network.front.present(signals)
        if self.quality:
            scores = self.quality(signals, x if isinstance(network.front, Spectrogram) else None)
            usable = network.usable(scores, present, montage)
        return x, usable, present

    def summarise(self, x: Tensor, usable: Tensor, present: Tensor, montage: Tensor) -> Tensor:
        summaries = self.network.summarise(as_sequence(x, usable, montage))[0]
        flags = 2 * usable.float() - present.float()
        return torch.cat([summaries, flags.unsqueeze(-1)], -1)


class Deployed(nn.Module):
    """One night [epoch, channel, sample] to its probabilities, and perhaps its next state.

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
        usable = summaries[..., -1] > 0
        return conclude(
            network, as_sequence(summaries[..., :-1], usable, montage), inputs.get(STATE)
        )


def conclude(network: Network, batch: Sequences, state: Tensor | None) -> tuple[Tensor, ...]:
    """From one sequence whose `x` are summaries."""
    if has_edge_list(network):
        batch = network.with_own_edges(batch)
    next_state: list[Tensor] = []
    if isinstance(network, SleepSTGCN) and state is not None:
        logits, *next_state = network.resume(batch.x, batch, state)
    else:
        logits = network.relate(network.as_nodes(batch.x, batch), batch).logits
    return network.probabilities(logits, batch.mask)[0], *next_state


def as_sequence(x: Tensor, mask: Tensor, montage: Tensor) -> Sequences:
    """One unscored night as a batch."""
    ones = torch.ones_like(mask[None, :, 0], dtype=torch.long)
    return Sequences(x.unsqueeze(0), mask.unsqueeze(0), montage.unsqueeze(0), ones.sum(1), -ones)


def has_edge_list(network: Network) -> bool:
    return isinstance(network, AdaptedGraphModel) or bool(
        network.spec.neighbours and network.TAKES_EDGE_LISTS
    )
