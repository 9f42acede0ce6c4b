"""Finding a hypnogram table's header, its column of stages and its columns of times.

A column that may be a time is used or refused, because to ignore it could misplace the labels.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import mode

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.authors import MODEL_HEADING, SCORER_HEADING
from stgraph_kd.io.hypnograms.hypnogram import Seconds, page_length_error
from stgraph_kd.io.hypnograms.labels import Coding, as_code, normalise_text, stage_of
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_number, as_time_of_day
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

# A column has the first role whose pattern is found in its normalised heading.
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
    """Return what a heading says that its column holds, such as "onset" or "stage", or None."""
    word = normalise_text(heading) if len(heading) < 40 else ""
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, word)), None)


@dataclass(frozen=True)
class Column:
    index: int
    heading: str
    cells: list[str]

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"column {self.index + 1}"

    @property
    def normalised_heading(self) -> str:
        return normalise_text(self.heading)

    @property
    def role(self) -> str | None:
        return column_role(self.heading)

    @property
    def unit(self) -> float:
        """The seconds in the unit that the heading names, such as 60 for `[min]`, or else 1."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.heading).lower()
        words = re.findall(r"[a-z]+", re.sub(r"h+:m+\S*", "", spaced))
        for pattern, seconds in _SECONDS_IN.items():
            if any(re.fullmatch(pattern, word) for word in words):
                return seconds
        return 1.0

    @cached_property
    def numbers(self) -> Seconds:
        """The values of the numeric cells. It is empty unless most cells are numbers."""
        numbers = [number for number in map(as_number, self.cells) if number is not None]
        return np.array(numbers if 2 * len(numbers) > len(self.cells) else [])

    @cached_property
    def is_clock(self) -> bool:
        sample = self.cells[:50]
        return 2 * sum(as_time_of_day(cell) is not None for cell in sample) > len(sample)

    @property
    def varies(self) -> bool:
        return len(self.cells) == 1 or len(set(self.cells)) > 1

    @property
    def counts_rows(self) -> bool:
        """Whether its numbers mostly rise, by steps of 1 or more, as an index does."""
        steps = np.diff(self.numbers)
        return bool(len(steps) and np.mean(steps > 0) > 0.8 and steps[steps > 0].min() == 1)

    def has_stage_words(self, coding: Coding) -> bool:
        words = (cell for cell in set(self.cells) if as_code(cell) is None)
        return any(stage_of(word, coding) not in (None, UNSCORED) for word in words)

    @property
    def has_stage_codes(self) -> bool:
        is_code = (self.numbers == self.numbers.round()) & (np.abs(self.numbers) <= 9)
        return bool(len(is_code) and is_code.mean() > 0.9)


@dataclass
class TimeColumns:
    """The columns that say when a row's label applies."""

    onset: Column | None = None
    end: Column | None = None
    duration: Column | None = None
    epoch: Column | None = None
    date: Column | None = None

    def by_role(self) -> dict[str, Column]:
        return {role: column for role, column in vars(self).items() if column}


def as_columns(header: Row, rows: Sequence[Row]) -> list[Column]:
    """Return the columns of these rows, without those that are empty."""
    width = max((len(row.cells) for row in rows), default=0)
    columns = (Column(i, header.get(i), [row.get(i) for row in rows]) for i in range(width))
    return [column for column in columns if any(column.cells)]


def has_number_or_time(row: Row) -> bool:
    return any(as_number(c) is not None or as_time_of_day(c) is not None for c in row.cells)


def find_header(rows: Sequence[Row]) -> int | None:
    """Return the index of the row with most known headings, or None if there is no header."""
    width = mode(row.width for row in rows[len(rows) // 2 :])
    if width <= 1:
        return None
    heading_counts = {}
    for index, row in enumerate(rows[:200]):
        # pandas leaves the first heading blank.
        has_several_columns = row.width > 1 or (row.width == 1 and not row.cells[0])
        if has_several_columns and len(row.cells) >= width and not has_number_or_time(row):
            headings = [cell for cell in row.cells if stage_of(cell, {}) is None]
            heading_counts[index] = sum(column_role(cell) is not None for cell in headings)
    if not any(heading_counts.values()):
        return None
    return max(heading_counts, key=heading_counts.__getitem__)


def find_stage_column(name: str, columns: Sequence[Column], coding: Coding, heading: str) -> Column:
    """Return the column of stages, preferring the dialect's `heading` and then a scorer's."""
    possible = [c for c in columns if c.role in (None, "event", "stage")]
    if heading != "stageai":  # BOAS has a model's stages beside the scorer's.
        possible = [c for c in possible if c.normalised_heading != "stageai"]
    with_words = [c for c in possible if c.has_stage_words(coding)]
    with_codes = [c for c in possible if c.has_stage_codes]
    if len(possible) > 1:
        with_codes = [c for c in with_codes if not c.counts_rows]
    with_labels = with_words + with_codes
    headed = [c for c in possible if c.role == "stage"]
    headed = [c for c in headed if not MODEL_HEADING.search(c.normalised_heading)]
    by_preference = (
        [c for c in with_labels if heading and c.normalised_heading == heading],
        [c for c in headed if re.search(f"^stage$|{SCORER_HEADING.pattern}", c.normalised_heading)],
        [c for c in headed if c in with_labels],
        [c for c in with_words if c.role],
        with_words,
        [c for c in with_codes if c.role],
        with_codes,
        headed,
    )
    if not any(by_preference):
        raise InputError(
            f"{name} has no column of a scorer's stages. Head one 'stage', with W, N1, N2, N3 and "
            "REM in it, or say what its labels mean with --coding."
        )
    best, *rivals = next(filter(None, by_preference))
    if not all(_hold_same_stages(best, rival) for rival in rivals):
        raise InputError(
            f"{name} has stages in {listing([best, *rivals])}. Keep the scorer's. To correct a "
            "model's table, write the changes into its own column of stages."
        )
    if best in with_words:
        return best
    # Where names stand beside the codes, the names are read, since they need no coding.
    return next((c for c in with_words if _hold_same_stages(c, best)), best)


def _hold_same_stages(first: Column, second: Column) -> bool:
    """Return whether two columns' labels correspond one to one and never name different stages."""
    if len(first.numbers) and len(second.numbers):
        return np.array_equal(first.numbers, second.numbers)
    pairs = set(zip(first.cells, second.cells, strict=True))
    stages = [(stage_of(a, {}), stage_of(b, {})) for a, b in pairs]
    agree = all(a == b or None in (a, b) for a, b in stages)
    return agree and len(pairs) == len(set(first.cells)) == len(set(second.cells))


def find_time_columns(name: str, columns: Sequence[Column]) -> TimeColumns:
    """Return which of the columns beside the stages give onsets, ends, durations and so on."""

    def with_role(role: str) -> Column | None:
        return next((column for column in columns if column.role == role), None)

    for column in columns:
        values = set(column.cells) - {""}
        if column.role == "night" and len(values) > 1:
            raise InputError(
                f"{name} holds several recordings: {column} is {listing(sorted(values), 3)}. "
                "Give each a file of its own."
            )
        if column.role == "onset" and not (len(column.numbers) or column.is_clock):
            raise InputError(f"{name}: {max(column.cells)!r} under {column} is no time.")
    times = TimeColumns(duration=with_role("duration"), date=with_role("date"))
    onsets = [c for c in columns if c.role == "onset" and len(c.numbers) and c.varies]
    clocks = [c for c in columns if c.is_clock and c.varies and c.role not in ("end", "duration")]
    unknown = [c for c in columns if c.role in (None, "other") and len(c.numbers)]
    epoch_numbers = [c for c in columns if c.role in ("epoch", "first epoch") and len(c.numbers)]
    # Each time that pandas saves a table, it puts a new index before the old.
    indices = [column for column in reversed(unknown) if column.counts_rows]
    times.epoch = next(iter(epoch_numbers + indices), None)
    times.onset = next(iter(onsets + clocks), None)
    unknown = [column for column in unknown if not column.counts_rows]
    if times.onset is None:
        times.onset = _infer_onset_column(name, unknown, times)
    if times.onset is None:
        _check_rows_need_no_onsets(name, with_role("end") or with_role("last epoch"), times)
        return TimeColumns(epoch=times.epoch, duration=times.duration if epoch_numbers else None)

    ends = [c for c in columns if c.role == "end"] + clocks[1:2]
    times.end = next((c for c in ends if c.is_clock == times.onset.is_clock), times.end)
    if not times.end and not times.duration:
        times.duration = next((c for c in unknown if _holds_durations(times.onset, c)), None)
    return times


def _holds_durations(onset: Column, other: Column) -> bool:
    """Return whether most values of `other` equal the step from their row's onset to the next."""
    starts = onset.numbers
    if onset.is_clock:
        starts = np.array([as_time_of_day(cell) or 0.0 for cell in onset.cells])
    if other is onset or len(starts) != len(other.numbers) or len(starts) < 2:
        return False
    return bool(np.mean(np.isclose(np.diff(starts), other.numbers[:-1])) > 0.5)


def _infer_onset_column(name: str, unknown: Sequence[Column], times: TimeColumns) -> Column | None:
    """Return the column whose values show it to be onsets in seconds, or None if none is a time.

    The headings of the `unknown` columns say nothing, so their times could also be ends, minutes or
    samples. Such an ambiguous column is refused. A column of matching ends is put in `times.end`.
    """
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
        durations = [c for c in (*unknown, times.duration) if c and _holds_durations(column, c)]
        has_epoch_steps = is_rising and steps[steps > 0].min() == EPOCH_SECONDS
        if has_epoch_steps and (values[0] == 0 or times.end or durations):
            return column
        if is_rising and (times.end or durations) and not (steps % EPOCH_SECONDS).any():
            return column
        raise InputError(
            f"{name}: {column} may be a time, and nothing says which. Head it 'onset', in seconds "
            "from the start, or remove it."
        )
    return None


def _check_rows_need_no_onsets(name: str, end: Column | None, times: TimeColumns) -> None:
    """Refuse a table without onsets if its ends or durations show that a row is not one epoch."""
    unexplained = end
    if end and end.role == "end" and len(end.numbers):
        ends = end.numbers * end.unit
        if np.allclose(ends, EPOCH_SECONDS * np.arange(1, len(ends) + 1)):
            unexplained = None
    has_epoch_numbers = times.epoch and times.epoch.role
    if times.duration and not has_epoch_numbers:
        lengths = set(times.duration.numbers * times.duration.unit)
        if lengths != {EPOCH_SECONDS}:
            if len(lengths) == 1:
                raise page_length_error(name, lengths.pop())
            unexplained = times.duration
    if unexplained and (len(unexplained.numbers) or unexplained.is_clock):
        raise InputError(
            f"{name} has {unexplained}, but no onsets. Add a column 'onset', in seconds."
        )
