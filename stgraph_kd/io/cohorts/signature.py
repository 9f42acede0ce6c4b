"""Recognise copies of a recording, whatever their format, channel labels, gain or precision.

A signal's landmarks are the moments at which its energy peaks. The intervals between a few
consecutive landmarks make one fingerprint. A copy shares fingerprints with its original even if it
is cropped or has fewer channels, and two nights share none. No sample can be recovered from them.
Times are counted in ticks of a tenth of a second.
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
_FINGERPRINTS_KEPT = 24
_HASH_DIGITS = 12
_TICKS_IN_A_SECOND = 10
_SMOOTHING_TICKS = 10
_LANDMARK_REACH_TICKS = 50
_PROMINENCE = 0.8
_STRIDE = 101
_TICKS_IN_A_STEP = 3
_INTERVALS_IN_A_FINGERPRINT = 7
_EPOCHS_IN_A_FINGERPRINT = 40

_FEWEST_SHARED_FINGERPRINTS = 3


class Signature(NamedTuple):
    #: A hash of all samples, for signals too short or too regular to have landmarks.
    samples: str = ""
    #: For each channel that has fingerprints, their smallest hashes, joined in hexadecimal.
    channels: tuple[str, ...] = ()


def compute_signature(night: OpenNight) -> Signature:
    """Return the hashes by which `find_copies` recognises this night in another file."""
    import xxhash  # Staging finds nights too, and is installed without it.

    hashes = []
    channels = []
    for values, sfreq in _stored_channels(night):
        hashes.append(xxhash.xxh3_64_hexdigest(np.ascontiguousarray(values).data))
        fingerprints = (
            _signal_fingerprints(values, sfreq) if sfreq else _feature_fingerprints(values)
        )
        digests = {xxhash.xxh3_64_hexdigest(row.tobytes())[:_HASH_DIGITS] for row in fingerprints}
        if len(digests) >= _FEWEST_SHARED_FINGERPRINTS:
            channels.append("".join(sorted(digests)[:_FINGERPRINTS_KEPT]))
    samples = xxhash.xxh3_64_hexdigest("".join(sorted(hashes)).encode()) if hashes else ""
    return Signature(samples, tuple(channels))


def find_copies(signatures: Sequence[Signature]) -> Iterator[tuple[int, int]]:
    """Yield pairs of indices whose signatures are one recording's. An index may pair with itself.

    They are if their samples are equal, or if most channels of the narrower are in the other.
    """
    first_with_samples: dict[str, int] = {}
    holders = defaultdict(list)
    for night, signature in enumerate(signatures):
        if signature.samples:
            yield first_with_samples.setdefault(signature.samples, night), night
        for channel, hashes in enumerate(signature.channels):
            for start in range(0, len(hashes), _HASH_DIGITS):
                holders[hashes[start : start + _HASH_DIGITS]].append((night, channel))

    shared = Counter(pair for places in holders.values() for pair in combinations(places, 2))
    matches = defaultdict(set)
    for ((first, first_channel), (second, second_channel)), count in shared.items():
        if first != second and count >= _FEWEST_SHARED_FINGERPRINTS:
            matches[first, second].add((first_channel, second_channel))
    for (first, second), pairs in matches.items():
        matched = min(len(set(channels)) for channels in zip(*pairs, strict=True))
        # One channel in common may be a test signal that every recording has.
        if 2 * matched > min(len(signatures[night].channels) for night in (first, second)):
            yield first, second


def _stored_channels(night: OpenNight) -> Iterator[tuple[NDArray[Any], float | None]]:
    """Yield the samples and sampling rate of a night's first usable channels that are not constant.

    A night of precomputed features yields [epoch, feature] and None for each channel.
    """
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


def _signal_fingerprints(samples: NDArray[Any], sfreq: float) -> NDArray[np.int16]:
    """Return [fingerprint, interval]: runs of the intervals between a channel's slow-wave peaks.

    The intervals are in steps of 0.3 s. They identify a recording even after it is resampled.
    """
    # Beside a pure tone, peaks far under its own size are only its rounding.
    steps = samples[1::_STRIDE] - samples[:-1:_STRIDE]
    landmarks = _find_landmarks(_slow_wave_energy(samples, sfreq), floor=float(steps.var()) / 100)
    intervals = np.round(np.diff(landmarks) / _TICKS_IN_A_STEP)
    if len(intervals) < _INTERVALS_IN_A_FINGERPRINT:
        return np.empty((0, 0), np.int16)
    fingerprints = sliding_window_view(intervals, _INTERVALS_IN_A_FINGERPRINT)
    # A machine's rhythm, or one that keeps to the epochs, is the same in every night.
    epochs = fingerprints * _TICKS_IN_A_STEP / _TICKS_IN_A_SECOND / EPOCH_SECONDS
    whole_epochs = np.count_nonzero(np.abs(epochs - epochs.round()) < 0.1, axis=1)
    repeats = np.count_nonzero(np.diff(np.sort(fingerprints)) == 0, axis=1)
    is_irregular = np.maximum(whole_epochs, repeats) <= _INTERVALS_IN_A_FINGERPRINT // 2
    return fingerprints[is_irregular].astype("<i2")


def _slow_wave_energy(samples: NDArray[Any], sfreq: float) -> NDArray[np.float64]:
    """Return the smoothed energy under 3 Hz, which any sampling rate keeps, in ticks of 0.1 s."""
    ticks = int(len(samples) / sfreq * _TICKS_IN_A_SECOND)
    if ticks < 2 * _LANDMARK_REACH_TICKS:
        return np.empty(0)
    edges = np.round(np.arange(ticks + 1) * sfreq / _TICKS_IN_A_SECOND).astype(int)
    means = np.add.reduceat(samples[: edges[-1]], edges[:-1]) / np.diff(edges)
    # The slope of the slow waves, which hardly depends on where the ticks fall.
    changes = np.convolve(means.astype(np.float64), [1, 3, 2, -2, -3, -1], "valid")
    # A triangle gives a burst one highest point, where a box would give it a plateau.
    return np.convolve(changes**2, np.bartlett(2 * _SMOOTHING_TICKS + 1), "valid")


def _find_landmarks(energy: NDArray[np.float64], floor: float) -> NDArray[np.float64]:
    """Return the fractional indices of the prominent peaks of `energy` that exceed `floor`."""
    from scipy.ndimage import maximum_filter1d

    highest = maximum_filter1d(energy, 2 * _LANDMARK_REACH_TICKS + 1)
    is_highest = (energy == highest) & (energy > floor)
    peaks = 1 + np.flatnonzero(is_highest[1:-1] & (np.diff(energy)[:-1] > 0))
    # A steady tone has ripples, and no peaks.
    around = np.clip(peaks + np.array([[-2], [2]]) * _SMOOTHING_TICKS, 0, len(energy) - 1)
    peaks = peaks[energy[around].max(0, initial=0) < _PROMINENCE * energy[peaks]]
    rise = energy[peaks] - energy[peaks - 1]
    fall = energy[peaks] - energy[peaks + 1]
    # This is the top of a parabola through each peak and its two neighbours.
    return peaks + (rise - fall) / (2 * (rise + fall))


def _feature_fingerprints(features: NDArray[Any]) -> NDArray[np.uint8]:
    """Return [window, byte]: packed bits that say in which epochs a channel's mean feature rises.

    `features` is [epoch, feature]. These patterns identify copies of a night.
    """
    changes = np.diff(features.mean(-1, dtype=np.float64))
    if len(changes) < _EPOCHS_IN_A_FINGERPRINT:
        return np.empty((0, 0), np.uint8)
    fingerprints = sliding_window_view(changes, _EPOCHS_IN_A_FINGERPRINT)
    return np.packbits(fingerprints[fingerprints.all(1)] > 0, axis=1)
