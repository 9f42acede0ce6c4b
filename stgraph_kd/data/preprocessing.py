"""Fixed transforms between a night and a network.

They have no parameters, so training caches their output. They are torch modules, so they are
exported with the network.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from stgraph_kd.errors import choose
from stgraph_kd.sleep import EPOCH_SECONDS, FLAT_MICROVOLTS, SFREQ

SECOND = round(SFREQ)
EPOCH_SAMPLES = EPOCH_SECONDS * SECOND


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
        seconds = x.reshape(*x.shape[:-1], EPOCH_SAMPLES // SECOND, SECOND)
        highest = seconds.amax(-1)[..., 1:-1]
        lowest = seconds.amin(-1)[..., 1:-1]
        return highest.amax(-1) - lowest.amin(-1) >= FLAT_MICROVOLTS


class _BandPower(Signals):
    has_features = True
    FRAME = 2 * SECOND

    times: Tensor
    rates: Tensor
    phases: Tensor
    window: Tensor
    bands: Tensor

    def __init__(self, bands: list[tuple[float, float]]) -> None:
        super().__init__()
        hertz = torch.arange(0.5, bands[-1][1], SFREQ / self.FRAME)
        times = torch.arange(self.FRAME, dtype=torch.float32).unsqueeze(1)
        # A Tukey window: frames do not overlap, and one that tapers more would lose their ends.
        to_nearer_end = torch.minimum(times + 0.5, self.FRAME - 0.5 - times)
        window = torch.sin(math.pi / 2 * (to_nearer_end / (self.FRAME / 4)).clamp_max(1)).square()
        inside = torch.stack([(hertz >= low) & (hertz < high) for low, high in bands], 1)
        constants = {
            "times": times,
            "rates": (2 * math.pi / SFREQ * hertz).repeat(1, 2),
            "phases": torch.tensor([0, math.pi / 2]).repeat_interleave(len(hertz)),
            "window": window,
            "bands": inside.repeat(2, 1) * (2 / (self.FRAME * window.square().sum())),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def power(self, x: Tensor) -> Tensor:
        """Square microvolts [..., frame, band]."""
        # A product, since few runtimes have a fast DFT. Stored, it would outweigh a student.
        basis = torch.cos(self.times @ self.rates + self.phases) * self.window
        # Centring the basis removes each frame's mean.
        spectrum = x.reshape(-1, self.FRAME) @ (basis - basis.mean(0))
        power = (spectrum * spectrum) @ self.bands
        return power.reshape(*x.shape[:-1], EPOCH_SAMPLES // self.FRAME, self.bands.size(1)) + 1e-3


class Spectrogram(_BandPower):
    """Log power [..., 16, band]: of the whole epoch, and then of its 15 frames."""

    name = "spectrogram"
    EDGES = (0.5, 1, 1.5, 2, *range(3, 17), 18, 20, 23, 26, 30, 35, 40)

    def __init__(self) -> None:
        super().__init__(list(pairwise(self.EDGES)))

    def forward(self, x: Tensor) -> Tensor:
        power = self.power(x)
        return torch.cat([power.mean(-2, keepdim=True), power], -2).log()


class DifferentialEntropy(_BandPower):
    """GraphSleepNet's features [..., 9]: the entropy of a Gaussian with each band's power."""

    name = "entropy"

    def __init__(self) -> None:
        super().__init__(
            [(0.5, 4), (2, 6), (4, 8), (6, 11), (8, 14), (11, 22), (14, 31), (22, 40), (31, 50)]
        )

    def forward(self, x: Tensor) -> Tensor:
        return (2 * math.pi * math.e * self.power(x).mean(-2)).log() / 2


_KINDS = {kind.name: kind for kind in (Preprocessing, Signals, Spectrogram, DifferentialEntropy)}


def make_preprocessing(name: str) -> Preprocessing:
    return choose(_KINDS, name, "preprocessing")()
