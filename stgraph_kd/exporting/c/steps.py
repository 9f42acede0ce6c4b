"""A causal student as three small steps of fixed shape, for a microcontroller.

They call the network's own modules, so nothing of it is written twice.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph_kd.data.preprocessing import SECOND, Spectrogram
from stgraph_kd.data.quality import SignalQuality, wave_shapes
from stgraph_kd.exporting.deployed import as_sequence, conclude
from stgraph_kd.models import Network
from stgraph_kd.sleep import FRAME_SAMPLES


class FrameStep(nn.Module):
    """One channel's frame [1, sample] to its power in bands and its extremes.

    For the fixed tests of format 3, its shapes follow.
    """

    def __init__(self, front: Spectrogram, with_shapes: bool) -> None:
        super().__init__()
        self.band_power = front.band_power
        self.with_shapes = with_shapes

    def forward(self, frame: Tensor) -> tuple[Tensor, ...]:
        seconds = frame.reshape(FRAME_SAMPLES // SECOND, SECOND)
        shapes = [wave_shapes(frame)] if self.with_shapes else []
        return self.band_power.factored(frame), seconds.amax(1), seconds.amin(1), *shapes


class ChannelStep(nn.Module):
    """What `FrameStep` made of one channel's epoch, to its summary. Fixed tests' scores follow."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.tests = SignalQuality() if network.screen else None

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        # A single channel's montage is a constant, which saves flash.
        has_one = len(network.spec.channels) == 1
        montage, power, highest, lowest, *shapes = (
            (network.channel_graph.montage, *given) if has_one else given
        )
        assert isinstance(network.front, Spectrogram)
        spectrogram = network.front.of_power(power)
        present = network.front.spans_enough(highest, lowest)
        batch = as_sequence(spectrogram[None, None], present[None], montage)
        parts = [network.summarise(batch).flatten()]
        if network.detector:
            parts.append(network.detector.describe(spectrogram[None], montage)[0])
        scores = [self.tests.scores(spectrogram, *shapes)] if self.tests else []
        return torch.cat([*parts, present.float()]), *scores


class EpochStep(nn.Module):
    """All channels' summaries and the state, to what `conclude` returns."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, summaries: Tensor, state: Tensor, *scores: Tensor) -> Sequence[Tensor]:
        montage = self.network.channel_graph.montage
        if scores:
            passed = self.network.passes_screen(scores[0], summaries[..., -1] > 0, montage)
            summaries = torch.cat([summaries[..., :-1], passed.float().unsqueeze(-1)], -1)
        return conclude(self.network, summaries, montage, state)
