"""Text files and spreadsheets as rows of text cells."""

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
# A label for each second of the longest recording, and some more.
_MAX_ROWS = 650_000
_MOST_LINES_IN_A_CELL = 4
# Columns that spaces part: a line begins with a number, or has two after its first word.
_SPACED = re.compile(r"\s*\d\S*\s+\S|.{1,60}\s\d\S*\s+\+?\d")
_SPACE = re.compile(r"(?<!stage)(?<!sleep)(?<!#)\s+(?![ap]m\b)", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def text(self) -> str:
        return " ".join(filter(None, self.cells))


def read_text(path: Path) -> str:
    """By its byte-order mark, or as UTF-8 where that is valid, or else as Windows-1252."""
    return _decode(read_small_file(path))


def _decode(content: bytes) -> str:
    from bs4 import UnicodeDammit

    if not content:
        return ""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return (decoded.unicode_markup or "").lstrip("\ufeff")


def _split(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The number of each row's line, and its cells."""
    # The end of a file is data, whatever titles stand at its top.
    filled = [line for line in lines if line.strip()]
    filled = [line for line in filled if not line.startswith("# ")] or filled
    body = filled[len(filled) // 2 :][-200:]
    for separator in "\t;,|":
        if 2 * sum(separator in line for line in body) > len(body):
            return _split_at(separator, lines)
    if 2 * sum(bool(_SPACED.match(line)) for line in body) > len(body):
        return enumerate((_SPACE.split(line.strip()) for line in lines), 1)
    return enumerate(([line.strip().strip('"')] for line in lines), 1)


def _split_at(separator: str, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    lines = [line.replace('"', "") if line.startswith("# ") else line for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if reader.line_num - line >= _MOST_LINES_IN_A_CELL:
            raise ValueError(f"a quotation mark in line {line} is not closed.")
        yield line, cells
        line = reader.line_num + 1


def _check_length(path: Path, lines: int) -> None:
    if lines > _MAX_ROWS:
        raise InputError(
            f"{path} has over {_MAX_ROWS:,} lines, the limit for labels and tables. Check that it "
            "is the file that you mean."
        )


def _sheet(path: Path, content: io.BytesIO) -> list[list[str]]:
    from openpyxl import load_workbook

    if sum(member.file_size for member in ZipFile(content).infolist()) > 8 * MAX_TABLE_BYTES:
        raise InputError(f"{path} unpacks to far more than a table of nights or stages needs.")
    sheet = load_workbook(content, read_only=True, data_only=True).worksheets[0]
    sheet.reset_dimensions()
    rows = list(islice(sheet.iter_rows(values_only=True), _MAX_ROWS + 1))
    _check_length(path, len(rows))
    return [["" if cell is None else str(cell) for cell in row[:_MAX_COLUMNS]] for row in rows]


def read_rows(path: Path) -> list[Row]:
    """The filled rows of a text file, or of a workbook's first sheet."""
    return list(_parse(path, read_small_file(path)))


@lru_cache(maxsize=4)  # Several readers look at one table in turn.
def _parse(path: Path, content: bytes) -> list[Row]:
    with as_input_error(path, "a table"):
        table: Iterator[tuple[int, list[str]]]
        if path.suffix.lower() == ".xlsx":
            table = enumerate(_sheet(path, io.BytesIO(content)), 1)
        else:
            lines = _decode(content).replace("\x1a", "").replace("\0", "").splitlines()
            _check_length(path, len(lines))
            table = _split(lines)
        rows = [Row(line, [cell.strip() for cell in cells[:_MAX_COLUMNS]]) for line, cells in table]
    return [row for row in rows if any(row.cells)]


def _distinct_names(header: Row, width: int) -> list[str]:
    """A heading that is repeated gets a number, and so does a column without any."""
    names: list[str] = []
    for column in range(width):
        name = normalise_text(header.get(column)) or f"column{column + 1}"
        numbered = (f"{name}{number}" for number in count(2))
        names.append(next(each for each in chain([name], numbered) if each not in names))
    return names


def read_records(path: Path, headings: set[str]) -> list[tuple[int, dict[str, str]]]:
    """The line number and the cells by heading, for each row below one of `headings`."""
    rows = read_rows(path)
    headers = [i for i, row in enumerate(rows) if headings & set(map(normalise_text, row.cells))]
    headers = [i for i in headers if not rows[i].cells[0].startswith("#")] or headers
    if not headers:
        raise InputError(
            f"{path} has no column headed {min(headings, key=lambda h: h != 'recording')!r}."
        )
    # A title may use the same word, but the header is the wider.
    at = max(headers, key=lambda index: sum(map(bool, rows[index].cells)))
    names = _distinct_names(rows[at], max(len(row.cells) for row in rows[at:]))
    return [
        (row.line, {name: row.get(column) for column, name in enumerate(names)})
        for row in rows[at + 1 :]
        if row.cells != rows[at].cells
    ]
