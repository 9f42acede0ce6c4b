"""From stored samples to epochs at one rate, in microvolts."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import parse_channel
from stgraph_kd.io.limits import check_size
from stgraph_kd.io.montage import Pick
from stgraph_kd.io.recordings.reader import SignalReader
from stgraph_kd.io.recordings.recording import Recording, Samples
from stgraph_kd.sleep import (
    ABSURD_MICROVOLTS,
    EPOCH_SECONDS,
    FLAT_MICROVOLTS,
    without_absurd_epochs,
)

# An EEG, EOG or chin channel whose median peak-to-peak amplitude lies beyond is not in microvolts.
PLAUSIBLE_MICROVOLTS = (1.0, 10_000.0)
_MOST_THREADS = 4
# The scalp's EEG spans several times this even in a quiet epoch.
_LEAST_EEG_MICROVOLTS = 15.0
_SHORTEST_GAP_SECONDS = 1.0
_FLAT_SHARE = 0.02


class Piece(NamedTuple):
    #: [epoch, channel, sample], zero in gaps.
    signals: Samples
    #: [epoch, channel]: see `epoch_peak_to_peak`.
    peak_to_peak: Samples


def epoch_peak_to_peak(epochs: Samples) -> Samples:
    """Peak-to-peak amplitude of each epoch, without its first and last second."""
    second = epochs.shape[-1] // EPOCH_SECONDS
    return np.ptp(epochs[..., second:-second], axis=-1)


def is_not_flat(peak_to_peak: Samples) -> NDArray[np.bool_]:
    """The NumPy counterpart of `Signals.is_not_flat`, which is exported with a network."""
    return peak_to_peak >= FLAT_MICROVOLTS


def median_peak_to_peak(peak_to_peak: Samples) -> Samples:
    """[channel]: of each one's median live epoch, and zero for one that is dead."""
    live = [channel[is_not_flat(channel)] for channel in peak_to_peak.T]
    return np.array([np.median(channel) if len(channel) else 0 for channel in live], np.float32)


def _check_amplitudes(recording: Recording, names: Sequence[str], peak_to_peak: Samples) -> None:
    implausible = {}
    for name, amplitudes in zip(names, peak_to_peak.T, strict=True):
        flat = ~is_not_flat(amplitudes)
        typical = float(np.median(amplitudes if flat.all() else amplitudes[~flat]))
        least, most = PLAUSIBLE_MICROVOLTS
        channel = parse_channel(name)
        if channel.kind == "eeg" and channel.is_known:
            least = _LEAST_EEG_MICROVOLTS
        if typical and not least <= typical <= most:
            implausible[name] = typical
        elif flat.mean() > _FLAT_SHARE:
            recording.note(f"{name} is flat in {flat.sum()} of {len(flat)} epochs.")
    if implausible:
        recording.note(
            f"an implausible amplitude of {np.median(list(implausible.values())) / 2:.3g} uV in "
            f"{listing(implausible)}. The signal is flat, or not in the unit that its header says."
        )


def gap_epochs(recording: Recording, start: float, epochs: int) -> NDArray[np.bool_]:
    onsets = start + EPOCH_SECONDS * np.arange(epochs)
    lost = np.zeros(epochs)
    for began, ended in recording.gaps:
        first, last = np.searchsorted(onsets, [began - EPOCH_SECONDS, ended])
        touched = onsets[first:last]
        lost[first:last] += np.minimum(touched + EPOCH_SECONDS, ended) - np.maximum(touched, began)
    return lost >= _SHORTEST_GAP_SECONDS


def read_pieces(
    recording: Recording,
    picks: Sequence[Pick],
    *,
    start: float,
    epochs: int,
    sfreq: float,
    epochs_at_once: int,
    threads: int = 0,
) -> Iterator[Piece]:
    """Consecutive epochs from `start`. After the last, doubts go to the recording's notes."""
    length = round(EPOCH_SECONDS * sfreq)
    if length < EPOCH_SECONDS or abs(length - EPOCH_SECONDS * sfreq) > 1e-6:
        raise InputError(f"At {sfreq:g} Hz an epoch is no whole number of samples.")
    check_size(recording.name, len(picks), len(picks) * min(epochs, epochs_at_once) * length)
    in_gap = gap_epochs(recording, start, epochs)
    peak_to_peak = np.empty((epochs, len(picks)), np.float32)
    is_marked_bad = np.array([pick.is_marked_bad for pick in picks])
    readers = [
        [SignalReader(recording, recording.signals[index], start, sfreq) for index, _ in pick.terms]
        for pick in picks
    ]

    def fill(signals: Samples, rows: slice, column: int) -> None:
        if is_marked_bad[column]:
            signals[:, column] = peak_to_peak[rows, column] = 0
            return
        stored = [recording.signals[index] for index, _ in picks[column].terms]
        for term, (_, sign) in enumerate(picks[column].terms):
            readers[column][term].fill(signals[:, column], sign, add=term > 0)
        if not all(signal.rails and np.ptp(signal.rails) < ABSURD_MICROVOLTS for signal in stored):
            signals[:, column] = without_absurd_epochs(signals[:, column])
        signals[in_gap[rows], column] = 0
        peak_to_peak[rows, column] = epoch_peak_to_peak(signals[:, column])

    def begin(first: int) -> tuple[Piece, Iterator[None]]:
        rows = slice(first, first + epochs_at_once)
        signals = np.empty((*peak_to_peak[rows].shape, length), np.float32)
        return Piece(signals, peak_to_peak[rows]), pool.map(
            partial(fill, signals, rows), range(len(picks))
        )

    # NumPy and soxr release the interpreter's lock. The next piece is read while one is used.
    with recording.for_reading(len(picks)), ThreadPoolExecutor(threads or thread_count()) as pool:
        coming, work = begin(0)
        for following in range(epochs_at_once, epochs + epochs_at_once, epochs_at_once):
            list(work)
            piece = coming
            if following < epochs:
                coming, work = begin(following)
            yield piece
    for reader in chain.from_iterable(readers):
        reader.note_doubts()
    if not in_gap.all():
        names = [pick.name for pick in picks if not pick.is_marked_bad]
        _check_amplitudes(recording, names, peak_to_peak[~in_gap][:, ~is_marked_bad])


def thread_count() -> int:
    return min(os.cpu_count() or 1, _MOST_THREADS)
