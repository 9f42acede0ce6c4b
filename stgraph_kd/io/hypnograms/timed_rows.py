"""Reading a table whose rows are placed by seconds, by clock times or by epoch numbers."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.columns import Column, TimeColumns
from stgraph_kd.io.hypnograms.events import Event, hypnogram_from_events
from stgraph_kd.io.hypnograms.hypnogram import GRID_TOLERANCE_SECONDS, SECONDS_PER_DAY, Hypnogram
from stgraph_kd.io.hypnograms.labels import Coding, as_code, is_blank, stage_of
from stgraph_kd.io.limits import MAX_DAYS, MAX_SECONDS
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_dates, as_number, as_time_of_day, has_seconds, utc_offset
from stgraph_kd.sleep import EPOCH_SECONDS

_HOUR = 3600
_SERIAL_DATE_ZERO = datetime(1899, 12, 30)
# MNE and pandas count from this date where they know no start.
_UNIX_ZERO = date(1970, 1, 1)


def hypnogram_from_timed_rows(
    name: str,
    rows: Sequence[Row],
    stage_column: int,
    times: TimeColumns,
    coding: Coding,
    checked_lines: Collection[int],
) -> Hypnogram:
    """Return the hypnogram of rows that have times, and set unused columns of `times` to None."""
    onset = times.onset
    if onset and onset.is_clock and not any(map(has_seconds, onset.cells)):
        if not times.epoch:
            raise InputError(
                f"{name}: {onset} looks like hours and minutes with no seconds, which cannot "
                "place an epoch. Write it as hh:mm:ss, or add a column 'epoch'."
            )
        times.onset = times.end = times.duration = times.date = onset = None
    if onset:
        times.epoch = None
    column = onset or times.epoch
    assert column is not None
    texts, is_clock = undo_spreadsheet_formats([row.get(column.index) for row in rows])
    is_clock = is_clock or column.is_clock

    timed_rows = []
    events = []
    untimed = []
    for row, text in zip(rows, texts, strict=True):
        label = "?" if is_blank(row.get(stage_column)) else row.get(stage_column)
        start = _parse_seconds(text, column)
        if start is not None:
            timed_rows.append((text, row))
            duration = _row_duration(name, row, start, times, is_clock)
            events.append(Event(start, duration, label, row.line in checked_lines))
        elif label != "?" and (as_code(label) or stage_of(label, coding) is not None):
            raise InputError(f"{name}, line {row.line}: {row.get(column.index)!r} is no time.")
        else:
            untimed.append(row.line)
    if not events:
        raise InputError(f"{name} holds no scored epoch.")
    if not onset:
        hypnogram = _from_epoch_numbers(name, events, column, coding)
    elif is_clock:
        text, row = timed_rows[0]
        dates = as_dates(text) or as_dates(row.get(times.date.index) if times.date else "")
        hypnogram = _from_clock_times(name, events, [text for text, _ in timed_rows], dates, coding)
        is_headed_elapsed = re.search("elapsed|relative|since", column.normalised_heading)
        if is_headed_elapsed or dates == (_UNIX_ZERO,):
            hypnogram = hypnogram.as_elapsed()
    elif min(event.onset for event in events) > MAX_SECONDS:
        raise InputError(f"{name}: {column} must be seconds from the start, or a date and time.")
    else:
        hypnogram = _require_hypnogram(name, events, coding)
    if not is_clock:
        times.date = None
    if untimed:
        hypnogram.account.passed_over.append(f"rows without a time, in line {listing(untimed, 6)}")
    return hypnogram


def _require_hypnogram(name: str, events: Sequence[Event], coding: Coding) -> Hypnogram:
    hypnogram = hypnogram_from_events(name, events, coding)
    if hypnogram is None:
        raise InputError(f"{name} holds no scored epoch.")
    return hypnogram


def _parse_seconds(text: str, column: Column) -> float | None:
    """Return a cell's number converted to seconds, or its time of day, or None if it is neither."""
    number = as_number(text)
    return as_time_of_day(text) if number is None else number * column.unit


def _row_duration(name: str, row: Row, start: float, times: TimeColumns, is_clock: bool) -> float:
    """Return a row's duration in seconds from its duration or its end, or NaN if it has neither."""
    for column in filter(None, (times.duration, times.end)):
        text = row.get(column.index)
        if is_blank(text):
            continue
        seconds = _parse_seconds(text, column)
        if seconds is None:
            raise InputError(f"{name}, line {row.line}: {text!r} under {column} is no time.")
        if column is times.end and is_clock:
            if not column.is_clock:  # A spreadsheet has saved the end as a number of days.
                seconds = round(seconds * SECONDS_PER_DAY)
            seconds = (seconds - start) % (SECONDS_PER_DAY / 2)
        elif column is times.end:
            seconds -= start
        if seconds < 0:
            raise InputError(f"{name}, line {row.line}: it ends before it begins. Mend {column}.")
        return seconds
    return math.nan


def undo_spreadsheet_formats(texts: list[str]) -> tuple[list[str], bool]:
    """Return onsets without serial dates or grouped thousands, and whether they were such dates."""
    numbers = [as_number(text) for text in texts]
    known = [number for number in numbers if number is not None]
    if len(known) < 2:
        return texts, False
    # A date and time may be saved as days since 1900.
    if 30_000 < min(known) < max(known) < min(min(known) + MAX_DAYS, 80_000):
        return ["" if days is None else _format_serial_date(days) for days in numbers], True
    if known == sorted(known):
        return texts, False
    # After 990, the onset 1,020 is a thousand and twenty, and has no decimal comma.
    ungrouped = [re.sub(r"(?<=\d)[.,](?=\d{3}(?!\d))", "", text) for text in texts]
    reread = [number for number in map(as_number, ungrouped) if number is not None]
    return (ungrouped if reread == sorted(reread) else texts), False


def _format_serial_date(days: float) -> str:
    """Return a spreadsheet's serial date, in days since 30 December 1899, as date and time."""
    return str(_SERIAL_DATE_ZERO + timedelta(seconds=round(days * SECONDS_PER_DAY)))


def _from_epoch_numbers(
    name: str, events: Sequence[Event], column: Column, coding: Coding
) -> Hypnogram:
    """Return the hypnogram of events whose onsets are epoch numbers, counted from 1 or from 0."""
    numbers = np.array([event.onset for event in events])
    if (numbers % 1).any() or (len(numbers) > 2 and not (numbers % EPOCH_SECONDS).any()):
        raise InputError(
            f"{name}: {column} does not count epochs. If it is seconds, head it 'onset'."
        )
    first = numbers.min()
    if first > 1 and column.role in (None, "other"):
        raise InputError(
            f"{name}: {column} counts from {first:g}, so the place of its first epoch is unknown. "
            "Head it 'epoch' if the recording's first is 1, or add a column 'onset' in seconds."
        )
    onsets = (numbers - min(first, 1)) * EPOCH_SECONDS
    # One gap in the numbers is a missing row. With more, the rows may be changes of stage.
    duration = math.nan if np.count_nonzero(np.diff(numbers) > 1) > 1 else EPOCH_SECONDS
    events = [
        event._replace(onset=onset, duration=event.duration if event.duration > 0 else duration)
        for event, onset in zip(events, onsets.tolist(), strict=True)
    ]
    hypnogram = _require_hypnogram(name, events, coding)
    if first > 1:
        hypnogram.account.doubts.append(
            f"{name}: {column} counts from {first:g}; the recording's first epoch is taken to be 1."
        )
    # Rows that are merely numbered in sequence say no more of their place than a list does.
    is_list = np.array_equal(hypnogram.onsets, np.arange(len(events)) * EPOCH_SECONDS)
    return replace(hypnogram, timed=not is_list or hypnogram.end > len(events) * EPOCH_SECONDS)


def _from_clock_times(
    name: str, events: Sequence[Event], texts: list[str], dates: tuple[date, ...], coding: Coding
) -> Hypnogram:
    """Return the hypnogram of events whose onsets are times of day, with the first at onset 0.

    `texts` are the times as written, which may have UTC offsets. `name` is the file's name.
    """
    clocks = np.array([event.onset for event in events])
    offsets = np.array([utc_offset(text) for text in texts])
    steps = np.diff(clocks - offsets)
    # A 12-hour clock without AM and PM goes from 12:59 to 1:00.
    fits_12_hours = clocks.min() >= _HOUR and clocks.max() < 13 * _HOUR
    is_12_hour_clock = fits_12_hours and (steps < -11 * _HOUR).any()
    period = SECONDS_PER_DAY / 2 if is_12_hour_clock else SECONDS_PER_DAY
    steps -= period * np.round(steps / period)
    onsets = np.append(0, np.cumsum(steps))
    events = [e._replace(onset=onset) for e, onset in zip(events, onsets.tolist(), strict=True)]
    _check_daylight_saving(name, events, clocks, coding)
    hypnogram = _require_hypnogram(name, events, coding)
    return replace(hypnogram, time_of_day=float(clocks[0]), dates=dates, period=period)


def _check_daylight_saving(
    name: str, events: Sequence[Event], clocks: np.ndarray, coding: Coding
) -> None:
    """Refuse stages whose clock jumps by exactly an hour between midnight and 04:30."""
    staged = [i for i, event in enumerate(events) if stage_of(event.text, coding) is not None]
    steps = np.diff([events[i].onset for i in staged])
    lengths = np.array([events[i].duration for i in staged[:-1]])
    leaps = steps - np.where(lengths > GRID_TOLERANCE_SECONDS, lengths, EPOCH_SECONDS)
    is_small_hour = clocks[staged[1:]] < 4.5 * _HOUR
    is_jump = is_small_hour & (np.abs(np.abs(leaps) - _HOUR) <= GRID_TOLERANCE_SECONDS)
    if is_jump.any():
        when = timedelta(seconds=round(clocks[staged[1:]][is_jump][0]))
        raise InputError(
            f"{name}: its clock jumps by an hour, to {when}, as clocks do for daylight saving. "
            "Give the onsets in seconds, or the times with their UTC offsets."
        )
