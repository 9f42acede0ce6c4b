"""Join the files of several devices, each with its own rate and clock, into one night."""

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
from stgraph_kd.io.clocks import (
    ClockAlignment,
    Energy,
    align_finely,
    align_roughly,
    can_align_roughly,
)
from stgraph_kd.io.hypnograms.hypnogram import SECONDS_PER_DAY, seconds_of_day
from stgraph_kd.io.montage import Montage, companion_channel_name
from stgraph_kd.io.night import OpenNight, open_night
from stgraph_kd.io.recordings.recording import Recording, Samples, Signal, microvolts_in
from stgraph_kd.sleep import EPOCH_SECONDS

_CHANNELS_COMPARED = 3
# Headers give whole seconds, and two devices are rarely set alike.
_USUAL_CLOCK_ERROR = 5.0
_ROUNDED_CLOCK_ERROR = 1.0
# In wake, two devices may share few waveforms. So an unconfirmed end this long is only a remark.
_USUAL_WAKE_SECONDS = 1200


def join_companion(night: OpenNight, path: Path, digests: object) -> OpenNight:
    """Return the night with the signals of another device's file added, on the night's clock.

    Args:
        night: The night so far. The signals are appended to its recording in place.
        path: The other device's recording.
        digests: Hashes of both files' content, under which their alignment is cached.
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
    cache_path = cache.entry(digests, str(path.name), "pieces", suffix=".json")
    alignment = _align_companion(night, other, cache_path)

    file_index = max(signal.file for signal in recording.signals) + 1
    taken = {channel.name for channel in night.montage.channels} | set(night.montage.labels)
    taken |= set(night.montage.defaults())
    for signal, channel in zip(other.recording.signals, other.montage.channels, strict=True):
        if {signal.label, channel.name} & taken:
            kind = channel.kind if channel.kind == "eeg" else "other"
            label = companion_channel_name(channel.name, file_index)
            signal = replace(signal, label=label, alias="", kind=kind)
        aligned = _on_night_clock(signal, alignment, other.recording.duration)
        recording.signals.append(replace(aligned, file=file_index))
    recording.notes += other.recording.notes
    return replace(night, montage=Montage.from_recording(recording))


def _align_companion(night: OpenNight, other: OpenNight, cache_path: Path) -> ClockAlignment:
    """Return the clock alignment of another device's recording with the night.

    It comes from waveforms that both share, or else from start times that no signal contradicts.
    """
    recording = night.recording
    name = Path(other.recording.name).name
    header_offset = _offset_by_headers(recording, other.recording)
    fine, rough, is_long_enough = _align_by_signals(night, other, cache_path)
    header_error = 0.0 if rough is None else (header_offset or 0) - rough
    if fine:
        _note_start_of_alignment(recording, name, fine, header_offset)
        _note_jumps_and_end(recording, name, fine)
        return fine
    if header_offset is None and is_long_enough:
        problem = "neither a start time nor a waveform says where it lies"
    elif is_long_enough and rough is None:
        problem = "their signals show different nights"
    elif is_long_enough and abs(header_error) > 2 * EPOCH_SECONDS:
        problem = f"its clock seems wrong by about {header_error:+.0f} s"
    else:
        recording.note(f"{name} is joined by its clock alone, which no waveform confirms.")
        return ClockAlignment(header_offset or 0.0)
    raise InputError(
        f"{recording.name} cannot be joined with {name}: {problem}. Check that they belong "
        "together, and the start time in their headers."
    )


def _note_start_of_alignment(
    recording: Recording, name: str, alignment: ClockAlignment, header_offset: float | None
) -> None:
    """Add a warning to `recording` if another device's file `name` may start at the wrong time.

    Its header's offset in seconds is compared with `alignment`, which shared waveforms gave.
    """
    unconfirmed, _ = alignment.unconfirmed
    error = 0.0 if header_offset is None else header_offset - alignment.offset
    if abs(error) > _USUAL_CLOCK_ERROR or (unconfirmed and error < -_ROUNDED_CLOCK_ERROR):
        doubt = f"the clock of {name} is {abs(error):.0f} s {'ahead' if error > 0 else 'behind'}"
        # Samples that were lost before the first shared waveform look like a clock that is behind.
        if error < 0:
            doubt += f", or it lost as much in its first {_duration(max(unconfirmed, 60))}"
        recording.note(f"{doubt}, as their signals show. They are joined by their signals.")
    elif unconfirmed:
        text = f"no waveform confirms that {name} is in step in its first {_duration(unconfirmed)}."
        recording.note(text, is_doubt=header_offset is None and unconfirmed > _USUAL_WAKE_SECONDS)


def _note_jumps_and_end(recording: Recording, name: str, alignment: ClockAlignment) -> None:
    """Add warnings to `recording` about another device's file `name`, which is joined to it.

    They say where it lost or gained samples, and if no shared waveform confirms its end's timing.
    """
    for earliest, latest, seconds in alignment.jumps:
        recording.note(
            f"{name} has {'lost' if seconds > 0 else 'gained'} {abs(seconds):.1f} s, about "
            f"{_duration((earliest + latest) / 2)} after its start. Its pieces are joined each by "
            "its own signals."
        )
    _, unconfirmed = alignment.unconfirmed
    if unconfirmed:
        text = f"no waveform confirms that {name} is in step in its last {_duration(unconfirmed)}."
        recording.note(text, is_doubt=unconfirmed > _USUAL_WAKE_SECONDS)


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def _offset_by_headers(first: Recording, second: Recording) -> float | None:
    """Return how many seconds after `first` the `second` starts, or None if either has no clock."""
    if first.clock is None or second.clock is None:
        return None
    by_date = (second.clock - first.clock).total_seconds()
    if abs(by_date) < first.duration:
        return by_date
    # Anonymisers change each file's date by itself, so only the time of day can be trusted.
    by_time_of_day = seconds_of_day(second.clock) - seconds_of_day(first.clock)
    half_a_day = SECONDS_PER_DAY / 2
    return (by_time_of_day + half_a_day) % SECONDS_PER_DAY - half_a_day


class _SignalAlignment(NamedTuple):
    fine: ClockAlignment | None
    rough: float | None
    #: Whether both recordings are long enough for `rough` to mean anything.
    is_long_enough: bool


def _align_by_signals(night: OpenNight, other: OpenNight, cache_path: Path) -> _SignalAlignment:
    """Return where another device's recording lies in the night, by their signals, and cache it.

    The result holds the alignment by waveforms, the rough offset in seconds by epochs' energies
    (either may be None), and whether the recordings are long enough for the rough one.
    """
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cache_path.read_bytes(), type=_SignalAlignment)
    first = _energy_envelopes(open_night(night.recording.name, labelled=False))
    second = _energy_envelopes(other)
    alignment = _SignalAlignment(
        align_finely(first, second), align_roughly(first, second), can_align_roughly(first, second)
    )
    cache.save(cache_path, msgspec.json.encode(alignment))
    return alignment


def _energy_envelopes(night: OpenNight) -> Energy:
    """Read up to three channels, frontal EEG first, and return their mean energy envelopes."""
    montage = night.montage
    picks = list(montage.find_available(montage.defaults()).values())
    eeg_picks = [pick for pick in picks if montage.channels[pick.terms[0][0]].kind == "eeg"]
    if not picks:
        raise InputError(f"{night.recording.name} has no EEG, EOG or chin channel to join by.")
    # Wearables sit on the forehead, so frontal channels share most with them.
    chosen = sorted(eeg_picks or picks, key=lambda pick: not pick.name.startswith(("F", "AF")))
    without_notes = replace(night, recording=replace(night.recording, notes=[], remarks=[]))
    signals = without_notes.read(chosen[:_CHANNELS_COMPARED]).signals
    return Energy.from_signals([signals[:, column].ravel() for column in range(signals.shape[1])])


class _Piece(NamedTuple):
    """A part of a signal, in samples. It lies `delay` later in the night than in its file."""

    start: int
    stop: int
    delay: int


def _on_night_clock(signal: Signal, alignment: ClockAlignment, duration: float) -> Signal:
    """Return another device's signal, shifted and stretched to the clock of the night's recording.

    `duration` is the seconds of its own file. The samples are moved only when they are loaded.
    """
    sfreq = signal.sfreq / alignment.pace
    # The seconds around a jump may belong to either piece, and are left out.
    starts = [0, *(jump.latest for jump in alignment.jumps)]
    # A file may go on for a part of a second after its stated duration.
    stops = [*(jump.earliest for jump in alignment.jumps), duration + 1]
    offsets = accumulate((jump.seconds for jump in alignment.jumps), initial=alignment.offset)
    pieces = [
        _Piece(round(start * signal.sfreq), round(stop * signal.sfreq), round(offset * sfreq))
        for start, stop, offset in zip(starts, stops, offsets, strict=True)
    ]
    return replace(signal, sfreq=sfreq, load=partial(_load_pieces, signal, pieces))


def _load_pieces(signal: Signal, pieces: list[_Piece], part: slice) -> Samples:
    """Load a slice of another device's signal on the night's clock, with zeros in the gaps.

    Each piece is a range of the signal's samples, and the delay in samples that aligns it.
    """
    first, last, _ = part.indices(max(pieces[-1].stop + pieces[-1].delay, 0))
    samples = np.zeros(max(last - first, 0), np.float32)
    for start, stop, delay in pieces:
        start = max(start, first - delay)
        stop = min(stop, last - delay)
        if start < stop:
            loaded = signal.load(slice(start, stop))
            samples[start + delay - first :][: len(loaded)] = loaded
    return samples
