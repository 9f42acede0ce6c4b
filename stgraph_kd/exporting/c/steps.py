"""A causal student as three small steps of fixed shape, for a microcontroller.

They call the network's own modules, so nothing of it is written twice.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from stgraph_kd.data.preprocessing import SECOND, Spectrogram
from stgraph_kd.data.quality import SignalQuality, wave_shapes
from stgraph_kd.exporting.deployed import as_sequence, conclude
from stgraph_kd.models import Network
from stgraph_kd.sleep import FRAME_SAMPLES


class FrameStep(nn.Module):
    """One channel's frame [1, sample] to its power in bands, its shapes and its extremes."""

    def __init__(self, front: Spectrogram) -> None:
        super().__init__()
        self.band_power = front.band_power

    def forward(self, frame: Tensor) -> tuple[Tensor, ...]:
        seconds = frame.reshape(FRAME_SAMPLES // SECOND, SECOND)
        power = self.band_power.factored(frame)
        return power, wave_shapes(frame), seconds.amax(1), seconds.amin(1)


class ChannelStep(nn.Module):
    """What `FrameStep` made of one channel's epoch, to its summary and its quality."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.quality = SignalQuality()

    def forward(
        self, power: Tensor, shapes: Tensor, highest: Tensor, lowest: Tensor, montage: Tensor
    ) -> tuple[Tensor, ...]:
        front = self.network.front
        assert isinstance(front, Spectrogram)
        spectrogram = front.of_power(power)
        present = front.spans_enough(highest, lowest)
        batch = as_sequence(spectrogram[None, None], present[None], montage)
        scores = self.quality.scores(spectrogram, shapes)
        return self.network.summarise(batch).flatten(), scores, present.float()


class EpochStep(nn.Module):
    """All channels' results and the state, to the probabilities and the next state.

    Args:
        names: Of its inputs. A network that screens nothing has no `scores`.
    """

    def __init__(self, network: Network, names: Sequence[str]) -> None:
        super().__init__()
        self.network = network
        self.names = names

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.names, given, strict=True))
        montage = self.network.channel_graph.montage
        usable = inputs["present"] > 0
        if self.network.screen:
            usable = self.network.usable(inputs["scores"], usable, montage)
        batch = as_sequence(inputs["summaries"], usable, montage)
        return conclude(self.network, batch, inputs["state"])
