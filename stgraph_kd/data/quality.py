"""The five fixed tests by which networks of format 3 tell whether an epoch is EEG.

Their stored weights need these to give the stages that they gave. A score under 1 fails its test.
"""

import torch
from torch import Tensor, nn

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.sleep import FRAME_SAMPLES, FRAMES

SIGNAL_TESTS = ("white noise", "steady noise", "spikes", "saturation", "tone")
#: These come first. A chin channel is noise by nature, and carries the heartbeat in REM.
NOISE_TESTS = 2
TESTS_THAT_MUSCLE_FAILS = 3

# From 1.5 to 23 Hz, which few amplifiers' filters reach into.
_JUDGED = slice(2, 20)
_GROUPS = ((2, 6), (6, 11), (11, 15), (15, 18))
# Chi-squares that Gaussian noise stays under in 97 epochs of 100: of its spectrum around a smooth
# curve, and of its frames' power around their mean.
_SMOOTH = 29.5
_STEADY = 75.0
# Around a level line. EEG has thousands.
_LEVEL = 45.0
# Kurtoses. Noise has 3, a sine 1.5, a square wave 1, and EEG with a heartbeat in it up to 9.
_SPIKY_SLOPE = 10.0
_GAUSSIAN_SLOPE = 3.23
_TWO_LEVELS = 1.65
_TONAL_SLOPE = 2.05
# The window makes neighbouring frequencies share some of their noise.
_SHARED_IN_A_BAND = 1.15
_SHARED_IN_A_GROUP = 1.3


class SignalQuality(nn.Module):
    """Signals [..., sample] to scores [..., test]."""

    log_bins: Tensor
    precision: Tensor
    curves: Tensor
    groups: Tensor
    group_weights: Tensor

    def __init__(self, spectrogram: Spectrogram | None = None) -> None:
        super().__init__()
        self.spectrogram = spectrogram or Spectrogram()
        edges = torch.tensor(Spectrogram.EDGES)
        bands = list(zip(edges[:-1][_JUDGED], edges[1:][_JUDGED], strict=True))
        hertz = [torch.arange(low, high, 0.5) for low, high in bands]
        bins = torch.tensor([float(len(each)) for each in hertz])
        log_hertz = torch.stack([each.log().mean() for each in hertz])
        precision = (FRAMES * bins / torch.where(bins > 1, _SHARED_IN_A_BAND, 1)).sqrt()
        curves, _ = torch.linalg.qr(precision.unsqueeze(1) * torch.linalg.vander(log_hertz, N=3))
        numbers = torch.arange(len(bins))
        members = torch.stack([(numbers >= a) & (numbers < b) for a, b in _GROUPS], 1)
        groups = members * bins.unsqueeze(1)
        constants = {
            "log_bins": bins.log(),
            "precision": precision,
            "curves": curves,
            "groups": groups / groups.sum(0),
            "group_weights": groups.sum(0) / _SHARED_IN_A_GROUP,
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, signals: Tensor, spectrogram: Tensor | None = None) -> Tensor:
        """Give the signals' `Spectrogram` where it is at hand."""
        if spectrogram is None:
            spectrogram = self.spectrogram(signals)
        shapes = frame_inverse_kurtosis(signals.reshape(-1, FRAME_SAMPLES))
        return self.scores(spectrogram, shapes.reshape(*signals.shape[:-1], FRAMES, 2))

    def scores(self, spectrogram: Tensor, shapes: Tensor) -> Tensor:
        """From an epoch's `Spectrogram` and its frames' `frame_inverse_kurtosis`."""
        spectrum = spectrogram[..., :1, _JUDGED]
        density = spectrum - self.log_bins
        density = (density - density.mean(-1, keepdim=True)) * self.precision
        total = (density * density).sum(-1)
        fitted = density @ self.curves
        explained = fitted * fitted
        from_level = total - explained[..., 0]
        from_curve = total - explained.sum(-1)
        swings = (spectrogram[..., 1:, _JUDGED] - spectrum).exp() @ self.groups - 1
        unsteadiness = ((swings * swings).sum(-2) * self.group_weights).sum(-1, keepdim=True)

        shape = shapes.mean(-2) + 1e-6
        of_wave = shape[..., :1]
        of_slope = shape[..., 1:]
        from_noise = torch.maximum(from_curve / _SMOOTH, unsteadiness / _STEADY)
        scores = [
            from_level / _LEVEL,
            # A heartbeat in the EEG makes its spectrum smooth and steady, but it is no noise.
            torch.maximum(from_noise, 1 / (of_slope * _GAUSSIAN_SLOPE)),
            of_slope * _SPIKY_SLOPE,
            1 / (of_wave * _TWO_LEVELS),
            1 / (of_slope * _TONAL_SLOPE),
        ]
        return torch.cat(scores, -1)


def frame_inverse_kurtosis(frames: Tensor) -> Tensor:
    """[frame, 2]: one over the kurtosis of each frame, and of its slope. Zero for a flat one."""
    # Every other sample is enough for moments, and sees 50 Hz hum as a constant.
    wave = frames[:, ::2]
    centred = wave - wave.mean(1, keepdim=True)
    return torch.cat([_inverse_kurtosis(centred), _inverse_kurtosis(wave[:, 1:] - wave[:, :-1])], 1)


def _inverse_kurtosis(values: Tensor) -> Tensor:
    squares = values * values
    variance = squares.mean(1, keepdim=True)
    return variance * variance / ((squares * squares).mean(1, keepdim=True) + 1e-7)
