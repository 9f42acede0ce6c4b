"""A causal student split into three small steps of fixed shape, for a microcontroller.

The steps call the network's own modules, so no part of the network is implemented twice.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph_kd.data.preprocessing import SAMPLES_PER_SECOND, Spectrogram
from stgraph_kd.data.quality import SignalQuality, frame_inverse_kurtosis
from stgraph_kd.exporting.deployed import as_sequence, classify_encodings
from stgraph_kd.models import Network
from stgraph_kd.sleep import FRAME_SAMPLES


class FrameStep(nn.Module):
    """Maps one channel's frame [1, sample] to its band powers, and each second's max and min.

    With `with_shapes` it also returns the inverse kurtosis, which format 3's fixed tests need.
    """

    def __init__(self, spectrogram: Spectrogram, with_shapes: bool) -> None:
        super().__init__()
        self.band_power = spectrogram.band_power
        self.with_shapes = with_shapes

    def forward(self, frame: Tensor) -> tuple[Tensor, ...]:
        seconds = frame.reshape(FRAME_SAMPLES // SAMPLES_PER_SECOND, SAMPLES_PER_SECOND)
        shapes = [frame_inverse_kurtosis(frame)] if self.with_shapes else []
        return self.band_power.factored(frame), seconds.amax(1), seconds.amin(1), *shapes


class ChannelStep(nn.Module):
    """Maps the outputs of `FrameStep` for one channel's epoch to that channel's encoding.

    The montage is the first input, unless there is only one channel. If the network has fixed tests
    of artefact rejection, their scores are a second output.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.tests = SignalQuality() if network.screen else None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        # A single channel's montage is a constant, which saves flash.
        if len(network.spec.channels) == 1:
            inputs = (network.channel_graph.montage, *inputs)
        montage, power, highest, lowest, *shapes = inputs
        assert isinstance(network.front, Spectrogram)
        spectrogram = network.front.from_power(power)
        present = network.front.is_not_flat(highest, lowest)
        batch = as_sequence(spectrogram[None, None], present[None], montage)
        parts = [network.encode_epochs(batch).flatten()]
        if network.detector:
            parts.append(network.detector.describe(spectrogram[None], montage)[0])
        scores = [self.tests.scores(spectrogram, *shapes)] if self.tests else []
        return torch.cat([*parts, present.float()]), *scores


class EpochStep(nn.Module):
    """Maps all channels' encodings and the state to the probabilities, quality and next state."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, encodings: Tensor, state: Tensor, *scores: Tensor) -> Sequence[Tensor]:
        montage = self.network.channel_graph.montage
        if scores:
            passed = self.network.passes_artefact_rejection(
                scores[0], encodings[..., -1] > 0, montage
            )
            encodings = torch.cat([encodings[..., :-1], passed.float().unsqueeze(-1)], -1)
        return classify_encodings(self.network, encodings, montage, state)
