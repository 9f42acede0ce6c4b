"""Fixed transforms between a night and a network.

They have no parameters, so training caches their output. They are torch modules, so they are
exported with the network.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from stgraph_kd.sleep import EPOCH_SECONDS, FLAT_MICROVOLTS, SFREQ

SECOND = round(SFREQ)
EPOCH_SAMPLES = EPOCH_SECONDS * SECOND

# Augmentation, in deviations of a feature: an offset for a whole sequence, as another head or
# amplifier would give, and noise for each epoch.
OFFSET = 0.35
NOISE = 0.15


class Front(nn.Module):
    """Feature nights, as they are."""

    name = "features"
    #: False where the last axis is time, so that all of it shares one scale.
    has_features = True

    def present(self, x: Tensor) -> Tensor:
        """[..., channel]: whether each channel of the night's own values holds anything."""
        return x.abs().amax(-1) > 0

    def forward(self, x: Tensor) -> Tensor:
        return x

    def augment(self, x: Tensor, spread: Tensor) -> Tensor:
        """Disturb a batch, given the deviation [channel, feature] of each feature."""
        sequences, _, channels, features = x.shape
        offset = OFFSET * torch.randn(sequences, 1, channels, features, device=x.device)
        return torch.addcmul(x, torch.randn_like(x).mul_(NOISE).add_(offset), spread)


class Signals(Front):
    """Signals, as they are."""

    name = "signals"
    has_features = False

    def present(self, x: Tensor) -> Tensor:
        # Exported, a slice of the signals themselves would be a copy of the night.
        seconds = x.reshape(*x.shape[:-1], EPOCH_SAMPLES // SECOND, SECOND)
        highest = seconds.amax(-1)[..., 1:-1]
        lowest = seconds.amin(-1)[..., 1:-1]
        return highest.amax(-1) - lowest.amin(-1) >= FLAT_MICROVOLTS

    def augment(self, x: Tensor, spread: Tensor) -> Tensor:
        """Shift by up to three seconds, as TinySleepNet does, and vary the gain."""
        shift = int(torch.randint(-3 * SECOND, 3 * SECOND + 1, ()))
        continuous = x.transpose(1, 2).flatten(2).roll(shift, 2)
        gain = torch.randn(*continuous.shape[:2], 1, device=x.device).mul_(0.2).exp_()
        return (continuous * gain).unflatten(2, (-1, EPOCH_SAMPLES)).transpose(1, 2)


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
        window = torch.sin(
            math.pi
            / 2
            * (torch.minimum(times + 0.5, self.FRAME - 0.5 - times) / (self.FRAME / 4)).clamp_max(1)
        ).square()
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

    def offsets(self, x: Tensor) -> Tensor:
        """[sequence, epoch, channel, band]: smooth across bands, as a filter's response is."""

        def smooth(epochs: int) -> Tensor:
            knots = torch.randn(x.size(0) * epochs, x.size(2), 6, device=x.device)
            curves = nn.functional.interpolate(knots, x.size(-1), mode="linear", align_corners=True)
            return curves.unflatten(0, (-1, epochs))

        return 1.2 * (OFFSET * smooth(1) + NOISE * smooth(x.size(1)))


class Spectrogram(_BandPower):
    """Log power [..., 16, band]: of the whole epoch, and then of its 15 frames."""

    name = "spectrogram"
    EDGES = (0.5, 1, 1.5, 2, *range(3, 17), 18, 20, 23, 26, 30, 35, 40)

    def __init__(self) -> None:
        super().__init__(list(pairwise(self.EDGES)))

    def forward(self, x: Tensor) -> Tensor:
        power = self.power(x)
        return torch.cat([power.mean(-2, keepdim=True), power], -2).log()

    def augment(self, x: Tensor, spread: Tensor) -> Tensor:
        return x + (self.offsets(x) * spread).unsqueeze(-2)


class DifferentialEntropy(_BandPower):
    """GraphSleepNet's features [..., 9]: the entropy of a Gaussian with each band's power."""

    name = "entropy"

    def __init__(self) -> None:
        super().__init__(
            [(0.5, 4), (2, 6), (4, 8), (6, 11), (8, 14), (11, 22), (14, 31), (22, 40), (31, 50)]
        )

    def forward(self, x: Tensor) -> Tensor:
        return (2 * math.pi * math.e * self.power(x).mean(-2)).log() / 2

    def augment(self, x: Tensor, spread: Tensor) -> Tensor:
        return x + self.offsets(x) * spread


_FRONTS = {front.name: front for front in (Front, Signals, Spectrogram, DifferentialEntropy)}


def front_for(name: str) -> Front:
    return _FRONTS[name]()
