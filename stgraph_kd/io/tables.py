"""Text files and spreadsheets as rows of text cells."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from stgraph_kd.errors import InputError, reading
from stgraph_kd.io.hypnograms.labels import plain
from stgraph_kd.io.limits import MAX_TABLE_BYTES, read_small_file

_MAX_COLUMNS = 256
_MAX_ROWS = 1_000_000


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    decoded = from_bytes(read_small_file(path), cp_isolation=encodings, threshold=1.0).best()
    if decoded is None:
        raise InputError(f"{path} is not text. Save it as UTF-8.")
    return str(decoded).lstrip("\ufeff")


def _split(lines: list[str]) -> list[list[str]]:
    # The end of a file is data, whatever titles stand at its top.
    filled = [line for line in lines if line.strip()]
    filled = [line for line in filled if not line.startswith("# ")] or filled
    body = filled[len(filled) // 2 :][-200:]
    for separator in "\t;,|":
        if 2 * sum(separator in line for line in body) > len(body):
            return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    if 2 * sum(bool(re.match(r"\s*\d\S*\s+\S", line)) for line in body) > len(body):
        return [
            re.split(r"(?<![Ss]tage)(?<![Ss]leep)\s+(?![AaPp][Mm]\b)", ln.strip()) for ln in lines
        ]
    return [[line.strip().strip('"')] for line in lines]


def _sheet(path: Path) -> list[list[str]]:
    from openpyxl import load_workbook

    content = io.BytesIO(read_small_file(path))
    if sum(member.file_size for member in ZipFile(content).infolist()) > 8 * MAX_TABLE_BYTES:
        raise InputError(f"{path} unpacks to far more than a table of nights or stages needs.")
    sheet = load_workbook(content, read_only=True, data_only=True).worksheets[0]
    sheet.reset_dimensions()
    return [
        ["" if cell is None else str(cell) for cell in row[:_MAX_COLUMNS]]
        for row, _ in zip(sheet.iter_rows(values_only=True), range(_MAX_ROWS), strict=False)
    ]


def read_rows(path: Path, *, with_notes: bool = False) -> list[Row]:
    """The filled rows of a text file or a workbook's first sheet. A note begins with #."""
    with reading(path, "a table"):
        if path.suffix.lower() == ".xlsx":
            table = _sheet(path)
        else:
            lines = read_text(path).replace("\x1a", "").replace("\0", "").splitlines()
            if not with_notes:
                lines = ["" if line.lstrip().startswith("#") else line for line in lines]
            table = _split(lines)
    rows = (
        Row(line, [cell.strip() for cell in cells[:_MAX_COLUMNS]])
        for line, cells in enumerate(table, 1)
    )
    return [row for row in rows if any(row.cells)]


def read_records(path: Path, headings: set[str]) -> list[tuple[int, dict[str, str]]]:
    """The line number and the cells by heading, for each row below one of `headings`."""
    rows = read_rows(path, with_notes=True)
    headers = [i for i, row in enumerate(rows) if headings & set(map(plain, row.cells))]
    headers = [i for i in headers if not rows[i].cells[0].startswith("#")] or headers
    if not headers:
        raise InputError(
            f"{path} has no column headed {min(headings, key=lambda h: h != 'recording')!r}."
        )
    # A title may use the same word, but the header is the wider.
    at = max(headers, key=lambda index: sum(map(bool, rows[index].cells)))
    names = [plain(cell) for cell in rows[at].cells]
    return [
        (row.line, {name: row.get(column) for column, name in enumerate(names)})
        for row in rows[at + 1 :]
        if row.cells != rows[at].cells
    ]
