"""Summarise each channel of a night, so that it can be compared with a model's training set."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.recordings.signals import epoch_peak_to_peak, is_not_flat, median_peak_to_peak
from stgraph_kd.sleep import FRAME_SAMPLES, FRAMES, SFREQ

BANDS = tuple(pairwise((0.5, 1.5, 4, 8, 16, 23, 30, 40)))
_EPOCH_STRIDE = 6
_FRAME_STRIDE = 5
_FEWEST_SPECTRA = 10
# Log band power varies by about 1 times `_STD_OF_STEADY_NOISE` in noise, and by 4 or more in sleep.
_MOST_VARIATION_IF_STEADY = 1.6
_BIN_HERTZ = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SFREQ)
_IN_BAND = np.array(
    [(low <= _BIN_HERTZ) & (high > _BIN_HERTZ) for low, high in BANDS], np.float32
).T
_WINDOW = np.hanning(FRAME_SAMPLES).astype(np.float32)
# The standard deviation of each band's log power in stationary noise. Under the Hann window, two
# frequency bins count as about one independent value.
_STD_OF_STEADY_NOISE = (FRAMES // _FRAME_STRIDE * _IN_BAND.sum(0) / 2) ** -0.5


class ChannelStatistics(NamedTuple):
    is_dead: bool
    #: The 25th percentile over epochs of the log power in each of `BANDS`, or each feature's
    #: median. It is empty if too few epochs are live.
    levels: Sequence[float]
    #: The median peak-to-peak amplitude of the epochs that are not flat, in microvolts.
    amplitude: float = 0.0
    #: The lowest rate of the stored signals that it is made from.
    sfreq: float = 0.0
    #: Whether the spectrum is the same all night, as that of noise is.
    is_steady: bool = False


class StatisticsAccumulator:
    """Computes `ChannelStatistics` from a night's signals, which it is given piece by piece."""

    def __init__(self, rates: Sequence[float]) -> None:
        self._rates = rates
        self._peak_to_peak: list[Samples] = []
        self._spectra: list[Samples] = []

    def add(self, signals: Samples, peak_to_peak: Samples | None = None) -> None:
        """Take in the next epochs [epoch, channel, sample], with their amplitudes if known."""
        peak_to_peak = epoch_peak_to_peak(signals) if peak_to_peak is None else peak_to_peak
        epochs_so_far = sum(map(len, self._peak_to_peak))
        # The stride counts from the night's first epoch, wherever the pieces are cut.
        sampled = slice(-epochs_so_far % _EPOCH_STRIDE, None, _EPOCH_STRIDE)
        all_frames = signals.reshape(*peak_to_peak.shape, FRAMES, FRAME_SAMPLES)
        frames = all_frames[sampled, :, 2::_FRAME_STRIDE]
        spectra = np.fft.rfft((frames - frames.mean(-1, keepdims=True)) * _WINDOW)
        power = (spectra.real**2 + spectra.imag**2).mean(-2) @ _IN_BAND
        self._spectra.append(np.log(power + 1e-3))
        self._peak_to_peak.append(peak_to_peak)

    def result(self) -> list[ChannelStatistics]:
        peak_to_peak = np.concatenate(self._peak_to_peak)
        spectra = np.concatenate(self._spectra)
        channel_statistics = []
        for column, amplitude in enumerate(median_peak_to_peak(peak_to_peak).tolist()):
            live = spectra[is_not_flat(peak_to_peak[::_EPOCH_STRIDE, column]), column]
            levels = []
            is_steady = False
            if len(live) >= _FEWEST_SPECTRA:
                levels = np.quantile(live, 0.25, 0).tolist()
                variation = live.std(0) / _STD_OF_STEADY_NOISE
                is_steady = bool((variation < _MOST_VARIATION_IF_STEADY).all())
            rate = self._rates[column]
            channel_statistics.append(
                ChannelStatistics(not amplitude, levels, amplitude, rate, is_steady)
            )
        return channel_statistics


def feature_statistics(features: Samples) -> list[ChannelStatistics]:
    """Return each channel's statistics, from a feature night [epoch, channel, feature]."""
    channels = [channel[channel.any(1)] for channel in features.swapaxes(0, 1)]
    return [
        ChannelStatistics(not len(live), np.median(live, 0).tolist() if len(live) else [])
        for live in channels
    ]
