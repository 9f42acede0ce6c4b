"""One night from the files of several devices, each at its own rate and with its own clock."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from stgraph_kd import cache
from stgraph_kd.errors import InputError
from stgraph_kd.files import write_file
from stgraph_kd.io.clocks import Energy, Placement, can_judge, place_finely, place_roughly
from stgraph_kd.io.hypnograms.hypnogram import DAY, seconds_of_day
from stgraph_kd.io.montage import Montage, of_further_file
from stgraph_kd.io.night import OpenNight, open_night
from stgraph_kd.io.recordings.recording import Recording, Samples, Signal, microvolts_in
from stgraph_kd.sleep import EPOCH_SECONDS

_CHANNELS_COMPARED = 3
# Headers give whole seconds, and two devices are rarely set alike.
_USUAL_CLOCK_ERROR = 5.0


def join(night: OpenNight, path: Path, digests: object) -> OpenNight:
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
    other = replace(other, montage=Montage.of(other.recording))
    recording = night.recording
    placement = _place(night, other, cache.entry(digests, str(path.name), "clocks", suffix=".json"))

    number = max(signal.file for signal in recording.signals) + 1
    taken = {channel.name for channel in night.montage.channels} | set(night.montage.labels)
    taken |= set(night.montage.defaults())
    for signal, channel in zip(other.recording.signals, other.montage.channels, strict=True):
        if {signal.label, channel.name} & taken:
            kind = channel.kind if channel.kind == "eeg" else "other"
            label = of_further_file(channel.name, number)
            signal = replace(signal, label=label, alias="", kind=kind)
        recording.signals.append(replace(_moved(signal, placement), file=number))
    recording.notes += other.recording.notes
    return replace(night, montage=Montage.of(recording))


def _place(night: OpenNight, other: OpenNight, cached: Path) -> Placement:
    recording = night.recording
    name = Path(other.recording.name).name
    by_clock = _clock_offset(recording, other.recording)
    fine, rough, is_judged = _compare(night, other, cached)
    if fine:
        if by_clock is not None and abs(error := by_clock - fine.offset) > _USUAL_CLOCK_ERROR:
            recording.note(
                f"the clock of {name} is {abs(error):.0f} s {'ahead' if error > 0 else 'behind'}, "
                "as their signals show. They are joined by their signals."
            )
        return fine
    if by_clock is None and is_judged:
        problem = "neither a start time nor a waveform says where it lies"
    elif is_judged and rough is None:
        problem = "their signals show different nights"
    elif is_judged and rough is not None and abs((by_clock or 0) - rough) > 2 * EPOCH_SECONDS:
        problem = f"its clock seems wrong by about {(by_clock or 0) - rough:+.0f} s"
    else:
        recording.note(f"{name} is joined by its clock alone, which no waveform confirms.")
        return Placement(by_clock or 0.0)
    raise InputError(
        f"{recording.name} cannot be joined with {name}: {problem}. Check that they belong "
        "together, and the start time in their headers."
    )


def _clock_offset(first: Recording, second: Recording) -> float | None:
    """By the time of day, since anonymisers change each file's date by itself."""
    if first.clock is None or second.clock is None:
        return None
    if abs(exact := (second.clock - first.clock).total_seconds()) < first.duration:
        return exact
    return (seconds_of_day(second.clock) - seconds_of_day(first.clock) + DAY / 2) % DAY - DAY / 2


class _Comparison(NamedTuple):
    fine: Placement | None
    rough: float | None
    #: Whether both are long enough for `rough` to mean anything.
    is_judged: bool


def _compare(night: OpenNight, other: OpenNight, cached: Path) -> _Comparison:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=_Comparison)
    energies = _energy(open_night(night.recording.name, labelled=False)), _energy(other)
    found = _Comparison(place_finely(*energies), place_roughly(*energies), can_judge(*energies))
    write_file(cached, msgspec.json.encode(found), durable=False)
    return found


def _energy(night: OpenNight) -> Energy:
    montage = night.montage
    picks = [pick for name in montage.defaults() if (pick := montage.find(name))]
    of_brain = [pick for pick in picks if montage.channels[pick.terms[0][0]].kind == "eeg"]
    if not picks:
        raise InputError(f"{night.recording.name} has no EEG, EOG or chin channel to join by.")
    # Wearables sit on the forehead, so frontal channels share most with them.
    chosen = sorted(of_brain or picks, key=lambda pick: not pick.name.startswith(("F", "AF")))
    quiet = replace(night, recording=replace(night.recording, notes=[]))
    signals = quiet.read(chosen[:_CHANNELS_COMPARED]).signals
    return Energy.of([signals[:, column].ravel() for column in range(signals.shape[1])])


def _moved(signal: Signal, placement: Placement) -> Signal:
    sfreq = signal.sfreq / placement.pace
    load = partial(_load_later, signal, round(placement.offset * sfreq))
    return replace(signal, sfreq=sfreq, load=load)


def _load_later(signal: Signal, delay: int, part: slice) -> Samples:
    """A signal that begins `delay` samples into the night, or before it if that is negative."""
    start = (part.start or 0) - delay
    stop = None if part.stop is None else part.stop - delay
    silence = max(0, (0 if stop is None else min(stop, 0)) - start)
    own = signal.load(slice(max(start, 0), None if stop is None else max(stop, 0)))
    return np.concatenate([np.zeros(silence, np.float32), own])
