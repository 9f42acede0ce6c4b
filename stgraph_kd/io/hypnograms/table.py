"""A hypnogram that is a table. Each row and column is used, accounted for, or refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import mode

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.authors import Author, author_of_table
from stgraph_kd.io.hypnograms.columns import (
    Column,
    as_columns,
    column_role,
    find_header,
    find_stages,
    find_times,
    has_values,
)
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram
from stgraph_kd.io.hypnograms.labels import (
    Coding,
    as_code,
    is_blank,
    is_other_event,
    normalise_text,
    stage_of,
    unknown_label,
)
from stgraph_kd.io.hypnograms.timed_rows import from_timed_rows
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_number, as_time_of_day
from stgraph_kd.sleep import UNSCORED

# Among them, how spreadsheets write true and false in several languages.
_TICK = re.compile(
    r"[x✓✔☑✅☒√+*]\W?|1([.,]0+)?|y(es)?|ja?|oui|s[iíì]m?|ok|done|checked"
    r"|true|wahr|vrai|verdadero|vero|waar|verdadeiro"
)
_NO_TICK = re.compile(
    r"[-\u2013\u2014☐?]?|0([.,]0+)?|n(on?|ein|ee|ão|/?a|an)?|not? .*|unchecked|to ?do"
    r"|false|falsch|faux|falso|onwaar"
)
_INITIALS = re.compile(r"([A-Z]\.? ?){2,3}")


@dataclass
class Table:
    name: str
    header: Row
    #: The rows below the header, without comments.
    rows: list[Row]
    stages: Column
    #: Those that are no data.
    remarks: list[Row] = field(default_factory=list)

    @property
    def author(self) -> Author:
        others = [cell for at, cell in enumerate(self.header.cells) if at != self.stages.index]
        titles = "\n".join(row.text for row in (*self.remarks, self.header))
        return author_of_table(self.stages.heading, others, titles)


def find_table(name: str, rows: Sequence[Row], coding: Coding, stage_heading: str) -> Table:
    remarks: list[Row] = []
    header = Row(0, [])
    if (at := find_header(rows)) is not None:
        remarks += rows[:at]
        header = rows[at]
        rows = rows[at + 1 :]
    body: list[Row] = []
    for row in rows:
        is_remark = is_comment(row) or row.cells == header.cells
        (remarks if is_remark else body).append(row)
    stages = find_stages(name, as_columns(header, body), coding, stage_heading)
    return Table(name, header, body, stages, remarks)


def from_table(table: Table, coding: Coding) -> Hypnogram:
    name = table.name
    _set_titles_apart(table, coding)
    labelled = [row for row in table.rows if _is_label(row.get(table.stages.index), coding)]
    columns = as_columns(table.header, labelled)
    others = [column for column in columns if column.index != table.stages.index]
    times = find_times(name, others)
    marks = next((column for column in others if column.role == "checked"), None)
    checked = {row.line for row in table.rows if marks and _is_checked(table, row, marks)}
    if times.onset or times.epoch:
        rows = [_with_known_label(table, row, coding) for row in table.rows]
        hypnogram = from_timed_rows(name, rows, table.stages.index, times, coding, checked)
    else:
        indices = tuple(at for at, row in enumerate(table.rows) if row.line in checked)
        hypnogram = replace(_bare_list(table, coding), checked=indices)

    account = hypnogram.account
    used = {"stage": table.stages, **times.used()} | ({"checked": marks} if marks else {})
    account.columns += [f"{role} from {column}" for role, column in used.items()]
    needed = {column.index for column in used.values()}
    if unused := [column for column in others if column.index not in needed]:
        account.passed_over.append(f"columns that are not needed: {listing(unused)}")
    if remarks := sorted(row.line for row in table.remarks):
        account.passed_over.append(f"titles and comments, in line {listing(remarks, 6)}")
    return replace(hypnogram, author=table.author, began=_began(times.onset, others))


def _is_checked(table: Table, row: Row, marks: Column) -> bool:
    """A tick, initials or the same stage again. A word that may mean either is refused."""
    mark = row.get(marks.index)
    if _NO_TICK.fullmatch(mark.lower()) or _TICK.fullmatch(mark.lower()):
        return not _NO_TICK.fullmatch(mark.lower())
    stage = row.get(table.stages.index)
    said = f"{table.name}, line {row.line}: {marks} says {mark[:40]}"
    if (marked := stage_of(mark, {})) not in (None, UNSCORED):
        if marked == stage_of(stage, {}):
            return True
        raise InputError(
            f"{said}, and {table.stages} says {stage}. Write the right stage under {table.stages}."
        )
    if _INITIALS.fullmatch(mark) or normalise_text(marks.heading).endswith("by"):
        return True
    raise InputError(f"{said}. Write x where a scorer has checked, and leave the rest empty.")


def _began(onset: Column | None, others: Sequence[Column]) -> float | None:
    clock = next((c for c in others if c.role == "onset" and c.is_clock), None)
    if onset is None or clock is None:
        return None
    seconds = as_number(onset.cells[0])
    time_of_day = as_time_of_day(clock.cells[0])
    return None if seconds is None or time_of_day is None else time_of_day - seconds * onset.unit


def is_comment(row: Row) -> bool:
    """A spreadsheet's error, such as #N/A, is a cell like any other."""
    return row.cells[0].startswith("#") and not re.fullmatch(r"#[\w/.]{2,8}[!?]?", row.cells[0])


def _is_label(text: str, coding: Coding) -> bool:
    return as_code(text) is not None or stage_of(text, coding) is not None


def _set_titles_apart(table: Table, coding: Coding) -> None:
    """Above the first row of data and below the last, a row is a title, a heading or a footer."""
    rows = table.rows
    column = table.stages.index
    labelled = [row for row in rows if _is_label(row.get(column), coding)]
    width = mode(row.width for row in labelled or rows)
    has_times = width > 1 and has_values(Row(0, _without(column, (labelled or rows)[-1].cells)))

    def is_data(index: int) -> bool:
        row = rows[index]
        text = row.get(column)
        if has_times:
            has_time = has_values(Row(0, _without(column, row.cells)))
            # Above a table without a header, a preamble may name stages too.
            may_be_preamble = not table.header.cells and row.width < width
            is_stage = stage_of(text, coding) is not None and not may_be_preamble
            return is_stage or (bool(text) and has_time)
        if _is_label(text, coding):
            return row.width <= width or not table.header.cells
        if re.fullmatch(r"([=*_~+-])\1{3,}", row.text):  # A line that is drawn under a title.
            return False
        # A title is a phrase that stands once. Anything else would shift the labels.
        neighbours = [each.text for each in rows[max(index - 1, 0) : index + 2]]
        return len(row.text) <= 3 or is_blank(row.text) or neighbours.count(row.text) > 1

    indices = range(len(rows))
    first = next(filter(is_data, indices), 0)
    last = next(filter(is_data, reversed(indices)), len(rows))
    table.remarks += rows[:first] + rows[last + 1 :]
    table.rows = rows[first : last + 1]
    if first and not table.header.cells and rows[first - 1].width >= width:
        table.header = rows[first - 1]
        table.stages = replace(table.stages, heading=table.header.get(column))


def _without(column: int, cells: list[str]) -> list[str]:
    return cells[:column] + cells[column + 1 :]


def _stage(table: Table, row: Row, coding: Coding) -> int:
    text = row.get(table.stages.index)
    if (stage := stage_of(text, coding)) is not None:
        return stage
    if is_blank(text):
        return UNSCORED
    raise unknown_label(f"{table.name}, line {row.line}", text, coding)


def _with_known_label(table: Table, row: Row, coding: Coding) -> Row:
    """Under the heading of stages, and among codes, no word can be unknown."""
    text = row.get(table.stages.index)
    must_be_stage = table.stages.role == "stage" or as_code(text) is not None
    if must_be_stage and has_values(row) and not is_other_event(text, coding):
        _stage(table, row, coding)
    return row


def _bare_list(table: Table, coding: Coding) -> Hypnogram:
    hypnogram = Hypnogram.from_list(table.name, [_stage(table, row, coding) for row in table.rows])
    filled = {row.line for row in table.remarks}
    steps = [after.line - before.line for before, after in pairwise(table.rows)]
    # Some programs end every line twice.
    spacing = min(steps, default=1)
    blank_lines = [
        (line, count)
        for count, (before, after) in enumerate(pairwise(table.rows), 1)
        for line in range(before.line + spacing, after.line, spacing)
        if line not in filled
    ]
    title = table.header.text
    if table.header.width != 1 or column_role(title) or len(title.split()) > 2:
        title = ""
    return replace(hypnogram, blank_lines=tuple(blank_lines), title=title)
