"""Fixed transforms between a night and a network.

They have no parameters, so training caches their output. They are torch modules, so they are
exported with the network.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from stgraph_kd.data.spectrum import BandPower
from stgraph_kd.errors import look_up
from stgraph_kd.sleep import (
    ABSURD_MICROVOLTS,
    EPOCH_SECONDS,
    FLAT_MICROVOLTS,
    FRAME_SAMPLES,
    FRAMES,
    SFREQ,
)

SAMPLES_PER_SECOND = round(SFREQ)
EPOCH_SAMPLES = EPOCH_SECONDS * SAMPLES_PER_SECOND
_LEAST_POWER = 1e-3


class Preprocessing(nn.Module):
    """Feature nights, as they are."""

    name = "features"
    #: False where the last axis is time, so that all of it shares one scale.
    has_features = True

    def present(self, x: Tensor) -> Tensor:
        """[..., channel]: whether each channel of the night's own values holds anything."""
        return x.abs().amax(-1) > 0

    def forward(self, x: Tensor) -> Tensor:
        return x


class Signals(Preprocessing):
    """Signals, as they are."""

    name = "signals"
    has_features = False

    def present(self, x: Tensor) -> Tensor:
        # Exported, a slice of the signals themselves would be a copy of the night.
        seconds = x.reshape(*x.shape[:-1], EPOCH_SAMPLES // SAMPLES_PER_SECOND, SAMPLES_PER_SECOND)
        highest = seconds.amax(-1)
        lowest = seconds.amin(-1)
        is_signal = highest.amax(-1) - lowest.amin(-1) < ABSURD_MICROVOLTS
        return self.is_not_flat(highest, lowest) & is_signal

    @staticmethod
    def is_not_flat(highest: Tensor, lowest: Tensor) -> Tensor:
        """`present`, from the extremes [..., second] of an epoch."""
        return highest[..., 1:-1].amax(-1) - lowest[..., 1:-1].amin(-1) >= FLAT_MICROVOLTS


class _OfBandPower(Signals):
    has_features = True

    def __init__(self, bands: list[tuple[float, float]]) -> None:
        super().__init__()
        self.band_power = BandPower(bands)

    def forward(self, x: Tensor) -> Tensor:
        power = self.band_power(x.reshape(-1, FRAME_SAMPLES))
        return self.from_power(
            power.reshape(*x.shape[:-1], FRAMES, len(self.band_power.band_weights))
        )

    def from_power(self, power: Tensor) -> Tensor:
        """From square microvolts [..., frame, band]."""
        raise NotImplementedError


class Spectrogram(_OfBandPower):
    """Log power [..., 16, band]: of the whole epoch, and then of its 15 frames."""

    name = "spectrogram"
    EDGES = (0.5, 1, 1.5, 2, *range(3, 17), 18, 20, 23, 26, 30, 35, 40)

    def __init__(self) -> None:
        super().__init__(list(pairwise(self.EDGES)))

    def from_power(self, power: Tensor) -> Tensor:
        return (torch.cat([power.mean(-2, keepdim=True), power], -2) + _LEAST_POWER).log()


class DifferentialEntropy(_OfBandPower):
    """GraphSleepNet's features [..., 9]: the entropy of a Gaussian with each band's power."""

    name = "entropy"

    def __init__(self) -> None:
        super().__init__(
            [(0.5, 4), (2, 6), (4, 8), (6, 11), (8, 14), (11, 22), (14, 31), (22, 40), (31, 50)]
        )

    def from_power(self, power: Tensor) -> Tensor:
        return (2 * math.pi * math.e * (power.mean(-2) + _LEAST_POWER)).log() / 2


_KINDS = {kind.name: kind for kind in (Preprocessing, Signals, Spectrogram, DifferentialEntropy)}


def make_preprocessing(name: str) -> Preprocessing:
    return look_up(_KINDS, name, "preprocessing")()
