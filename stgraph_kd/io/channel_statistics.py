"""A few figures for each channel of a night, by which it can be told from a training set."""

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
# Steady noise strays by 1 of the deviations that chance gives it, and sleep by 4 or more.
_MOST_STRAY_IF_STEADY = 1.6
_HERTZ = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SFREQ)
_INSIDE = np.array([(low <= _HERTZ) & (high > _HERTZ) for low, high in BANDS], np.float32).T
_WINDOW = np.hanning(FRAME_SAMPLES).astype(np.float32)
# Under that window, two frequencies tell about as much as one would without it.
_CHANCE = (FRAMES // _FRAME_STRIDE * _INSIDE.sum(0) / 2) ** -0.5


class ChannelStatistics(NamedTuple):
    is_dead: bool
    #: The log power of its quieter epochs in `BANDS`, or each feature's median. Empty if the night
    #: is too short to tell.
    levels: Sequence[float]
    #: Peak to peak, in microvolts, of its median live epoch.
    amplitude: float = 0.0
    #: The lowest rate of the stored signals that it is made from.
    sfreq: float = 0.0
    #: Whether its spectrum is the same all night.
    is_steady: bool = False


class StatisticsAccumulator:
    """Takes a night of signals in pieces, and keeps a sample of its spectra."""

    def __init__(self, rates: Sequence[float]) -> None:
        self._rates = rates
        self._peak_to_peak: list[Samples] = []
        self._spectra: list[Samples] = []

    def add(self, signals: Samples, peak_to_peak: Samples | None = None) -> None:
        """[epoch, channel, sample], and their `epoch_peak_to_peak` if those are at hand."""
        peak_to_peak = epoch_peak_to_peak(signals) if peak_to_peak is None else peak_to_peak
        sampled = slice(-sum(map(len, self._peak_to_peak)) % _EPOCH_STRIDE, None, _EPOCH_STRIDE)
        all_frames = signals.reshape(*peak_to_peak.shape, FRAMES, FRAME_SAMPLES)
        frames = all_frames[sampled, :, 2::_FRAME_STRIDE]
        spectra = np.fft.rfft((frames - frames.mean(-1, keepdims=True)) * _WINDOW)
        power = (spectra.real**2 + spectra.imag**2).mean(-2) @ _INSIDE
        self._spectra.append(np.log(power + 1e-3))
        self._peak_to_peak.append(peak_to_peak)

    def result(self) -> list[ChannelStatistics]:
        peak_to_peak = np.concatenate(self._peak_to_peak)
        spectra = np.concatenate(self._spectra)
        channel_statistics = []
        for column, amplitude in enumerate(median_peak_to_peak(peak_to_peak).tolist()):
            live = spectra[is_not_flat(peak_to_peak[::_EPOCH_STRIDE, column]), column]
            levels = np.quantile(live, 0.25, 0).tolist() if len(live) >= _FEWEST_SPECTRA else []
            is_steady = len(live) >= _FEWEST_SPECTRA and bool(
                (live.std(0) / _CHANCE < _MOST_STRAY_IF_STEADY).all()
            )
            rate = self._rates[column]
            channel_statistics.append(
                ChannelStatistics(not amplitude, levels, amplitude, rate, is_steady)
            )
        return channel_statistics


def feature_statistics(features: Samples) -> list[ChannelStatistics]:
    """Of [epoch, channel, feature]."""
    channels = [channel[channel.any(1)] for channel in features.swapaxes(0, 1)]
    return [
        ChannelStatistics(not len(live), np.median(live, 0).tolist() if len(live) else [])
        for live in channels
    ]
