"""Where one device's recording lies in another's, from their signals alone.

Two devices on one head see the same movements, blinks and slow waves, whatever their electrodes.
So stretches of one's energy are looked for in the other's, and a line is drawn through the finds.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, SFREQ

Array = NDArray[np.float64]

_SAMPLES_IN_A_TICK = 5
_TICKS = SFREQ / _SAMPLES_IN_A_TICK
_SLOW_TICKS = round(10 * _TICKS)
_STRETCHES = 12
_SHORTEST_STRETCH = round(100 * _TICKS)
_LONGEST_STRETCH = round(900 * _TICKS)
# In deviations of the chance peaks, the highest of which reaches about 5 in a night.
_CLEAR_PEAK = 6.5
_FEWEST_FINDS = 3
_ON_THE_LINE_SECONDS = 0.15
# Quartz strays by a twentieth of this.
_MOST_DRIFT = 1e-3
_FEWEST_EPOCHS_TO_JUDGE = 40
_LIKE_THE_SAME_NIGHT = 0.35


class Placement(NamedTuple):
    """The second recording's time t is `offset + t * pace` in the first."""

    offset: float
    pace: float = 1.0


class Energy(NamedTuple):
    """The log energy of a recording's slow and of its fast activity."""

    #: [2, tick], without what changes slowly.
    fine: Array
    #: [2, epoch]
    coarse: Array

    @classmethod
    def of(cls, channels: Sequence[Samples]) -> "Energy":
        """From signals at 100 Hz, of one length."""
        energies = np.mean([_log_energies(channel) for channel in channels], 0)
        fine = energies - ndimage.uniform_filter1d(energies, _SLOW_TICKS)
        return cls(fine, energies.reshape(2, -1, round(EPOCH_SECONDS * _TICKS)).mean(-1))


def _log_energies(samples: Samples) -> Array:
    smooth = ndimage.uniform_filter1d(samples, 11)
    slow = smooth - ndimage.uniform_filter1d(smooth, 101)
    # A difference over two samples is blind to 50 Hz, and is centred as the averages are.
    fast = np.gradient(samples)
    energies = np.square([slow, fast]).reshape(2, -1, _SAMPLES_IN_A_TICK).mean(-1, np.float64)
    typical = np.median(energies[:, energies[1] > 0], 1, keepdims=True) if energies[1].any() else 1
    return np.log1p(energies / (typical + 1e-12))


def place_finely(first: Energy, second: Energy) -> Placement | None:
    """To a few hundredths of a second. None if the two share no waveforms."""
    ticks = second.fine.shape[1]
    length = int(np.clip(ticks // _STRETCHES, _SHORTEST_STRETCH, _LONGEST_STRETCH))
    size = fft.next_fast_len(first.fine.shape[1] + length, real=True)
    spectrum = fft.rfft(first.fine, size)
    finds = []
    for start in np.linspace(0, ticks - length, min(_STRETCHES, ticks // length)).astype(int):
        product = spectrum * fft.rfft(second.fine[:, start : start + length], size).conj()
        match = fft.irfft(product.sum(0), size)
        peak = int(match.argmax())
        if match[peak] > _CLEAR_PEAK * match.std() > 0:
            before, top, after = match.take([peak - 1, peak, peak + 1], mode="wrap")
            lag = peak + (before - after) / (2 * (before - 2 * top + after))
            lag -= size * (peak >= first.fine.shape[1])
            finds.append(((start + length / 2) / _TICKS, (lag - start) / _TICKS))
    return _line_through(np.array(finds).reshape(-1, 2))


def _line_through(finds: Array) -> Placement | None:
    """Of rows (time, offset), the line that most lie on."""
    times, offsets = finds.T
    best = np.zeros(len(finds), bool)
    for one, other in combinations(range(len(finds)), 2):
        drift = (offsets[other] - offsets[one]) / (times[other] - times[one])
        on_it = np.abs(offsets - offsets[one] - drift * (times - times[one])) < _ON_THE_LINE_SECONDS
        if abs(drift) <= _MOST_DRIFT and on_it.sum() > best.sum():
            best = on_it
    if best.sum() < max(_FEWEST_FINDS, 0.7 * len(finds)):
        return None
    drift, offset = np.polyfit(times[best], offsets[best], 1)
    return Placement(float(offset), 1 + float(drift))


def can_judge(first: Energy, second: Energy) -> bool:
    return min(first.coarse.shape[1], second.coarse.shape[1]) >= _FEWEST_EPOCHS_TO_JUDGE


def place_roughly(first: Energy, second: Energy) -> float | None:
    """The offset to within an epoch, by the course of the night. None if that is another."""
    ours, theirs = (
        (each.coarse - each.coarse.mean(1, keepdims=True))
        / (each.coarse.std(1, keepdims=True) + 1e-9)
        for each in (first, second)
    )
    match = sum(np.correlate(a, b, "full") for a, b in zip(ours, theirs, strict=True))
    likeness = match / (len(ours) * min(ours.shape[1], theirs.shape[1]))
    if np.max(likeness) < _LIKE_THE_SAME_NIGHT:
        return None
    return float(EPOCH_SECONDS * (np.argmax(likeness) - (theirs.shape[1] - 1)))
