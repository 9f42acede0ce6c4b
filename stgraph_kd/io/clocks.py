"""Where one device's recording lies in another's, from their signals alone.

Two devices on one head see the same movements, blinks and slow waves, whatever their electrodes.
So stretches of one's energy are looked for in the other's, and a line is drawn through the finds.
Where the line breaks, a device has lost samples.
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
_TICKS = SFREQ / _SAMPLES_IN_A_TICK
_SLOW_TICKS = round(10 * _TICKS)
_FEWEST_STRETCHES = 24
_SHORTEST_STRETCH = round(100 * _TICKS)
_LONGEST_STRETCH = round(300 * _TICKS)
_END_STRETCHES = (round(40 * _TICKS), round(160 * _TICKS))
# In deviations of the chance peaks, the highest of which reaches about 5 in a night.
_CLEAR_PEAK = 6.5
_FEWEST_FINDS = 3
_ON_THE_LINE_SECONDS = 0.2
# Quartz strays by a twentieth of this.
_MOST_DRIFT = 1e-3
_DRIFT_ERROR = 1e-4
_LONGEST_JUMP_AT_AN_END = 1800.0
_SHARE_OF_THE_USUAL_MATCH = 0.75
# In nats.
_SURE = 4
_FEWEST_EPOCHS_TO_JUDGE = 40
_LIKE_THE_SAME_NIGHT = 0.35


class Jump(NamedTuple):
    """Where the second recording lost samples, or gained some."""

    #: In the second recording's own time, between which it happened.
    earliest: int
    latest: int
    #: What is added to the offset from there on. Positive for a loss.
    seconds: float


class ClockAlignment(NamedTuple):
    """The second recording's time t is `offset + t * pace` in the first, plus its jumps so far."""

    offset: float
    pace: float = 1.0
    jumps: tuple[Jump, ...] = ()
    #: The seconds at its start and at its end in which no waveform confirms this.
    unconfirmed: tuple[int, int] = (0, 0)


class Energy(NamedTuple):
    """The log energy of a recording's slow and of its fast activity."""

    #: [2, tick], without what changes slowly.
    fine: Array
    #: [2, epoch]
    coarse: Array

    @classmethod
    def from_signals(cls, channels: Sequence[Samples]) -> Energy:
        """From signals at 100 Hz, of one length."""
        energies = np.mean([_log_energies(channel) for channel in channels], 0)
        fine = energies - ndimage.uniform_filter1d(energies, _SLOW_TICKS)
        # Unbounded, one movement would match any other.
        fine = np.tanh(fine / (fine.std(1, keepdims=True) + 1e-12))
        return cls(fine, energies.reshape(2, -1, round(EPOCH_SECONDS * _TICKS)).mean(-1))


def _log_energies(samples: Samples) -> Array:
    smooth = ndimage.uniform_filter1d(samples, 11)
    slow = smooth - ndimage.uniform_filter1d(smooth, 101)
    # A difference over two samples is blind to 50 Hz, and is centred as the averages are.
    fast = np.gradient(samples)
    energies = np.square([slow, fast]).reshape(2, -1, _SAMPLES_IN_A_TICK).mean(-1, np.float64)
    typical = np.median(energies[:, energies[1] > 0], 1, keepdims=True) if energies[1].any() else 1
    return np.log1p(energies / (typical + 1e-12))


def align_finely(first: Energy, second: Energy) -> ClockAlignment | None:
    """To a few hundredths of a second. None if the two share no waveforms."""
    finds = _find_stretches(first, second)
    drift = _common_drift(finds)
    pieces = _in_pieces(finds, drift)
    if sum(map(len, pieces)) < max(_FEWEST_FINDS, 0.7 * len(finds)):
        return None
    # One slope for all pieces, each about its own mean.
    centred = np.concatenate([piece - piece.mean(0) for piece in pieces])
    drift = float(centred[:, 0] @ centred[:, 1] / (centred[:, 0] @ centred[:, 0] + 1e-9))
    offsets = [float(np.mean(piece[:, 1] - drift * piece[:, 0])) for piece in pieces]
    matches = [_match_by_second(first, second, offset, drift) for offset in offsets]
    jumps: list[Jump] = []
    confirmed = matches[0].copy()
    for index in range(1, len(pieces)):
        reach = round(_LONGEST_STRETCH / _TICKS)
        first_second = max(jumps[-1].latest if jumps else 0, int(pieces[index - 1][-1, 0]) - reach)
        between = slice(first_second, max(int(pieces[index][0, 0]), first_second) + reach)
        start, stop = _locate_jump(matches[index - 1][between], matches[index][between])
        earliest = between.start + start
        jumps.append(Jump(earliest, between.start + stop, offsets[index] - offsets[index - 1]))
        confirmed[earliest:] = matches[index][earliest:]
    ends = _unconfirmed_ends(confirmed, pieces[0][0, 0], pieces[-1][-1, 0])
    return ClockAlignment(offsets[0], 1 + drift, tuple(jumps), ends)


def _find_stretches(first: Energy, second: Energy) -> Array:
    """Rows (time, offset) in seconds, for the stretches of `second` that are found in `first`."""
    ticks = second.fine.shape[1]
    length = int(np.clip(ticks // _FEWEST_STRETCHES, _SHORTEST_STRETCH, _LONGEST_STRETCH))
    starts = np.linspace(0, ticks - length, ticks // length).astype(int).tolist()
    stretches = [(start, length) for start in starts]
    # A jump near an end leaves only a short piece.
    for short in filter(lambda each: each < length <= ticks, _END_STRETCHES):
        stretches += [(0, short), (ticks - short, short)]
    size = fft.next_fast_len(first.fine.shape[1] + length, real=True)
    spectrum = fft.rfft(first.fine.astype(np.float32), size)
    finds = []
    for start, length in stretches:
        stretch = second.fine[:, start : start + length].astype(np.float32)
        match = fft.irfft((spectrum * fft.rfft(stretch, size).conj()).sum(0), size)
        peak = int(match.argmax())
        if match[peak] > _CLEAR_PEAK * match.std() > 0:
            before, top, after = match.take([peak - 1, peak, peak + 1], mode="wrap")
            lag = peak + float((before - after) / (2 * (before - 2 * top + after)))
            lag -= size * (peak >= first.fine.shape[1])
            finds.append(((start + length / 2) / _TICKS, (lag - start) / _TICKS))
    return np.array(sorted(finds)).reshape(-1, 2)


def _common_drift(finds: Array) -> float:
    times, offsets = np.diff(finds, axis=0).T
    drifts = offsets / times
    plausible = drifts[np.abs(drifts) <= _MOST_DRIFT]
    return float(np.median(plausible)) if len(plausible) else 0.0


def _in_pieces(finds: Array, drift: float) -> list[Array]:
    """Runs of finds that lie on one line. One that stands alone is chance, except at an end."""

    def runs(rows: Array) -> list[Array]:
        times, offsets = np.diff(rows, axis=0).T
        allowed = _ON_THE_LINE_SECONDS + _DRIFT_ERROR * times
        return np.split(rows, np.flatnonzero(np.abs(offsets - drift * times) > allowed) + 1)

    found = runs(finds)
    kept = [run for run in found if len(run) > 1]
    if not kept:
        return []
    # Devices lose samples far more often than they gain any, and a chance find looks like a gain.
    if len(found[0]) == 1 and 0 < kept[0][0, 1] - found[0][0, 1] < _LONGEST_JUMP_AT_AN_END:
        kept.insert(0, found[0])
    if len(found[-1]) == 1 and 0 < found[-1][0, 1] - kept[-1][-1, 1] < _LONGEST_JUMP_AT_AN_END:
        kept.append(found[-1])
    return runs(np.concatenate(kept))


def _match_by_second(first: Energy, second: Energy, offset: float, drift: float) -> Array:
    """[second of `second`]: how alike the two are when placed so. NaN where `first` has ended."""
    ticks = np.arange(second.fine.shape[1])
    places = (ticks * (1 + drift) + offset * _TICKS).round().astype(int)
    is_inside = (places >= 0) & (places < first.fine.shape[1])
    products = (first.fine.take(places, 1, mode="clip") * second.fine).sum(0)
    return np.where(is_inside, products, np.nan).reshape(-1, round(_TICKS)).mean(1)


def _evidence(match: Array, in_step: Array) -> Array:
    """Each second's log likelihood ratio of a weak match to none. `in_step` shows what is usual."""
    weak = _SHARE_OF_THE_USUAL_MATCH * np.nanmean(in_step)
    return np.nan_to_num(weak * (match - weak / 2) / (np.nanvar(in_step) + 1e-9))


def _last_confirmed(evidence: Array) -> int:
    """Of seconds that begin in step, how many surely are."""
    total = np.append(0, evidence.cumsum())
    return int(np.argmax(total >= total.max() - _SURE))


def _locate_jump(before: Array, after: Array) -> tuple[int, int]:
    """From each second's match under two placements, the seconds that neither confirms."""
    cut = int((np.nancumsum(before) - np.nancumsum(after)).argmax())
    in_step = np.concatenate([before[:cut], after[cut:]])
    earliest = _last_confirmed(_evidence(before, in_step))
    latest = len(after) - _last_confirmed(_evidence(after, in_step)[::-1])
    return min(earliest, cut), max(latest, cut + 1)


def _unconfirmed_ends(match: Array, first_find: float, last_find: float) -> tuple[int, int]:
    """A jump there would not show. Between two stretches that agree, none can lie."""
    inside = np.flatnonzero(~np.isnan(match))
    against = -_evidence(match, match)

    def seconds(from_the_end: NDArray[np.intp]) -> int:
        totals = np.append(0, against[from_the_end].cumsum())
        return int(totals.argmax()) if totals.max() > _SURE else 0

    return seconds(inside[inside < first_find]), seconds(inside[inside > last_find][::-1])


def can_align(first: Energy, second: Energy) -> bool:
    return min(first.coarse.shape[1], second.coarse.shape[1]) >= _FEWEST_EPOCHS_TO_JUDGE


def align_roughly(first: Energy, second: Energy) -> float | None:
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
