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
_POWER_FLOOR = 1e-3


class Preprocessing(nn.Module):
    """The base class, which passes the features of a feature night through unchanged."""

    name = "features"
    #: False where the last axis is time, so that all of it shares one scale.
    has_features = True

    def present(self, x: Tensor) -> Tensor:
        """Return a mask [..., channel] that is false where a channel of the input is flat."""
        return x.abs().amax(-1) > 0

    def forward(self, x: Tensor) -> Tensor:
        return x


class Signals(Preprocessing):
    """Pass raw signals through unchanged, and find flat epochs by their peak-to-peak amplitude."""

    name = "signals"
    has_features = False

    def present(self, x: Tensor) -> Tensor:
        # Exported, a slice of the signals themselves would be a copy of the night.
        seconds = x.reshape(*x.shape[:-1], EPOCH_SAMPLES // SAMPLES_PER_SECOND, SAMPLES_PER_SECOND)
        highest = seconds.amax(-1)
        lowest = seconds.amin(-1)
        is_plausible = highest.amax(-1) - lowest.amin(-1) < ABSURD_MICROVOLTS
        return self.is_not_flat(highest, lowest) & is_plausible

    @staticmethod
    def is_not_flat(highest: Tensor, lowest: Tensor) -> Tensor:
        """Return whether an epoch is not flat, from its extremes [..., second] in microvolts."""
        return highest[..., 1:-1].amax(-1) - lowest[..., 1:-1].amin(-1) >= FLAT_MICROVOLTS


class _BandPowerFeatures(Signals):
    """The base class of features that are computed from each frame's power in bands."""

    has_features = True

    def __init__(self, bands: list[tuple[float, float]]) -> None:
        super().__init__()
        self.band_power = BandPower(bands)

    def forward(self, x: Tensor) -> Tensor:
        power = self.band_power(x.reshape(-1, FRAME_SAMPLES))
        bands = len(self.band_power.band_weights)
        return self.from_power(power.reshape(*x.shape[:-1], FRAMES, bands))

    def from_power(self, power: Tensor) -> Tensor:
        """Return the features of band power [..., frame, band] in square microvolts."""
        raise NotImplementedError


class Spectrogram(_BandPowerFeatures):
    """Log power [..., 16, band]: of the whole epoch, and then of its 15 frames."""

    name = "spectrogram"
    EDGES = (0.5, 1, 1.5, 2, *range(3, 17), 18, 20, 23, 26, 30, 35, 40)

    def __init__(self) -> None:
        super().__init__(list(pairwise(self.EDGES)))

    def from_power(self, power: Tensor) -> Tensor:
        return (torch.cat([power.mean(-2, keepdim=True), power], -2) + _POWER_FLOOR).log()


class DifferentialEntropy(_BandPowerFeatures):
    """GraphSleepNet's features [..., 9]: the entropy of a Gaussian with each band's power."""

    name = "entropy"

    def __init__(self) -> None:
        super().__init__(
            [(0.5, 4), (2, 6), (4, 8), (6, 11), (8, 14), (11, 22), (14, 31), (22, 40), (31, 50)]
        )

    def from_power(self, power: Tensor) -> Tensor:
        return (2 * math.pi * math.e * (power.mean(-2) + _POWER_FLOOR)).log() / 2


_PREPROCESSINGS = {
    kind.name: kind for kind in (Preprocessing, Signals, Spectrogram, DifferentialEntropy)
}


def make_preprocessing(name: str) -> Preprocessing:
    return look_up(_PREPROCESSINGS, name, "preprocessing")()
