"""One night from the files of several devices, each at its own rate and with its own clock."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from stgraph_kd import cache
from stgraph_kd.errors import InputError
from stgraph_kd.io.clocks import ClockAlignment, Energy, align_finely, align_roughly, can_align
from stgraph_kd.io.hypnograms.hypnogram import SECONDS_PER_DAY, seconds_of_day
from stgraph_kd.io.montage import Montage, companion_channel_name
from stgraph_kd.io.night import OpenNight, open_night
from stgraph_kd.io.recordings.recording import Recording, Samples, Signal, microvolts_in
from stgraph_kd.sleep import EPOCH_SECONDS

_CHANNELS_COMPARED = 3
# Headers give whole seconds, and two devices are rarely set alike.
_USUAL_CLOCK_ERROR = 5.0
_ROUNDED_CLOCK_ERROR = 1.0
# In wake, two devices may share little. So a stretch this long at an end is told, but not doubted.
_USUAL_WAKE_SECONDS = 1200


def join_companion(night: OpenNight, path: Path, digests: object) -> OpenNight:
    """The night with the signals of a further file, on the night's own time.

    Args:
        digests: What both files hold, under which their offset is cached.
    """
    other = open_night(path, labelled=False)
    if night.features or other.features:
        raise InputError(f"{path} cannot be joined to {night.recording.name}: only signals can.")
    # A wearable's labels are its maker's own. What it gives in volts is taken for EEG.
    other.recording.signals = [
        signal if signal.kind or not microvolts_in(signal.unit) else replace(signal, kind="eeg")
        for signal in other.recording.signals
    ]
    other = replace(other, montage=Montage.from_recording(other.recording))
    recording = night.recording
    placement = _place(night, other, cache.entry(digests, str(path.name), "pieces", suffix=".json"))

    number = max(signal.file for signal in recording.signals) + 1
    taken = {channel.name for channel in night.montage.channels} | set(night.montage.labels)
    taken |= set(night.montage.defaults())
    for signal, channel in zip(other.recording.signals, other.montage.channels, strict=True):
        if {signal.label, channel.name} & taken:
            kind = channel.kind if channel.kind == "eeg" else "other"
            label = companion_channel_name(channel.name, number)
            signal = replace(signal, label=label, alias="", kind=kind)
        moved = _moved(signal, placement, other.recording.duration)
        recording.signals.append(replace(moved, file=number))
    recording.notes += other.recording.notes
    return replace(night, montage=Montage.from_recording(recording))


def _place(night: OpenNight, other: OpenNight, cached: Path) -> ClockAlignment:
    recording = night.recording
    name = Path(other.recording.name).name
    by_clock = _clock_offset(recording, other.recording)
    fine, rough, is_judged = _compare(night, other, cached)
    if fine:
        _tell_of_start(recording, name, fine, by_clock)
        _tell_of_jumps(recording, name, fine)
        return fine
    if by_clock is None and is_judged:
        problem = "neither a start time nor a waveform says where it lies"
    elif is_judged and rough is None:
        problem = "their signals show different nights"
    elif is_judged and rough is not None and abs((by_clock or 0) - rough) > 2 * EPOCH_SECONDS:
        problem = f"its clock seems wrong by about {(by_clock or 0) - rough:+.0f} s"
    else:
        recording.note(f"{name} is joined by its clock alone, which no waveform confirms.")
        return ClockAlignment(by_clock or 0.0)
    raise InputError(
        f"{recording.name} cannot be joined with {name}: {problem}. Check that they belong "
        "together, and the start time in their headers."
    )


def _tell_of_start(
    recording: Recording, name: str, placement: ClockAlignment, by_clock: float | None
) -> None:
    """Samples that were lost before the first shared waveform look like a clock that is behind."""
    unconfirmed, _ = placement.unconfirmed
    error = 0.0 if by_clock is None else by_clock - placement.offset
    if abs(error) > _USUAL_CLOCK_ERROR or (unconfirmed and error < -_ROUNDED_CLOCK_ERROR):
        doubt = f"the clock of {name} is {abs(error):.0f} s {'ahead' if error > 0 else 'behind'}"
        if error < 0:
            doubt += f", or it lost as much in its first {_elapsed(max(unconfirmed, 60))}"
        recording.note(f"{doubt}, as their signals show. They are joined by their signals.")
    elif unconfirmed:
        text = f"no waveform confirms that {name} is in step in its first {_elapsed(unconfirmed)}."
        recording.note(text, is_doubt=by_clock is None and unconfirmed > _USUAL_WAKE_SECONDS)


def _tell_of_jumps(recording: Recording, name: str, placement: ClockAlignment) -> None:
    for earliest, latest, seconds in placement.jumps:
        recording.note(
            f"{name} has {'lost' if seconds > 0 else 'gained'} {abs(seconds):.1f} s, about "
            f"{_elapsed((earliest + latest) / 2)} after its start. Its pieces are joined each by "
            "its own signals."
        )
    if unconfirmed := placement.unconfirmed[1]:
        text = f"no waveform confirms that {name} is in step in its last {_elapsed(unconfirmed)}."
        recording.note(text, is_doubt=unconfirmed > _USUAL_WAKE_SECONDS)


def _elapsed(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def _clock_offset(first: Recording, second: Recording) -> float | None:
    """By the time of day, since anonymisers change each file's date by itself."""
    if first.clock is None or second.clock is None:
        return None
    if abs(exact := (second.clock - first.clock).total_seconds()) < first.duration:
        return exact
    return (
        seconds_of_day(second.clock) - seconds_of_day(first.clock) + SECONDS_PER_DAY / 2
    ) % SECONDS_PER_DAY - SECONDS_PER_DAY / 2


class _Comparison(NamedTuple):
    fine: ClockAlignment | None
    rough: float | None
    #: Whether both are long enough for `rough` to mean anything.
    is_judged: bool


def _compare(night: OpenNight, other: OpenNight, cached: Path) -> _Comparison:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=_Comparison)
    energies = _energy(open_night(night.recording.name, labelled=False)), _energy(other)
    found = _Comparison(align_finely(*energies), align_roughly(*energies), can_align(*energies))
    cache.save(cached, msgspec.json.encode(found))
    return found


def _energy(night: OpenNight) -> Energy:
    montage = night.montage
    picks = [pick for name in montage.defaults() if (pick := montage.find(name))]
    of_brain = [pick for pick in picks if montage.channels[pick.terms[0][0]].kind == "eeg"]
    if not picks:
        raise InputError(f"{night.recording.name} has no EEG, EOG or chin channel to join by.")
    # Wearables sit on the forehead, so frontal channels share most with them.
    chosen = sorted(of_brain or picks, key=lambda pick: not pick.name.startswith(("F", "AF")))
    quiet = replace(night, recording=replace(night.recording, notes=[], remarks=[]))
    signals = quiet.read(chosen[:_CHANNELS_COMPARED]).signals
    return Energy.from_signals([signals[:, column].ravel() for column in range(signals.shape[1])])


class _Piece(NamedTuple):
    """A part of a signal, in samples. It lies `delay` later in the night than in its file."""

    start: int
    stop: int
    delay: int


def _moved(signal: Signal, placement: ClockAlignment, duration: float) -> Signal:
    """The seconds around a jump, which may belong to either piece, are left out."""
    sfreq = signal.sfreq / placement.pace
    starts = [0, *(jump.latest for jump in placement.jumps)]
    # A file may go on for a part of a second after its stated duration.
    stops = [*(jump.earliest for jump in placement.jumps), duration + 1]
    offsets = accumulate((jump.seconds for jump in placement.jumps), initial=placement.offset)
    pieces = [
        _Piece(round(start * signal.sfreq), round(stop * signal.sfreq), round(offset * sfreq))
        for start, stop, offset in zip(starts, stops, offsets, strict=True)
    ]
    return replace(signal, sfreq=sfreq, load=partial(_load_pieces, signal, pieces))


def _load_pieces(signal: Signal, pieces: list[_Piece], part: slice) -> Samples:
    """Samples on the night's time, which are zero where no piece lies."""
    first, last, _ = part.indices(max(pieces[-1].stop + pieces[-1].delay, 0))
    samples = np.zeros(max(last - first, 0), np.float32)
    for start, stop, delay in pieces:
        start = max(start, first - delay)
        stop = min(stop, last - delay)
        if start < stop:
            own = signal.load(slice(start, stop))
            samples[start + delay - first :][: len(own)] = own
    return samples
