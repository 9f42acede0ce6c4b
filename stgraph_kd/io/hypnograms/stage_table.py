"""One reader for every hypnogram that is a table: a stage column and perhaps a time column."""

import math
import re
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np

from stgraph_kd.errors import InputError
from stgraph_kd.io.hypnograms.hypnogram import DAY, Event, Hypnogram, from_events
from stgraph_kd.io.hypnograms.labels import Coding, as_code, plain, stage_of, unknown_label
from stgraph_kd.io.hypnograms.stage_columns import Columns
from stgraph_kd.io.limits import MAX_DAYS
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_dates, as_number, as_time_of_day
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

_OWN_CODES = {str(stage): stage for stage in range(-1, 5)}
_SERIAL_ZERO = datetime(1899, 12, 30)
_BLANK = ("", "na", "nan", "none", "null")


def _stage(name: str, row: Row, columns: Columns, coding: Coding) -> int:
    text = row.get(columns.stage)
    stage = stage_of(text, coding)
    if stage is None and plain(text) not in _BLANK:
        raise unknown_label(f"{name}, line {row.line}", text, coding)
    return UNSCORED if stage is None else stage


def _is_label(row: Row, columns: Columns, coding: Coding) -> bool:
    text = row.get(columns.stage)
    return as_code(text) is not None or stage_of(text, coding) is not None


def _bare_list(name: str, columns: Columns, coding: Coding) -> Hypnogram:
    texts = [" ".join(row.cells).strip() for row in columns.rows]
    # A title or footer is a phrase that stands once. Anything else would shift the labels.
    labels = [
        index
        for index, (row, text) in enumerate(zip(columns.rows, texts, strict=True))
        if _is_label(row, columns, coding)
        or len(text) <= 3
        or (text[0].isdigit() and len(row.cells) > 1)
        or text in texts[max(index - 1, 0) : index] + texts[index + 1 : index + 2]
    ]
    rows = columns.rows[labels[0] : labels[-1] + 1] if labels else columns.rows
    stages = [_stage(name, row, columns, coding) for row in rows]
    numbers = [as_code(row.get(columns.epoch)) for row in rows]
    if not all(numbers):
        return Hypnogram.from_list(name, stages)
    epochs = np.array([int(number) for number in numbers if number])
    epochs -= min(epochs[0], 1)
    if np.array_equal(epochs, np.arange(len(epochs))):
        return Hypnogram.from_list(name, stages)
    return _timed(
        name,
        [
            Event(float(e * EPOCH_SECONDS), EPOCH_SECONDS, str(s))
            for e, s in zip(epochs, stages, strict=True)
        ],
        _OWN_CODES,
    )


def _timed(name: str, events: list[Event], coding: Coding) -> Hypnogram:
    if (hypnogram := from_events(name, events, coding)) is None:
        raise InputError(f"{name} holds no scored epoch.")
    return hypnogram


def _seconds(text: str, unit: float) -> float | None:
    number = as_number(text)
    return as_time_of_day(text) if number is None else number * unit


def _unwrap(times: list[float]) -> tuple[list[float], float]:
    """Clock times as a rising count, and the period of their clock."""
    steps = np.diff(times)
    # A 12-hour clock without AM and PM goes from 12:59 to 1:00.
    half_day = min(times) >= 3600 and max(times) < 13 * 3600 and (steps < -11 * 3600).any()
    period = DAY / 2 if half_day else DAY
    wraps = np.cumsum(np.append(0, -np.round(steps / period)))
    return (np.array(times) + period * wraps).tolist(), period


def _as_meant(texts: list[str]) -> tuple[list[str], bool]:
    """Undo what spreadsheets do to onsets, and say whether they turn out to be clock times."""
    numbers = [as_number(text) for text in texts]
    known = [number for number in numbers if number is not None]
    if len(known) < 2:
        return texts, False
    # A date and time may be saved as days since 1900.
    if 30_000 < min(known) < max(known) < min(min(known) + MAX_DAYS, 80_000):
        days = (timedelta(seconds=round((number or 0) * DAY)) for number in numbers)
        return [
            "" if n is None else str(_SERIAL_ZERO + d) for n, d in zip(numbers, days, strict=True)
        ], True
    # 1,020 after 990 is a thousand and twenty.
    ungrouped = [re.sub(r"(?<=\d)[.,](?=\d{3}(?!\d))", "", text) for text in texts]
    others = [number for text in ungrouped if (number := as_number(text)) is not None]
    return (ungrouped if known != sorted(known) and others == sorted(others) else texts), False


def _events(name: str, columns: Columns, coding: Coding) -> Hypnogram:
    column = columns.clock if columns.onset is None else columns.onset
    texts, by_clock = _as_meant([row.get(column) for row in columns.rows])
    by_clock = by_clock or columns.onset is None
    units = [columns.seconds_in(each) for each in (column, columns.end, columns.duration)]
    events: list[Event] = []
    dates: tuple[date, ...] = ()
    for row, when in zip(columns.rows, texts, strict=True):
        text = row.get(columns.stage)
        if (onset := _seconds(when, units[0])) is None:
            # Above the first row of a table without a header, a preamble may name stages too.
            in_table = events or columns.heading
            if in_table and _is_label(row, columns, coding):
                raise InputError(f"{name}, line {row.line}: {row.get(column)!r} is no time.")
            continue
        if not columns.mixed or as_code(text):
            text = "?" if _stage(name, row, columns, coding) == UNSCORED else text
        duration = _seconds(row.get(columns.duration), units[2])
        if duration is None and (end := _seconds(row.get(columns.end), units[1])) is not None:
            duration = (end - onset) % (DAY / 2) if by_clock else end - onset
        if by_clock and not events:
            dates = as_dates(when) or as_dates(row.get(columns.date))
        events.append(Event(onset, math.nan if duration is None else duration, text))
    if not (by_clock and events):
        return _timed(name, events, coding)

    times, period = _unwrap([event.onset for event in events])
    events = [e._replace(onset=time - times[0]) for e, time in zip(events, times, strict=True)]
    return replace(_timed(name, events, coding), time_of_day=times[0], dates=dates, period=period)


def from_table(name: str, columns: Columns, coding: Coding) -> Hypnogram:
    timed = columns.onset is not None or columns.clock is not None
    return (_events if timed else _bare_list)(name, columns, coding)
