"""Rows of a table that have a time: in seconds, by the clock, or as an epoch's number."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.columns import Column, Times
from stgraph_kd.io.hypnograms.events import Event, from_events
from stgraph_kd.io.hypnograms.hypnogram import GRID_TOLERANCE_SECONDS, SECONDS_PER_DAY, Hypnogram
from stgraph_kd.io.hypnograms.labels import Coding, as_code, is_blank, normalise_text, stage_of
from stgraph_kd.io.limits import MAX_DAYS, MAX_SECONDS
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_dates, as_number, as_time_of_day, has_seconds, utc_offset
from stgraph_kd.sleep import EPOCH_SECONDS

_HOUR = 3600
_SERIAL_ZERO = datetime(1899, 12, 30)
# MNE and pandas count from here where they know no start.
_UNIX_ZERO = date(1970, 1, 1)


def from_timed_rows(
    name: str,
    rows: Sequence[Row],
    stage: int,
    times: Times,
    coding: Coding,
    checked_lines: Collection[int],
) -> Hypnogram:
    """`stage` is the column of labels. Columns of `times` that go unused are set to None."""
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
    texts, is_clock = _as_meant([row.get(column.index) for row in rows])
    is_clock = is_clock or column.is_clock

    timed = []
    events = []
    untimed = []
    for row, text in zip(rows, texts, strict=True):
        label = "?" if is_blank(row.get(stage)) else row.get(stage)
        if (start := _seconds(text, column)) is not None:
            timed.append((text, row))
            duration = _duration(name, row, start, times, is_clock)
            events.append(Event(start, duration, label, row.line in checked_lines))
        elif label != "?" and (as_code(label) or stage_of(label, coding) is not None):
            raise InputError(f"{name}, line {row.line}: {row.get(column.index)!r} is no time.")
        else:
            untimed.append(row.line)
    if not events:
        raise InputError(f"{name} holds no scored epoch.")
    if not onset:
        hypnogram = _by_epoch(name, events, column, coding)
    elif is_clock:
        text, row = timed[0]
        dates = as_dates(text) or as_dates(row.get(times.date.index) if times.date else "")
        hypnogram = _by_clock(name, events, [text for text, _ in timed], dates, coding)
        if dates == (_UNIX_ZERO,) or re.search(
            "elapsed|relative|since", normalise_text(column.heading)
        ):
            hypnogram = hypnogram.as_elapsed()
    elif min(event.onset for event in events) > MAX_SECONDS:
        raise InputError(f"{name}: {column} must be seconds from the start, or a date and time.")
    else:
        hypnogram = _scored(name, events, coding)
    if not is_clock:
        times.date = None
    if untimed:
        hypnogram.account.passed_over.append(f"rows without a time, in line {listing(untimed, 6)}")
    return hypnogram


def _scored(name: str, events: Sequence[Event], coding: Coding) -> Hypnogram:
    if (hypnogram := from_events(name, events, coding)) is None:
        raise InputError(f"{name} holds no scored epoch.")
    return hypnogram


def _seconds(text: str, column: Column) -> float | None:
    number = as_number(text)
    return as_time_of_day(text) if number is None else number * column.unit


def _duration(name: str, row: Row, start: float, times: Times, is_clock: bool) -> float:
    for column in filter(None, (times.duration, times.end)):
        text = row.get(column.index)
        if is_blank(text):
            continue
        if (seconds := _seconds(text, column)) is None:
            raise InputError(f"{name}, line {row.line}: {text!r} under {column} is no time.")
        if column is times.end and is_clock:
            # A spreadsheet may keep the end as days too.
            seconds = (seconds if column.is_clock else round(seconds * SECONDS_PER_DAY)) - start
            seconds %= SECONDS_PER_DAY / 2
        elif column is times.end:
            seconds -= start
        if seconds < 0:
            raise InputError(f"{name}, line {row.line}: it ends before it begins. Mend {column}.")
        return seconds
    return math.nan


def _as_meant(texts: list[str]) -> tuple[list[str], bool]:
    """Undo what spreadsheets do to onsets, and say whether they turn out to be clock times."""
    numbers = [as_number(text) for text in texts]
    known = [number for number in numbers if number is not None]
    if len(known) < 2:
        return texts, False
    # A date and time may be saved as days since 1900.
    if 30_000 < min(known) < max(known) < min(min(known) + MAX_DAYS, 80_000):
        return ["" if days is None else _serial_date(days) for days in numbers], True
    if known == sorted(known):
        return texts, False
    # 1,020 after 990 is a thousand and twenty.
    ungrouped = [re.sub(r"(?<=\d)[.,](?=\d{3}(?!\d))", "", text) for text in texts]
    others = [number for text in ungrouped if (number := as_number(text)) is not None]
    return (ungrouped if others == sorted(others) else texts), False


def _serial_date(days: float) -> str:
    return str(_SERIAL_ZERO + timedelta(seconds=round(days * SECONDS_PER_DAY)))


def _by_epoch(name: str, events: Sequence[Event], column: Column, coding: Coding) -> Hypnogram:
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
    # One gap is a missing row. More may be a list of changes.
    duration = math.nan if np.count_nonzero(np.diff(numbers) > 1) > 1 else EPOCH_SECONDS
    events = [
        event._replace(onset=onset, duration=event.duration if event.duration > 0 else duration)
        for event, onset in zip(events, onsets.tolist(), strict=True)
    ]
    hypnogram = _scored(name, events, coding)
    if first > 1:
        hypnogram.account.doubts.append(
            f"{name}: {column} counts from {first:g}; the recording's first epoch is taken to be 1."
        )
    # Rows that are merely numbered say no more of their place than a bare list does.
    is_list = np.array_equal(hypnogram.onsets, np.arange(len(events)) * EPOCH_SECONDS)
    return replace(hypnogram, timed=not is_list or hypnogram.end > len(events) * EPOCH_SECONDS)


def _by_clock(
    name: str, events: Sequence[Event], texts: list[str], dates: tuple[date, ...], coding: Coding
) -> Hypnogram:
    clocks = np.array([event.onset for event in events])
    offsets = np.array([utc_offset(text) for text in texts])
    steps = np.diff(clocks - offsets)
    # A 12-hour clock without AM and PM goes from 12:59 to 1:00.
    is_half = clocks.min() >= _HOUR and clocks.max() < 13 * _HOUR and (steps < -11 * _HOUR).any()
    period = SECONDS_PER_DAY / 2 if is_half else SECONDS_PER_DAY
    steps -= period * np.round(steps / period)
    onsets = np.append(0, np.cumsum(steps))
    events = [e._replace(onset=onset) for e, onset in zip(events, onsets.tolist(), strict=True)]
    _check_clock_change(name, events, clocks, coding)
    hypnogram = _scored(name, events, coding)
    return replace(hypnogram, time_of_day=float(clocks[0]), dates=dates, period=period)


def _check_clock_change(
    name: str, events: Sequence[Event], clocks: np.ndarray, coding: Coding
) -> None:
    """A leap of exactly an hour in the small hours, which the recording itself does not make."""
    staged = [i for i, event in enumerate(events) if stage_of(event.text, coding) is not None]
    steps = np.diff([events[i].onset for i in staged])
    lengths = np.array([events[i].duration for i in staged[:-1]])
    leaps = steps - np.where(lengths > GRID_TOLERANCE_SECONDS, lengths, EPOCH_SECONDS)
    is_small_hour = clocks[staged[1:]] < 4.5 * _HOUR
    if (found := is_small_hour & (np.abs(np.abs(leaps) - _HOUR) <= GRID_TOLERANCE_SECONDS)).any():
        when = timedelta(seconds=round(clocks[staged[1:]][found][0]))
        raise InputError(
            f"{name}: its clock jumps by an hour, to {when}, as clocks do for daylight saving. "
            "Give the onsets in seconds, or the times with their UTC offsets."
        )
