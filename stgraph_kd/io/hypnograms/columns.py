"""What each column of a hypnogram table is. One that may be a time is used or refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import mode

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.authors import MODEL_HEADING, SCORER_HEADING
from stgraph_kd.io.hypnograms.hypnogram import Seconds, refuse_pages
from stgraph_kd.io.hypnograms.labels import Coding, as_code, normalise_text, stage_of
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_number, as_time_of_day
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

# The first that is found in a heading's letters holds.
_ROLES = {
    "night": r"^(subject|participant|patient|session|run|night|recording|file)(id|name|no)?$",
    "date": r"^dat(e|um)$",
    "checked": r"^(is|scorer)?(check(ed)?|reviewed|verified|confirmed)(by)?\??$",
    "other": r"sample|index|idx|prob|conf",
    "duration": r"dur|length|dauer|^(n|num|numberof)epochs$",
    "last epoch": r"^(end|stop|last)epoch",
    "first epoch": r"^(start|onset|begin|first)epoch",
    "end": r"^end|end(time|sec\w*|s)?$|stop|fin$",
    "onset": r"onset|start|begin|debut|time|zeit|clock|heure|elapsed|^(sec|min|hour)\w*$",
    "stage": r"stag(e|ing)|hypno|stade|stadium|^(manual|expert|human|correct(ed|ion))$",
    "epoch": r"epoch|page|epoque",
    "event": r"^(events?|annotation|description|trialtype|label|class|value|score|evenement)$"
    r"|^ereignis$|pred",
}
_SECONDS_IN = {
    r"ms|msec|millisec\w*": 1e-3,
    r"s|secs?|seconds": 1.0,
    r"mins?|minutes": 60.0,
    r"h|hours?": 3600.0,
    r"epochs": float(EPOCH_SECONDS),
}


@lru_cache(maxsize=4096)
def column_role(heading: str) -> str | None:
    word = normalise_text(heading) if len(heading) < 40 else ""
    return next((role for role, sign in _ROLES.items() if re.search(sign, word)), None)


@dataclass(frozen=True)
class Column:
    index: int
    heading: str
    cells: list[str]

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"column {self.index + 1}"

    @property
    def role(self) -> str | None:
        return column_role(self.heading)

    @property
    def unit(self) -> float:
        """In seconds."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.heading).lower()
        words = re.findall(r"[a-z]+", re.sub(r"h+:m+\S*", "", spaced))
        units = (s for unit, s in _SECONDS_IN.items() if any(re.fullmatch(unit, w) for w in words))
        return next(units, 1.0)

    @cached_property
    def numbers(self) -> Seconds:
        """Empty unless most cells are numbers."""
        numbers = [number for cell in self.cells if (number := as_number(cell)) is not None]
        return np.array(numbers if 2 * len(numbers) > len(self.cells) else [])

    @cached_property
    def is_clock(self) -> bool:
        some = self.cells[:50]
        return 2 * sum(as_time_of_day(cell) is not None for cell in some) > len(some)

    @property
    def varies(self) -> bool:
        return len(self.cells) == 1 or len(set(self.cells)) > 1

    @property
    def counts_rows(self) -> bool:
        steps = np.diff(self.numbers)
        return bool(len(steps) and np.mean(steps > 0) > 0.8 and steps[steps > 0].min() == 1)

    def has_stage_words(self, coding: Coding) -> bool:
        words = (cell for cell in set(self.cells) if as_code(cell) is None)
        return any(stage_of(word, coding) not in (None, UNSCORED) for word in words)

    @property
    def has_codes(self) -> bool:
        is_code = (self.numbers == self.numbers.round()) & (np.abs(self.numbers) <= 9)
        return bool(len(is_code) and is_code.mean() > 0.9)


@dataclass
class Times:
    """The columns that place a row."""

    onset: Column | None = None
    end: Column | None = None
    duration: Column | None = None
    epoch: Column | None = None
    date: Column | None = None

    def used(self) -> dict[str, Column]:
        return {role: column for role, column in vars(self).items() if column}


def as_columns(header: Row, rows: Sequence[Row]) -> list[Column]:
    width = max((len(row.cells) for row in rows), default=0)
    columns = (Column(i, header.get(i), [row.get(i) for row in rows]) for i in range(width))
    return [column for column in columns if any(column.cells)]


def has_values(row: Row) -> bool:
    return any(as_number(c) is not None or as_time_of_day(c) is not None for c in row.cells)


def find_header(rows: Sequence[Row]) -> int | None:
    """The row with most headings that we know, in a table of several columns."""
    width = mode(row.width for row in rows[len(rows) // 2 :])
    known = {
        index: sum(
            column_role(cell) is not None and stage_of(cell, {}) is None for cell in row.cells
        )
        for index, row in enumerate(rows[:200])
        # pandas leaves the first heading blank.
        if row.width + (not row.cells[0]) > 1 and len(row.cells) >= width and not has_values(row)
    }
    best = max(known, key=known.__getitem__, default=None)
    return best if width > 1 and best is not None and known[best] else None


def find_stages(name: str, columns: Sequence[Column], coding: Coding, heading: str) -> Column:
    """`heading` is the one that the dialect knows its scorer's stages by."""
    # A model's output beside the scorer's label is never the label.
    free = [c for c in columns if c.role in (None, "event", "stage")]
    free = [c for c in free if normalise_text(c.heading) != "stageai" or heading == "stageai"]
    worded = [c for c in free if c.has_stage_words(coding)]
    coded = [c for c in free if c.has_codes and (len(free) == 1 or not c.counts_rows)]
    named = [
        c for c in free if c.role == "stage" and not MODEL_HEADING.search(normalise_text(c.heading))
    ]
    for found in (
        [c for c in worded + coded if heading and normalise_text(c.heading) == heading],
        [
            c
            for c in named
            if re.search(rf"^stage$|{SCORER_HEADING.pattern}", normalise_text(c.heading))
        ],
        [c for c in named if c in worded + coded],
        [c for c in worded if c.role],
        worded,
        [c for c in coded if c.role],
        coded,
        named,
    ):
        if not found:
            continue
        # Names beside codes are the same stages, and need no coding.
        same = [c for c in worded if found[0] not in worded and _correspond(c, found[0])]
        if not all(_correspond(found[0], other) for other in found[1:]):
            raise InputError(
                f"{name} has stages in {listing(found)}. Keep the scorer's. To correct a model's "
                "table, write the changes into its own column of stages."
            )
        return (same or found)[0]
    raise InputError(
        f"{name} has no column of a scorer's stages. Head one 'stage', with W, N1, N2, N3 and "
        "REM in it, or say what its labels mean with --coding."
    )


def _correspond(first: Column, second: Column) -> bool:
    pairs = set(zip(first.cells, second.cells, strict=True))
    stages = [(stage_of(a, {}), stage_of(b, {})) for a, b in pairs]
    agree = all(a == b or None in (a, b) for a, b in stages)
    is_same_kind = bool(len(first.numbers)) and bool(len(second.numbers))
    if is_same_kind:
        return np.array_equal(first.numbers, second.numbers)
    return agree and len(pairs) == len(set(first.cells)) == len(set(second.cells))


def find_times(name: str, columns: Sequence[Column]) -> Times:
    """From the other columns, in the rows that have a label."""

    def first(role: str) -> Column | None:
        return next((column for column in columns if column.role == role), None)

    for column in columns:
        if column.role == "night" and len(values := set(column.cells) - {""}) > 1:
            raise InputError(
                f"{name} holds several recordings: {column} is {listing(sorted(values), 3)}. "
                "Give each a file of its own."
            )
        if column.role == "onset" and not (len(column.numbers) or column.is_clock):
            raise InputError(f"{name}: {max(column.cells)!r} under {column} is no time.")
    times = Times(duration=first("duration"), date=first("date"))
    onsets = [c for c in columns if c.role == "onset" and len(c.numbers) and c.varies]
    clocks = [c for c in columns if c.is_clock and c.varies and c.role not in ("end", "duration")]
    unknown = [c for c in columns if c.role in (None, "other") and len(c.numbers)]
    numbered = [c for c in columns if c.role in ("epoch", "first epoch") and len(c.numbers)]
    # Each time that pandas saves a table, it puts a new index before the old.
    indices = [column for column in reversed(unknown) if column.counts_rows]
    times.epoch = next(iter(numbered + indices), None)
    times.onset = next(iter(onsets + clocks), None)
    unknown = [column for column in unknown if not column.counts_rows]
    if times.onset is None:
        times.onset = _evident_onset(name, unknown, times)
    if times.onset is None:
        _check_extents(name, first("end") or first("last epoch"), times)
        return Times(epoch=times.epoch, duration=times.duration if numbered else None)

    ends = [c for c in columns if c.role == "end"] + clocks[1:2]
    times.end = next((c for c in ends if c.is_clock == times.onset.is_clock), times.end)
    if not times.end and not times.duration:
        times.duration = next((c for c in unknown if _is_duration(times.onset, c)), None)
    return times


def _is_duration(onset: Column, other: Column) -> bool:
    """Of a column that no heading names: whether it is whole epochs that lead to the next row."""
    starts = onset.numbers
    if onset.is_clock:
        starts = np.array([as_time_of_day(cell) or 0.0 for cell in onset.cells])
    if other is onset or len(starts) != len(other.numbers) or len(starts) < 2:
        return False
    return bool(np.mean(np.isclose(np.diff(starts), other.numbers[:-1])) > 0.5)


def _evident_onset(name: str, unknown: Sequence[Column], times: Times) -> Column | None:
    """Without a heading, times may be ends, minutes or samples. Their values have to tell."""
    for column in unknown:
        values = column.numbers
        steps = np.diff(values)
        is_rising = len(steps) and np.mean(steps > 0) > 0.8 and values.max() > 1
        is_in_epochs = values.any() and column.varies and not (values % EPOCH_SECONDS).any()
        if not (is_rising or is_in_epochs):
            continue
        for other in unknown:
            if other is not column and np.array_equal(other.numbers[:-1], values[1:]):
                times.end = other
        extents = [c for c in (*unknown, times.duration) if c and _is_duration(column, c)]
        has_epoch_steps = is_rising and steps[steps > 0].min() == EPOCH_SECONDS
        if has_epoch_steps and (values[0] == 0 or times.end or extents):
            return column
        if is_rising and (times.end or extents) and not (steps % EPOCH_SECONDS).any():
            return column
        raise InputError(
            f"{name}: {column} may be a time, and nothing says which. Head it 'onset', in seconds "
            "from the start, or remove it."
        )
    return None


def _check_extents(name: str, end: Column | None, times: Times) -> None:
    """Without onsets, a row has its epoch's number, or is one epoch."""
    duration = times.duration
    is_placed = times.epoch and times.epoch.role
    if end and end.role == "end" and len(end.numbers):
        ends = end.numbers * end.unit
        if np.allclose(ends, EPOCH_SECONDS * np.arange(1, len(ends) + 1)):
            end = None
    if duration and not is_placed and set(duration.numbers * duration.unit) != {EPOCH_SECONDS}:
        end = duration
    if end is duration and duration and len(pages := set(duration.numbers * duration.unit)) == 1:
        raise refuse_pages(name, pages.pop())
    if end and (len(end.numbers) or end.is_clock):
        raise InputError(f"{name} has {end}, but no onsets. Add a column 'onset', in seconds.")
