"""The epochs between lights off and lights on."""

from stgraph_kd.errors import InputError
from stgraph_kd.io.hypnograms.hypnogram import SECONDS_PER_DAY, seconds_of_day
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.recordings.recording import UNKNOWN_DATE, Recording
from stgraph_kd.io.times import as_dates, as_number, as_time_of_day
from stgraph_kd.sleep import EPOCH_SECONDS

#: Seconds from the start, or a clock time.
LightsTime = float | str | None

_MARKS = {"off": ("lightsoff", "lightoff", "lightsout"), "on": ("lightson", "lighton")}


def _seconds(moment: float | str, recording: Recording, *, after: float | None) -> float:
    if (seconds := as_number(moment) if isinstance(moment, str) else moment) is not None:
        return seconds
    if (time := as_time_of_day(str(moment))) is None:
        raise InputError(
            f"{moment!r} is neither seconds from the start nor a clock time such as 23:10."
        )
    if recording.clock is None:
        raise InputError(f"{recording.name} has no start time. Give the lights in seconds.")
    offset = time - seconds_of_day(recording.clock)
    if recording.clock.date() != UNKNOWN_DATE and (dates := as_dates(str(moment))):
        days = min(((date - recording.clock.date()).days for date in dates), key=abs)
        return offset + days * SECONDS_PER_DAY
    if after is not None:
        return after + (offset - after) % SECONDS_PER_DAY
    # The lights may have gone off before the recording began.
    return (
        offset % SECONDS_PER_DAY
        if offset % SECONDS_PER_DAY < recording.duration
        else offset % SECONDS_PER_DAY - SECONDS_PER_DAY
    )


def time_in_bed(
    recording: Recording,
    epochs: int,
    lights_off: LightsTime,
    lights_on: LightsTime,
    start: float = 0.0,
) -> slice:
    """`start` is the second of the recording at which the first epoch begins."""
    events = [(normalise_text(event.text), event.onset) for event in recording.events()]
    marks = {
        kind: [onset for text, onset in events if text in words] for kind, words in _MARKS.items()
    }
    off = (
        min(marks["off"], default=0.0)
        if lights_off is None
        else _seconds(lights_off, recording, after=None)
    )
    on = max((onset for onset in marks["on"] if onset > off), default=recording.duration)
    if lights_on is not None:
        on = _seconds(lights_on, recording, after=off)
    first, last = (min(max(round((each - start) / EPOCH_SECONDS), 0), epochs) for each in (off, on))
    if first >= last and (lights_off is not None or lights_on is not None):
        raise InputError(f"No epoch of {recording.name} lies between lights off and lights on.")
    return slice(first, last) if first < last else slice(0, epochs)


def lights_columns(in_bed: slice, start: float = 0.0) -> dict[str, float]:
    """For a table of statistics, in seconds from the start of the recording."""
    return {
        "lights_off": start + EPOCH_SECONDS * in_bed.start,
        "lights_on": start + EPOCH_SECONDS * in_bed.stop,
    }
