"""Synchronise the recordings of two devices by their signals alone.

Two devices on one head see the same movements, blinks and slow waves, whatever their electrodes.
So segments of the second's energy envelope are located in the first's by cross-correlation, and a
line through their lags gives the clock's offset and drift. Where the line breaks, a device has lost
samples. The envelopes have one value for each tick of 50 ms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, SFREQ

Array = NDArray[np.float64]

_SAMPLES_IN_A_TICK = 5
_TICKS_PER_SECOND = SFREQ / _SAMPLES_IN_A_TICK
_DETRENDING_TICKS = round(10 * _TICKS_PER_SECOND)
_FEWEST_SEGMENTS = 24
_SHORTEST_SEGMENT = round(100 * _TICKS_PER_SECOND)
_LONGEST_SEGMENT = round(300 * _TICKS_PER_SECOND)
_END_SEGMENTS = (round(40 * _TICKS_PER_SECOND), round(160 * _TICKS_PER_SECOND))
# In standard deviations of the cross-correlation. By chance alone, a night's peak reaches about 5.
_CLEAR_PEAK = 6.5
_FEWEST_LOCATED_SEGMENTS = 3
_OFFSET_TOLERANCE_SECONDS = 0.2
# A quartz clock drifts by a twentieth of this.
_MOST_DRIFT = 1e-3
_DRIFT_TOLERANCE = 1e-4
_LONGEST_JUMP_AT_AN_END = 1800.0
_SHARE_OF_THE_USUAL_SIMILARITY = 0.75
_DECISIVE_LOG_LIKELIHOOD_RATIO = 4
_FEWEST_EPOCHS_TO_ALIGN = 40
_LEAST_CORRELATION_OF_ONE_NIGHT = 0.35


class Jump(NamedTuple):
    """A place where the second recording lost samples, or gained some."""

    #: The jump lies between these two times, in seconds of the second recording.
    earliest: int
    latest: int
    #: What is added to the offset from there on. It is positive if samples were lost.
    seconds: float


class ClockAlignment(NamedTuple):
    """The second recording's time t is `offset + t * pace` in the first, plus its jumps so far."""

    offset: float
    pace: float = 1.0
    jumps: tuple[Jump, ...] = ()
    #: For how many seconds at its start and at its end no shared waveform confirms the alignment.
    unconfirmed: tuple[int, int] = (0, 0)


class Energy(NamedTuple):
    """The log energy envelopes of a recording's slow waves and of its fast activity."""

    #: [2, tick]: detrended, and bounded to between -1 and 1.
    fine: Array
    #: [2, epoch]: the mean of each epoch.
    coarse: Array

    @classmethod
    def from_signals(cls, channels: Sequence[Samples]) -> Energy:
        """Return the mean envelopes of channels that are sampled at 100 Hz and equally long."""
        energies = np.mean([_log_energies(channel) for channel in channels], 0)
        fine = energies - ndimage.uniform_filter1d(energies, _DETRENDING_TICKS)
        # Without this bound, one large movement would match any other.
        fine = np.tanh(fine / (fine.std(1, keepdims=True) + 1e-12))
        return cls(fine, energies.reshape(2, -1, round(EPOCH_SECONDS * _TICKS_PER_SECOND)).mean(-1))


def _log_energies(samples: Samples) -> Array:
    """Return the log energy [2, 50 ms tick] of slow waves and fast activity, over their medians."""
    smooth = ndimage.uniform_filter1d(samples, 11)
    slow = smooth - ndimage.uniform_filter1d(smooth, 101)
    # A difference over two samples is blind to 50 Hz, and is centred as the averages are.
    fast = np.gradient(samples)
    energies = np.square([slow, fast]).reshape(2, -1, _SAMPLES_IN_A_TICK).mean(-1, np.float64)
    is_live = energies[1] > 0
    typical = np.median(energies[:, is_live], 1, keepdims=True) if energies[1].any() else 1
    return np.log1p(energies / (typical + 1e-12))


def align_finely(first: Energy, second: Energy) -> ClockAlignment | None:
    """Return the alignment to a few hundredths of a second, or None without shared waveforms."""
    located = _locate_segments(first, second)
    pieces = _split_at_jumps(located, _median_drift(located))
    if sum(map(len, pieces)) < max(_FEWEST_LOCATED_SEGMENTS, 0.7 * len(located)):
        return None
    # Least squares, with one drift for all pieces and an offset for each.
    centred = np.concatenate([piece - piece.mean(0) for piece in pieces])
    drift = float(centred[:, 0] @ centred[:, 1] / (centred[:, 0] @ centred[:, 0] + 1e-9))
    offsets = [float(np.mean(piece[:, 1] - drift * piece[:, 0])) for piece in pieces]
    similarities = [_similarity_by_second(first, second, offset, drift) for offset in offsets]
    jumps: list[Jump] = []
    aligned_similarity = similarities[0].copy()
    margin = round(_LONGEST_SEGMENT / _TICKS_PER_SECOND)
    for index in range(1, len(pieces)):
        previous_jump = jumps[-1].latest if jumps else 0
        search_start = max(previous_jump, int(pieces[index - 1][-1, 0]) - margin)
        between = slice(search_start, max(int(pieces[index][0, 0]), search_start) + margin)
        start, stop = _locate_jump(similarities[index - 1][between], similarities[index][between])
        earliest = search_start + start
        jumps.append(Jump(earliest, search_start + stop, offsets[index] - offsets[index - 1]))
        aligned_similarity[earliest:] = similarities[index][earliest:]
    ends = _unconfirmed_ends(aligned_similarity, pieces[0][0, 0], pieces[-1][-1, 0])
    return ClockAlignment(offsets[0], 1 + drift, tuple(jumps), ends)


def _locate_segments(first: Energy, second: Energy) -> Array:
    """Cross-correlate segments of the second recording with the first, to find the clock offset.

    Return a row (time in `second`, clock offset), in seconds, for each segment with a clear peak.
    """
    ticks = second.fine.shape[1]
    length = int(np.clip(ticks // _FEWEST_SEGMENTS, _SHORTEST_SEGMENT, _LONGEST_SEGMENT))
    starts = np.linspace(0, ticks - length, ticks // length).astype(int).tolist()
    segments = [(start, length) for start in starts]
    # A jump near an end leaves only a short piece, so shorter segments are tried there too.
    for short in _END_SEGMENTS:
        if short < length and length <= ticks:
            segments += [(0, short), (ticks - short, short)]
    fft_size = fft.next_fast_len(first.fine.shape[1] + length, real=True)
    spectrum = fft.rfft(first.fine.astype(np.float32), fft_size)
    located = []
    for start, length in segments:
        segment = second.fine[:, start : start + length].astype(np.float32)
        correlation = fft.irfft((spectrum * fft.rfft(segment, fft_size).conj()).sum(0), fft_size)
        peak = int(correlation.argmax())
        threshold = _CLEAR_PEAK * correlation.std()
        if threshold > 0 and correlation[peak] > threshold:
            # A parabola through the peak gives the lag to a fraction of a tick.
            before, top, after = correlation.take([peak - 1, peak, peak + 1], mode="wrap")
            lag = peak + float((before - after) / (2 * (before - 2 * top + after)))
            if peak >= first.fine.shape[1]:  # Negative lags wrap around to the end.
                lag -= fft_size
            middle = start + length / 2
            located.append((middle / _TICKS_PER_SECOND, (lag - start) / _TICKS_PER_SECOND))
    return np.array(sorted(located)).reshape(-1, 2)


def _median_drift(located: Array) -> float:
    """Return the median plausible clock drift between rows (time, clock offset), or else 0."""
    time_steps, offset_steps = np.diff(located, axis=0).T
    drifts = offset_steps / time_steps
    plausible = drifts[np.abs(drifts) <= _MOST_DRIFT]
    return float(np.median(plausible)) if len(plausible) else 0.0


def _split_at_jumps(located: Array, drift: float) -> list[Array]:
    """Split rows (time, clock offset) at jumps in offset. Lone rows are dropped, except at ends."""

    def split(rows: Array) -> list[Array]:
        time_steps, offset_steps = np.diff(rows, axis=0).T
        tolerance = _OFFSET_TOLERANCE_SECONDS + _DRIFT_TOLERANCE * time_steps
        is_jump = np.abs(offset_steps - drift * time_steps) > tolerance
        return np.split(rows, np.flatnonzero(is_jump) + 1)

    pieces = split(located)
    kept = [piece for piece in pieces if len(piece) > 1]
    if not kept:
        return []
    # Devices lose samples far more often than they gain any, and a chance match looks like a gain.
    if len(pieces[0]) == 1 and 0 < kept[0][0, 1] - pieces[0][0, 1] < _LONGEST_JUMP_AT_AN_END:
        kept.insert(0, pieces[0])
    if len(pieces[-1]) == 1 and 0 < pieces[-1][0, 1] - kept[-1][-1, 1] < _LONGEST_JUMP_AT_AN_END:
        kept.append(pieces[-1])
    return split(np.concatenate(kept))


def _similarity_by_second(first: Energy, second: Energy, offset: float, drift: float) -> Array:
    """Return the mean product of two recordings' energy envelopes at this clock offset and drift.

    There is one value for each second of the recording `second`, and it is NaN outside `first`.
    """
    ticks = np.arange(second.fine.shape[1])
    ticks_in_first = (ticks * (1 + drift) + offset * _TICKS_PER_SECOND).round().astype(int)
    is_inside = (ticks_in_first >= 0) & (ticks_in_first < first.fine.shape[1])
    products = (first.fine.take(ticks_in_first, 1, mode="clip") * second.fine).sum(0)
    return np.where(is_inside, products, np.nan).reshape(-1, round(_TICKS_PER_SECOND)).mean(1)


def _evidence_of_synchrony(similarity: Array, synchronous: Array) -> Array:
    """Return each second's log likelihood ratio that two devices' signals are in step.

    Similarities are taken as Gaussian: like `synchronous` in step, and of mean zero out of step.
    """
    expected = _SHARE_OF_THE_USUAL_SIMILARITY * np.nanmean(synchronous)
    return np.nan_to_num(expected * (similarity - expected / 2) / (np.nanvar(synchronous) + 1e-9))


def _count_confirmed_seconds(log_likelihood_ratios: Array) -> int:
    """Return for how many leading seconds two recordings are surely in step."""
    total = np.append(0, log_likelihood_ratios.cumsum())
    return int(np.argmax(total >= total.max() - _DECISIVE_LOG_LIKELIHOOD_RATIO))


def _locate_jump(at_old: Array, at_new: Array) -> tuple[int, int]:
    """Return the earliest and latest second at which the clock offset of two devices may jump.

    The arguments are the signals' similarities at the old and new offset, over the same seconds.
    """
    cut = int((np.nancumsum(at_old) - np.nancumsum(at_new)).argmax())
    in_step = np.concatenate([at_old[:cut], at_new[cut:]])
    earliest = _count_confirmed_seconds(_evidence_of_synchrony(at_old, in_step))
    latest = len(at_new) - _count_confirmed_seconds(_evidence_of_synchrony(at_new, in_step)[::-1])
    return min(earliest, cut), max(latest, cut + 1)


def _unconfirmed_ends(similarity: Array, first_time: float, last_time: float) -> tuple[int, int]:
    """Return for how many seconds at its start and end two devices' signals seem out of step.

    `similarity` has a value a second. Matched waveforms confirm `first_time` to `last_time`.
    """
    overlap = np.flatnonzero(~np.isnan(similarity))
    evidence_against = -_evidence_of_synchrony(similarity, similarity)

    def count_unconfirmed(seconds_inwards: NDArray[np.intp]) -> int:
        totals = np.append(0, evidence_against[seconds_inwards].cumsum())
        return int(totals.argmax()) if totals.max() > _DECISIVE_LOG_LIKELIHOOD_RATIO else 0

    at_start = count_unconfirmed(overlap[overlap < first_time])
    at_end = count_unconfirmed(overlap[overlap > last_time][::-1])
    return at_start, at_end


def can_align_roughly(first: Energy, second: Energy) -> bool:
    return min(first.coarse.shape[1], second.coarse.shape[1]) >= _FEWEST_EPOCHS_TO_ALIGN


def align_roughly(first: Energy, second: Energy) -> float | None:
    """Return the offset in seconds, to within an epoch, or None if these seem different nights."""
    bands = zip(_z_score_rows(first.coarse), _z_score_rows(second.coarse), strict=True)
    products = sum(np.correlate(of_first, of_second, "full") for of_first, of_second in bands)
    band_count, second_epochs = second.coarse.shape
    correlation = products / (band_count * min(first.coarse.shape[1], second_epochs))
    if np.max(correlation) < _LEAST_CORRELATION_OF_ONE_NIGHT:
        return None
    return float(EPOCH_SECONDS * (np.argmax(correlation) - (second_epochs - 1)))


def _z_score_rows(rows: Array) -> Array:
    return (rows - rows.mean(1, keepdims=True)) / (rows.std(1, keepdims=True) + 1e-9)
