"""Formats tables, which are lists of rows with the headings first, as text, CSV and LaTeX."""

import re
from decimal import Decimal
from typing import Any, NamedTuple

Table = list[list[Any]]

_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\n": " ",
    }
)


class Interval(NamedTuple):
    low: Decimal | None
    high: Decimal | None


class PValue(float):
    """A p-value, which is shown with three decimals but is written to CSV in full."""


def fixed_point(value: float | None, digits: int) -> Decimal | None:
    """Round to `digits` decimals, as a `Decimal` so that trailing zeros are shown."""
    return None if value is None else Decimal(f"{value:z.{digits}f}")


def significant_digits(value: Any, digits: int = 3) -> Any:
    """Round a float to `digits` significant digits. Any other value is returned unchanged."""
    if not isinstance(value, float):
        return value
    rounded = Decimal(f"{value:.{digits}g}")
    return Decimal(f"{rounded:f}")  # This avoids an exponent, as in 1E+3.


def percentage_points(fraction: float | None, digits: int = 1) -> Decimal | None:
    return None if fraction is None else fixed_point(100 * fraction, digits)


def format_cell(cell: Any) -> str:
    match cell:
        case None:
            return ""
        case Interval(low, high):
            return f"{low} to {high}"
        case PValue():
            return "< 0.001" if cell < 0.001 else f"{cell:.3f}"
        case int():
            return f"{cell:,}"
    return str(cell)


def text_columns(table: Table) -> list[bool]:
    """Return for each column whether it holds text, and so is aligned to the left."""
    return [
        any(isinstance(cell, str) for cell in column[1:]) for column in zip(*table, strict=True)
    ]


def without_empty_columns(table: Table) -> Table:
    columns = [c for c in zip(*table, strict=True) if any(cell is not None for cell in c[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def with_numeric_intervals(table: Table) -> Table:
    """Split each column of intervals into two columns of numbers, for a spreadsheet."""
    columns = []
    for title, *cells in zip(*table, strict=True):
        if any(isinstance(cell, Interval) for cell in cells):
            columns.append([f"{title} from", *(cell and cell.low for cell in cells)])
            columns.append([f"{title} to", *(cell and cell.high for cell in cells)])
        else:
            columns.append([title, *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def as_one_line(text: str) -> str:
    """Replace unprintable characters by spaces, since names from files may hold escape codes."""
    return "".join(char if char.isprintable() else " " for char in text)


def as_text(table: Table, left: int = 1) -> str:
    """Format a table for a terminal, with the first `left` columns aligned to the left."""
    rows = [[as_one_line(format_cell(cell)) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def as_latex(table: Table) -> str:
    """Format a table as a LaTeX `tabular` that needs no package."""
    header, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in table)
    columns = "".join("l" if is_text else "r" for is_text in text_columns(table))
    begin = rf"\begin{{tabular}}{{{columns}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _latex_cell(cell: Any) -> str:
    """Format one cell for LaTeX, with special characters escaped and proper minus signs."""
    text = format_cell(cell).translate(_LATEX_ESCAPES)
    return text if isinstance(cell, str) else re.sub(r"(?<!e)-", "$-$", text)
