"""Reading text files and spreadsheets as rows of text cells."""

import csv
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.limits import MAX_TABLE_BYTES, read_small_file

_MAX_COLUMNS = 256
# This allows a label for each second of the longest recording, and some more.
_MAX_ROWS = 650_000
_MAX_LINES_IN_A_CELL = 4
# Spaces separate a line's cells if it begins with a number, or has two after its first word.
_SPACE_SEPARATED_LINE = re.compile(r"\s*\d\S*\s+\S|.{1,60}\s\d\S*\s+\+?\d")
_SEPARATING_SPACE = re.compile(r"(?<!stage)(?<!sleep)(?<!#)\s+(?![ap]m\b)", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get(self, column: int | None) -> str:
        """Return the cell in a column, or "" if the row has no such column."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def width(self) -> int:
        """The number of cells that are not empty."""
        return sum(map(bool, self.cells))

    @property
    def text(self) -> str:
        return " ".join(filter(None, self.cells))


def read_text(path: Path) -> str:
    """Decode a file by its byte-order mark, or as UTF-8 if that is valid, or as Windows-1252."""
    return _decode(read_small_file(path))


def _decode(content: bytes) -> str:
    from bs4 import UnicodeDammit

    if not content:
        return ""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return (decoded.unicode_markup or "").lstrip("\ufeff")


def _split_into_cells(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Detect the separator, and return each row's line number and cells."""
    # The separator is judged by the end of the file, since titles may stand at its top.
    filled = [line for line in lines if line.strip()]
    filled = [line for line in filled if not line.startswith("# ")] or filled
    body = filled[len(filled) // 2 :][-200:]
    for separator in "\t;,|":
        if 2 * sum(separator in line for line in body) > len(body):
            return _split_at_separator(separator, lines)
    if 2 * sum(bool(_SPACE_SEPARATED_LINE.match(line)) for line in body) > len(body):
        return enumerate((_SEPARATING_SPACE.split(line.strip()) for line in lines), 1)
    return enumerate(([line.strip().strip('"')] for line in lines), 1)


def _split_at_separator(separator: str, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each CSV row's first line, and the row's cells."""
    lines = [line.replace('"', "") if line.startswith("# ") else line for line in lines]
    # The added space separates the words of a quoted cell that spans several lines.
    reader = csv.reader((f"{line} " for line in lines), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if reader.line_num - line >= _MAX_LINES_IN_A_CELL:
            raise ValueError(f"a quotation mark in line {line} is not closed.")
        yield line, cells
        line = reader.line_num + 1


def _check_line_count(path: Path, lines: int) -> None:
    if lines > _MAX_ROWS:
        raise InputError(
            f"{path} has over {_MAX_ROWS:,} lines, the limit for labels and tables. Check that it "
            "is the file that you mean."
        )


def _read_first_sheet(path: Path, content: io.BytesIO) -> list[list[str]]:
    from openpyxl import load_workbook

    if sum(member.file_size for member in ZipFile(content).infolist()) > 8 * MAX_TABLE_BYTES:
        raise InputError(f"{path} unpacks to far more than a table of nights or stages needs.")
    sheet = load_workbook(content, read_only=True, data_only=True).worksheets[0]
    sheet.reset_dimensions()
    rows = list(islice(sheet.iter_rows(values_only=True), _MAX_ROWS + 1))
    _check_line_count(path, len(rows))
    return [["" if cell is None else str(cell) for cell in row[:_MAX_COLUMNS]] for row in rows]


def read_rows(path: Path) -> list[Row]:
    """Return the rows of a text file or of a workbook's first sheet, without the empty ones."""
    return list(_parse_rows(path, read_small_file(path)))


@lru_cache(maxsize=4)  # Several readers look at one table in turn.
def _parse_rows(path: Path, content: bytes) -> list[Row]:
    with as_input_error(path, "a table"):
        table: Iterator[tuple[int, list[str]]]
        if path.suffix.lower() == ".xlsx":
            table = enumerate(_read_first_sheet(path, io.BytesIO(content)), 1)
        else:
            lines = _decode(content).replace("\x1a", "").replace("\0", "").splitlines()
            _check_line_count(path, len(lines))
            # A table that was pasted from Markdown may keep its code fence.
            lines = ["" if line.startswith("```") else line for line in lines]
            table = _split_into_cells(lines)
        rows = [Row(line, [cell.strip() for cell in cells[:_MAX_COLUMNS]]) for line, cells in table]
    return [row for row in rows if any(row.cells)]


def _unique_column_names(header: Row, width: int) -> list[str]:
    """Return the normalised headings, with a number added to each repeated or missing one."""
    names: list[str] = []
    for column in range(width):
        heading = normalise_text(header.get(column)) or f"column{column + 1}"
        candidates = chain([heading], (f"{heading}{number}" for number in count(2)))
        names.append(next(name for name in candidates if name not in names))
    return names


def read_records(path: Path, headings: set[str]) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number and its cells by normalised heading.

    The header is a row that has one of `headings`. Rows above it and repeats of it are left out.
    """
    rows = read_rows(path)
    headers = [row for row in rows if headings & set(map(normalise_text, row.cells))]
    headers = [row for row in headers if not row.cells[0].startswith("#")] or headers
    if not headers:
        usual = next((name for name in ("recording", "hypnogram") if name in headings), None)
        raise InputError(f"{path} has no column headed {usual or min(headings)!r}.")
    # A title may use the same word, but the header is the wider.
    header = max(headers, key=lambda row: row.width)
    body = [row for row in rows if row.line > header.line and row.cells != header.cells]
    names = _unique_column_names(header, max(len(row.cells) for row in (header, *body)))
    return [(row.line, {name: row.get(i) for i, name in enumerate(names)}) for row in body]
