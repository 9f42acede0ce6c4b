"""Reading a hypnogram from a table. Each row and column is used, logged as unused, or refused."""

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
    find_stage_column,
    find_time_columns,
    has_number_or_time,
)
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram
from stgraph_kd.io.hypnograms.labels import (
    Coding,
    as_code,
    is_blank,
    is_other_event,
    stage_of,
    unknown_label_error,
)
from stgraph_kd.io.hypnograms.timed_rows import hypnogram_from_timed_rows, undo_spreadsheet_formats
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_number, as_time_of_day
from stgraph_kd.sleep import UNSCORED

# These include the words that spreadsheets write for true and false in several languages.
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
    """A hypnogram's rows, split into the header, the data and the rest."""

    name: str
    header: Row
    #: The rows below the header, without comments.
    rows: list[Row]
    stages: Column
    #: The rows that hold no data: titles, comments, footers and repeated headers.
    remarks: list[Row] = field(default_factory=list)

    @property
    def author(self) -> Author:
        headings = [cell for i, cell in enumerate(self.header.cells) if i != self.stages.index]
        titles = "\n".join(row.text for row in (*self.remarks, self.header))
        return author_of_table(self.stages.heading, headings, titles)


def find_table(name: str, rows: Sequence[Row], coding: Coding, stage_heading: str) -> Table:
    """Split a file's rows into header, data and remarks, and find the column of stages."""
    remarks: list[Row] = []
    header = Row(0, [])
    header_index = find_header(rows)
    if header_index is not None:
        remarks += rows[:header_index]
        header = rows[header_index]
        rows = rows[header_index + 1 :]
    body: list[Row] = []
    for row in rows:
        if is_comment(row) or row.cells == header.cells:
            remarks.append(row)
        else:
            body.append(row)
    stages = find_stage_column(name, as_columns(header, body), coding, stage_heading)
    return Table(name, header, body, stages, remarks)


def hypnogram_from_table(table: Table, coding: Coding) -> Hypnogram:
    """Return a table's hypnogram, with an account of the columns and rows that were used."""
    name = table.name
    _move_titles_to_remarks(table, coding)
    labelled = [row for row in table.rows if _is_stage_or_code(row.get(table.stages.index), coding)]
    columns = as_columns(table.header, labelled)
    others = [column for column in columns if column.index != table.stages.index]
    times = find_time_columns(name, others)
    marks = next((column for column in others if column.role == "checked"), None)
    checked = {row.line for row in table.rows if marks and _is_checked(table, row, marks)}
    if times.onset or times.epoch:
        _refuse_unknown_labels(table, coding)
        hypnogram = hypnogram_from_timed_rows(
            name, table.rows, table.stages.index, times, coding, checked
        )
    else:
        indices = tuple(index for index, row in enumerate(table.rows) if row.line in checked)
        hypnogram = replace(_read_untimed_list(table, coding), checked=indices)

    account = hypnogram.account
    used = {"stage": table.stages, **times.by_role()}
    if marks:
        used["checked"] = marks
    account.columns += [f"{role} from {column}" for role, column in used.items()]
    used_indices = {column.index for column in used.values()}
    unused = [column for column in others if column.index not in used_indices]
    if unused:
        account.passed_over.append(f"columns that are not needed: {listing(unused)}")
    if table.remarks:
        lines = sorted(row.line for row in table.remarks)
        account.passed_over.append(f"titles and comments, in line {listing(lines, 6)}")
    began = _time_of_day_at_onset_zero(times.onset, others)
    return replace(hypnogram, author=table.author, began=began)


def _is_checked(table: Table, row: Row, marks: Column) -> bool:
    """Return whether a row's cell in the column `marks` says that a scorer has checked its stage.

    A tick, initials or the same stage again say so. Another stage or an unknown text is refused.
    """
    mark = row.get(marks.index)
    if _NO_TICK.fullmatch(mark.lower()):
        return False
    if _TICK.fullmatch(mark.lower()):
        return True
    label = row.get(table.stages.index)
    problem = f"{table.name}, line {row.line}: {marks} says {mark[:40]}"
    marked_stage = stage_of(mark, {})
    if marked_stage not in (None, UNSCORED):
        if marked_stage == stage_of(label, {}):
            return True
        raise InputError(
            f"{problem}, and {table.stages} says {label}. "
            f"Write the right stage under {table.stages}."
        )
    if _INITIALS.fullmatch(mark) or marks.normalised_heading.endswith("by"):
        return True
    raise InputError(f"{problem}. Write x where a scorer has checked, and leave the rest empty.")


def _time_of_day_at_onset_zero(onset: Column | None, others: Sequence[Column]) -> float | None:
    """Return the seconds since midnight at onset 0, if clock times stand beside numeric onsets."""
    first_onset = as_number(onset.cells[0]) if onset else None
    if onset is None or first_onset is None:
        return None
    for column in others:
        if column.role == "onset" and column is not onset:
            texts, are_serial_dates = undo_spreadsheet_formats(column.cells)
            time_of_day = as_time_of_day(texts[0])
            if (column.is_clock or are_serial_dates) and time_of_day is not None:
                return time_of_day - first_onset * onset.unit
    return None


def is_comment(row: Row) -> bool:
    """Return whether a row begins with #, other than with a spreadsheet's error such as #N/A."""
    return row.cells[0].startswith("#") and not re.fullmatch(r"#[\w/.]{2,8}[!?]?", row.cells[0])


def _is_stage_or_code(text: str, coding: Coding) -> bool:
    return as_code(text) is not None or stage_of(text, coding) is not None


def _move_titles_to_remarks(table: Table, coding: Coding) -> None:
    """Move the rows above the first row of data and below the last into `table.remarks`.

    If the table has no header, a title that is as wide as the data and right above it becomes one.
    """
    rows = table.rows
    column = table.stages.index
    labelled = [row for row in rows if _is_stage_or_code(row.get(column), coding)]
    width = mode(row.width for row in labelled or rows)
    has_times = width > 1 and _has_time_beside_stage((labelled or rows)[-1], column)

    def is_data(index: int) -> bool:
        row = rows[index]
        text = row.get(column)
        if has_times:
            # Above a table without a header, a preamble may name stages too.
            may_be_preamble = not table.header.cells and row.width < width
            is_stage = stage_of(text, coding) is not None and not may_be_preamble
            return is_stage or (bool(text) and _has_time_beside_stage(row, column))
        if _is_stage_or_code(text, coding):
            return row.width <= width or not table.header.cells
        if re.fullmatch(r"([=*_~+-])\1{3,}", row.text):  # This row only underlines a title.
            return False
        # Only a phrase that stands once is a title. To drop anything else could shift the labels.
        neighbours = [near.text for near in rows[max(index - 1, 0) : index + 2]]
        return len(row.text) <= 3 or is_blank(row.text) or neighbours.count(row.text) > 1

    indices = range(len(rows))
    first = next(filter(is_data, indices), 0)
    last = next(filter(is_data, reversed(indices)), len(rows))
    table.remarks += rows[:first] + rows[last + 1 :]
    table.rows = rows[first : last + 1]
    if first and not table.header.cells and rows[first - 1].width >= width:
        table.header = rows[first - 1]
        table.stages = replace(table.stages, heading=table.header.get(column))


def _has_time_beside_stage(row: Row, stage_column: int) -> bool:
    """Return whether a row has a number or a clock time outside the column of stages."""
    return has_number_or_time(Row(0, row.cells[:stage_column] + row.cells[stage_column + 1 :]))


def _parse_stage(table: Table, row: Row, coding: Coding) -> int:
    """Return a row's stage, which is unscored for a blank cell. An unknown label is refused."""
    text = row.get(table.stages.index)
    stage = stage_of(text, coding)
    if stage is not None:
        return stage
    if is_blank(text):
        return UNSCORED
    raise unknown_label_error(f"{table.name}, line {row.line}", text, coding)


def _refuse_unknown_labels(table: Table, coding: Coding) -> None:
    """Refuse an unknown integer code, or an unknown word in a column that is headed as stages."""
    for row in table.rows:
        text = row.get(table.stages.index)
        must_be_stage = table.stages.role == "stage" or as_code(text) is not None
        if must_be_stage and has_number_or_time(row) and not is_other_event(text, coding):
            _parse_stage(table, row, coding)


def _read_untimed_list(table: Table, coding: Coding) -> Hypnogram:
    """Return the hypnogram of a table that has one epoch a row and no times.

    It keeps the blank lines' places and a one-cell header, since these may prove to be epochs.
    """
    stages = [_parse_stage(table, row, coding) for row in table.rows]
    remark_lines = {row.line for row in table.remarks}
    steps = [after.line - before.line for before, after in pairwise(table.rows)]
    # Some programs end every line twice.
    spacing = min(steps, default=1)
    blank_lines = []
    for labels_before, (before, after) in enumerate(pairwise(table.rows), 1):
        between = range(before.line + spacing, after.line, spacing)
        blank_lines += [(line, labels_before) for line in between if line not in remark_lines]
    title = table.header.text
    if table.header.width != 1 or column_role(title) or len(title.split()) > 2:
        title = ""
    hypnogram = Hypnogram.from_list(table.name, stages)
    return replace(hypnogram, blank_lines=tuple(blank_lines), title=title)
