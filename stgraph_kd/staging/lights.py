"""Finds the epochs between lights off and lights on, which bound the sleep statistics."""

from stgraph_kd.errors import InputError
from stgraph_kd.io.hypnograms.hypnogram import SECONDS_PER_DAY, seconds_of_day
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.recordings.recording import UNKNOWN_DATE, Recording
from stgraph_kd.io.times import as_dates, as_number, as_time_of_day
from stgraph_kd.sleep import EPOCH_SECONDS

#: Seconds from the start, or a clock time.
LightsTime = float | str | None

_ANNOTATION_TEXTS = {"off": ("lightsoff", "lightoff", "lightsout"), "on": ("lightson", "lighton")}


def _seconds_from_start(moment: float | str, recording: Recording, *, after: float | None) -> float:
    """Convert seconds or a clock time to seconds from the start of the recording.

    A clock time without a date is taken as its first occurrence from `after` seconds on. If `after`
    is None, it is taken within the recording, or else before its start.
    """
    seconds = as_number(moment) if isinstance(moment, str) else moment
    if seconds is not None:
        return seconds
    time = as_time_of_day(str(moment))
    if time is None:
        raise InputError(
            f"{moment!r} is neither seconds from the start nor a clock time such as 23:10."
        )
    if recording.clock is None:
        raise InputError(f"{recording.name} has no start time. Give the lights in seconds.")
    offset = time - seconds_of_day(recording.clock)
    dates = as_dates(str(moment)) if recording.clock.date() != UNKNOWN_DATE else None
    if dates:
        days = min(((date - recording.clock.date()).days for date in dates), key=abs)
        return offset + days * SECONDS_PER_DAY
    if after is not None:
        return after + (offset - after) % SECONDS_PER_DAY
    offset %= SECONDS_PER_DAY
    # The lights may have gone off before the recording began.
    return offset if offset < recording.duration else offset - SECONDS_PER_DAY


def time_in_bed(
    recording: Recording,
    epochs: int,
    lights_off: LightsTime,
    lights_on: LightsTime,
    start: float = 0.0,
) -> slice:
    """Return the slice of epochs from lights off to lights on.

    A time that is None comes from the recording's annotations, or else is its start or end. `start`
    is the second of the recording at which the first epoch begins.
    """
    events = [(normalise_text(event.text), event.onset) for event in recording.events()]
    off_onsets = [onset for text, onset in events if text in _ANNOTATION_TEXTS["off"]]
    on_onsets = [onset for text, onset in events if text in _ANNOTATION_TEXTS["on"]]
    off = min(off_onsets, default=0.0)
    if lights_off is not None:
        off = _seconds_from_start(lights_off, recording, after=None)
    on = max((onset for onset in on_onsets if onset > off), default=recording.duration)
    if lights_on is not None:
        on = _seconds_from_start(lights_on, recording, after=off)

    def nearest_epoch(seconds: float) -> int:
        return min(max(round((seconds - start) / EPOCH_SECONDS), 0), epochs)

    first, last = nearest_epoch(off), nearest_epoch(on)
    if first >= last and (lights_off is not None or lights_on is not None):
        raise InputError(f"No epoch of {recording.name} lies between lights off and lights on.")
    return slice(first, last) if first < last else slice(0, epochs)


def lights_columns(in_bed: slice, start: float = 0.0) -> dict[str, float]:
    """Return the lights' columns of a table of statistics, in seconds from the start."""
    return {
        "lights_off": start + EPOCH_SECONDS * in_bed.start,
        "lights_on": start + EPOCH_SECONDS * in_bed.stop,
    }
