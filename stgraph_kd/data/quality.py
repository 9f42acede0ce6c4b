"""The five fixed tests by which networks of format 3 tell whether an epoch is EEG.

Their stored weights need these to give the stages that they gave. A score under 1 fails its test.
"""

import torch
from torch import Tensor, nn

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.sleep import FRAME_SAMPLES, FRAMES

SIGNAL_TESTS = ("white noise", "steady noise", "spikes", "saturation", "tone")
#: Both numbers count from the first test. A chin channel is noise by nature, and carries the
#: heartbeat in REM.
NOISE_TESTS = 2
TESTS_THAT_MUSCLE_FAILS = 3

# Few amplifiers' filters reach into these bands, from 1.5 to 23 Hz.
_TESTED_BANDS = slice(2, 20)
_BAND_GROUPS = ((2, 6), (6, 11), (11, 15), (15, 18))
# Chi-squares that Gaussian noise stays under in 97 epochs of 100: of its spectrum around a smooth
# curve, and of its frames' power around their mean.
_SMOOTH_CHI_SQUARE = 29.5
_STEADY_CHI_SQUARE = 75.0
# This limit is for the spectrum around a level line, where EEG has thousands.
_WHITE_CHI_SQUARE = 45.0
# These are kurtoses. Noise has 3, a sine 1.5, a square wave 1, and EEG with a heartbeat up to 9.
_SPIKY_SLOPE = 10.0
_GAUSSIAN_SLOPE = 3.23
_TWO_LEVELS = 1.65
_TONAL_SLOPE = 2.05
# The window makes neighbouring frequencies share some of their noise.
_SHARED_IN_A_BAND = 1.15
_SHARED_IN_A_GROUP = 1.3


class SignalQuality(nn.Module):
    """Score epochs of signal [..., sample] on each of `SIGNAL_TESTS`, as [..., test]."""

    log_bins: Tensor
    precision: Tensor
    curves: Tensor
    groups: Tensor
    group_weights: Tensor

    def __init__(self, spectrogram: Spectrogram | None = None) -> None:
        super().__init__()
        self.spectrogram = spectrogram or Spectrogram()
        edges = torch.tensor(Spectrogram.EDGES)
        bands = list(zip(edges[:-1][_TESTED_BANDS], edges[1:][_TESTED_BANDS], strict=True))
        hertz = [torch.arange(low, high, 0.5) for low, high in bands]
        bins = torch.tensor([float(len(frequencies)) for frequencies in hertz])
        log_hertz = torch.stack([frequencies.log().mean() for frequencies in hertz])
        precision = (FRAMES * bins / torch.where(bins > 1, _SHARED_IN_A_BAND, 1)).sqrt()
        curves, _ = torch.linalg.qr(precision.unsqueeze(1) * torch.linalg.vander(log_hertz, N=3))
        band_indices = torch.arange(len(bins))
        members = torch.stack(
            [(band_indices >= a) & (band_indices < b) for a, b in _BAND_GROUPS], 1
        )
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
        """Return the scores. Passing the signals' `Spectrogram` saves computing it again."""
        if spectrogram is None:
            spectrogram = self.spectrogram(signals)
        shapes = frame_inverse_kurtosis(signals.reshape(-1, FRAME_SAMPLES))
        return self.scores(spectrogram, shapes.reshape(*signals.shape[:-1], FRAMES, 2))

    def scores(self, spectrogram: Tensor, shapes: Tensor) -> Tensor:
        """Return the scores from a `Spectrogram` and its frames' `frame_inverse_kurtosis`."""
        spectrum = spectrogram[..., :1, _TESTED_BANDS]
        density = spectrum - self.log_bins
        density = (density - density.mean(-1, keepdim=True)) * self.precision
        total = (density * density).sum(-1)
        fitted = density @ self.curves
        explained = fitted * fitted
        from_level = total - explained[..., 0]
        from_curve = total - explained.sum(-1)
        swings = (spectrogram[..., 1:, _TESTED_BANDS] - spectrum).exp() @ self.groups - 1
        unsteadiness = ((swings * swings).sum(-2) * self.group_weights).sum(-1, keepdim=True)

        shape = shapes.mean(-2) + 1e-6
        wave_shape = shape[..., :1]
        slope_shape = shape[..., 1:]
        from_noise = torch.maximum(
            from_curve / _SMOOTH_CHI_SQUARE, unsteadiness / _STEADY_CHI_SQUARE
        )
        scores = [
            from_level / _WHITE_CHI_SQUARE,
            # A heartbeat in the EEG makes its spectrum smooth and steady, but it is no noise.
            torch.maximum(from_noise, 1 / (slope_shape * _GAUSSIAN_SLOPE)),
            slope_shape * _SPIKY_SLOPE,
            1 / (wave_shape * _TWO_LEVELS),
            1 / (slope_shape * _TONAL_SLOPE),
        ]
        return torch.cat(scores, -1)


def frame_inverse_kurtosis(frames: Tensor) -> Tensor:
    """Return 1 / kurtosis [frame, 2] of each frame and of its slope, or zero for a flat frame."""
    # Every other sample is enough for moments, and sees 50 Hz hum as a constant.
    wave = frames[:, ::2]
    centred = wave - wave.mean(1, keepdim=True)
    return torch.cat([_inverse_kurtosis(centred), _inverse_kurtosis(wave[:, 1:] - wave[:, :-1])], 1)


def _inverse_kurtosis(values: Tensor) -> Tensor:
    """Return 1 / kurtosis along axis 1, for values that are already centred."""
    squares = values * values
    variance = squares.mean(1, keepdim=True)
    return variance * variance / ((squares * squares).mean(1, keepdim=True) + 1e-7)
