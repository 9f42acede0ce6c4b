"""What a night's signal is known by, whatever its container, labels, gain or precision.

A signal's landmarks are the moments at which its energy peaks. The times between a few
consecutive landmarks make one mark. A copy shares marks with its original even where it is
cropped or has fewer channels, and two nights share none. No sample can be had from the marks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stgraph_kd.errors import InputError
from stgraph_kd.io.night import OpenNight
from stgraph_kd.sleep import EPOCH_SECONDS

# Runs store signatures, so none of these may change.
_MOST_CHANNELS = 32
_MARKS_KEPT = 24
_MARK_BYTES = 6
_TICKS_IN_A_SECOND = 10
_SMOOTHING_TICKS = 10
_LANDMARK_REACH_TICKS = 50
_PROMINENCE = 0.8
_STRIDE = 101
_TICKS_IN_A_STEP = 3
_INTERVALS_IN_A_MARK = 7
_EPOCHS_IN_A_MARK = 40

_MARKS_TO_SHARE = 3


class Signature(NamedTuple):
    #: A hash of all samples, for signals too short or too regular to have landmarks.
    samples: str = ""
    #: For each channel that has marks, those with the smallest hashes, in hexadecimal.
    channels: tuple[str, ...] = ()


def compute_signature(night: OpenNight) -> Signature:
    import xxhash  # Staging finds nights too, and is installed without it.

    hashes = []
    channels = []
    for values, sfreq in _stored_channels(night):
        hashes.append(xxhash.xxh3_64_hexdigest(np.ascontiguousarray(values).data))
        marks = _signal_marks(values, sfreq) if sfreq else _feature_marks(values)
        digests = {xxhash.xxh3_64_hexdigest(mark.tobytes())[: 2 * _MARK_BYTES] for mark in marks}
        if len(digests) >= _MARKS_TO_SHARE:
            channels.append("".join(sorted(digests)[:_MARKS_KEPT]))
    samples = xxhash.xxh3_64_hexdigest("".join(sorted(hashes)).encode()) if hashes else ""
    return Signature(samples, tuple(channels))


def find_copies(signatures: Sequence[Signature]) -> Iterator[tuple[int, int]]:
    """The pairs that are one night: most channels of the narrower are channels of the other."""
    first_with: dict[str, int] = {}
    holders = defaultdict(list)
    for night, signature in enumerate(signatures):
        if signature.samples:
            yield first_with.setdefault(signature.samples, night), night
        for channel, marks in enumerate(signature.channels):
            for at in range(0, len(marks), 2 * _MARK_BYTES):
                holders[marks[at : at + 2 * _MARK_BYTES]].append((night, channel))

    shared = Counter(pair for places in holders.values() for pair in combinations(places, 2))
    matches = defaultdict(set)
    for ((first, first_channel), (second, second_channel)), count in shared.items():
        if first != second and count >= _MARKS_TO_SHARE:
            matches[first, second].add((first_channel, second_channel))
    for (first, second), pairs in matches.items():
        matched = min(len(set(channels)) for channels in zip(*pairs, strict=True))
        # One channel in common may be a test signal that every recording has.
        if 2 * matched > min(len(signatures[night].channels) for night in (first, second)):
            yield first, second


def _stored_channels(night: OpenNight) -> Iterator[tuple[NDArray[Any], float | None]]:
    """Those that hold anything, as they are stored, so that no choice of channels matters."""
    if night.features:
        features = night.features.load().swapaxes(0, 1)[:_MOST_CHANNELS]
        yield from ((channel, None) for channel in features if channel.any())
        return
    signals = night.recording.signals
    usable = [signal for index, signal in enumerate(signals) if night.montage.is_usable(index)]
    for signal in usable[:_MOST_CHANNELS]:
        try:
            samples = signal.load(slice(None))
        except InputError:  # Reading reports it, if the channel is needed.
            continue
        if samples.min() < samples.max():
            yield samples, signal.sfreq


def _signal_marks(samples: NDArray[Any], sfreq: float) -> NDArray[np.int16]:
    # Beside a pure tone, peaks far under its own size are only its rounding.
    steps = samples[1::_STRIDE] - samples[:-1:_STRIDE]
    landmarks = _landmarks(_energy(samples, sfreq), floor=float(steps.var()) / 100)
    intervals = np.round(np.diff(landmarks) / _TICKS_IN_A_STEP)
    if len(intervals) < _INTERVALS_IN_A_MARK:
        return np.empty((0, 0), np.int16)
    marks = sliding_window_view(intervals, _INTERVALS_IN_A_MARK)
    # A machine's rhythm, or one that keeps to the epochs, is the same in every night.
    epochs = marks * _TICKS_IN_A_STEP / _TICKS_IN_A_SECOND / EPOCH_SECONDS
    whole_epochs = np.count_nonzero(np.abs(epochs - epochs.round()) < 0.1, axis=1)
    repeats = np.count_nonzero(np.diff(np.sort(marks)) == 0, axis=1)
    is_irregular = np.maximum(whole_epochs, repeats) <= _INTERVALS_IN_A_MARK // 2
    return marks[is_irregular].astype("<i2")


def _energy(samples: NDArray[Any], sfreq: float) -> NDArray[np.float64]:
    """For each tick, the energy of the waves under 3 Hz around it, which every rate holds."""
    ticks = int(len(samples) / sfreq * _TICKS_IN_A_SECOND)
    if ticks < 2 * _LANDMARK_REACH_TICKS:
        return np.empty(0)
    edges = np.round(np.arange(ticks + 1) * sfreq / _TICKS_IN_A_SECOND).astype(int)
    means = np.add.reduceat(samples[: edges[-1]], edges[:-1]) / np.diff(edges)
    # The slope of the slow waves, which hardly depends on where the ticks fall.
    changes = np.convolve(means.astype(np.float64), [1, 3, 2, -2, -3, -1], "valid")
    # A triangle gives a burst one highest point, where a box would give it a plateau.
    return np.convolve(changes**2, np.bartlett(2 * _SMOOTHING_TICKS + 1), "valid")


def _landmarks(energy: NDArray[np.float64], floor: float) -> NDArray[np.float64]:
    """In ticks, at the top of a parabola through each peak."""
    from scipy.ndimage import maximum_filter1d

    highest = maximum_filter1d(energy, 2 * _LANDMARK_REACH_TICKS + 1)
    peaks = 1 + np.flatnonzero(
        ((energy == highest) & (energy > floor))[1:-1] & (np.diff(energy)[:-1] > 0)
    )
    # A steady tone has ripples, and no peaks.
    around = np.clip(peaks + np.array([[-2], [2]]) * _SMOOTHING_TICKS, 0, len(energy) - 1)
    peaks = peaks[energy[around].max(0, initial=0) < _PROMINENCE * energy[peaks]]
    rise = energy[peaks] - energy[peaks - 1]
    fall = energy[peaks] - energy[peaks + 1]
    return peaks + (rise - fall) / (2 * (rise + fall))


def _feature_marks(features: NDArray[Any]) -> NDArray[np.uint8]:
    """Whether the mean of a channel's features rises or falls, over consecutive epochs."""
    changes = np.diff(features.mean(-1, dtype=np.float64))
    if len(changes) < _EPOCHS_IN_A_MARK:
        return np.empty((0, 0), np.uint8)
    marks = sliding_window_view(changes, _EPOCHS_IN_A_MARK)
    return np.packbits(marks[marks.all(1)] > 0, axis=1)
