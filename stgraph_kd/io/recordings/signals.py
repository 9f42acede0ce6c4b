"""Reading a recording's channels as epochs in microvolts, at one sampling rate."""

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

# An EEG, EOG or chin channel whose median peak-to-peak lies outside this is not in microvolts.
PLAUSIBLE_MICROVOLTS = (1.0, 10_000.0)
_MAX_THREADS = 4
# The scalp's EEG spans several times this even in a quiet epoch.
_LEAST_EEG_MICROVOLTS = 15.0
_SHORTEST_GAP_SECONDS = 1.0
_FLAT_SHARE = 0.02


class Piece(NamedTuple):
    """Consecutive epochs of a night, which are read at one time."""

    #: Microvolts [epoch, channel, sample], which are zero in gaps.
    signals: Samples
    #: The `epoch_peak_to_peak` of the signals, [epoch, channel].
    peak_to_peak: Samples


def epoch_peak_to_peak(epochs: Samples) -> Samples:
    """Return the peak-to-peak amplitude of each epoch, without its first and last second."""
    second = epochs.shape[-1] // EPOCH_SECONDS
    return np.ptp(epochs[..., second:-second], axis=-1)


def is_not_flat(peak_to_peak: Samples) -> NDArray[np.bool_]:
    """Return which epochs have a signal, as `Signals.is_not_flat` does inside a network."""
    return peak_to_peak >= FLAT_MICROVOLTS


def median_peak_to_peak(peak_to_peak: Samples) -> Samples:
    """Return each channel's median over its epochs that are not flat, or zero if all are flat."""
    live = [channel[is_not_flat(channel)] for channel in peak_to_peak.T]
    return np.array([np.median(channel) if len(channel) else 0 for channel in live], np.float32)


def _check_amplitudes(recording: Recording, names: Sequence[str], peak_to_peak: Samples) -> None:
    """Add warnings to `recording` about channels that are often flat or implausible as microvolts.

    `peak_to_peak` is [epoch, channel].
    """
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
    """Return which epochs from `start` seconds on lose a second or more to gaps, [epoch]."""
    onsets = start + EPOCH_SECONDS * np.arange(epochs)
    lost_seconds = np.zeros(epochs)
    for gap_start, gap_end in recording.gaps:
        first, last = np.searchsorted(onsets, [gap_start - EPOCH_SECONDS, gap_end])
        touched = onsets[first:last]
        overlap = np.minimum(touched + EPOCH_SECONDS, gap_end) - np.maximum(touched, gap_start)
        lost_seconds[first:last] += overlap
    return lost_seconds >= _SHORTEST_GAP_SECONDS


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
    """Yield the picked channels from `start` seconds on, `epochs_at_once` epochs at a time.

    Epochs in gaps and channels marked as bad are zero. After the last piece, doubts about the
    signals are added to the recording's notes.
    """
    epoch_samples = round(EPOCH_SECONDS * sfreq)
    if epoch_samples < EPOCH_SECONDS or abs(epoch_samples - EPOCH_SECONDS * sfreq) > 1e-6:
        raise InputError(f"At {sfreq:g} Hz an epoch is no whole number of samples.")
    check_size(recording.name, len(picks), len(picks) * min(epochs, epochs_at_once) * epoch_samples)
    in_gap = gap_epochs(recording, start, epochs)
    peak_to_peak = np.empty((epochs, len(picks)), np.float32)
    is_marked_bad = np.array([pick.is_marked_bad for pick in picks])
    readers = [
        [SignalReader(recording, recording.signals[index], start, sfreq) for index, _ in pick.terms]
        for pick in picks
    ]

    def read_channel(signals: Samples, rows: slice, column: int) -> None:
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

    def start_reading(first: int) -> tuple[Piece, Iterator[None]]:
        rows = slice(first, first + epochs_at_once)
        signals = np.empty((*peak_to_peak[rows].shape, epoch_samples), np.float32)
        work = pool.map(partial(read_channel, signals, rows), range(len(picks)))
        return Piece(signals, peak_to_peak[rows]), work

    # NumPy and soxr release the interpreter's lock. The next piece is read while one is used.
    with recording.for_reading(len(picks)), ThreadPoolExecutor(threads or thread_count()) as pool:
        next_piece, work = start_reading(0)
        for next_first in range(epochs_at_once, epochs + epochs_at_once, epochs_at_once):
            list(work)  # This waits until every channel of the piece is read.
            piece = next_piece
            if next_first < epochs:
                next_piece, work = start_reading(next_first)
            yield piece
    for reader in chain.from_iterable(readers):
        reader.note_doubts()
    if not in_gap.all():
        names = [pick.name for pick in picks if not pick.is_marked_bad]
        _check_amplitudes(recording, names, peak_to_peak[~in_gap][:, ~is_marked_bad])


def thread_count() -> int:
    return min(os.cpu_count() or 1, _MAX_THREADS)
