"""Rows of cells, as text, CSV and LaTeX."""

import re
from decimal import Decimal
from typing import Any, NamedTuple

Table = list[list[Any]]

_LATEX = str.maketrans(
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
    """It is shown to three places, and stored whole."""


def fixed_point(value: float | None, digits: int) -> Decimal | None:
    """A number that keeps its trailing zeros."""
    return None if value is None else Decimal(f"{value:z.{digits}f}")


def significant_digits(value: Any, digits: int = 3) -> Any:
    """A float to so many digits. Anything else stays as it is."""
    return (
        Decimal(format(Decimal(f"{value:.{digits}g}"), "f")) if isinstance(value, float) else value
    )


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
    """Which are aligned to the left."""
    return [
        any(isinstance(cell, str) for cell in column[1:]) for column in zip(*table, strict=True)
    ]


def without_empty_columns(table: Table) -> Table:
    columns = [c for c in zip(*table, strict=True) if any(cell is not None for cell in c[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def with_numeric_intervals(table: Table) -> Table:
    """For a spreadsheet: a column of intervals becomes two of numbers."""
    columns = []
    for title, *cells in zip(*table, strict=True):
        if any(isinstance(cell, Interval) for cell in cells):
            columns.append([f"{title} from", *(cell and cell.low for cell in cells)])
            columns.append([f"{title} to", *(cell and cell.high for cell in cells)])
        else:
            columns.append([title, *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def as_one_line(text: str) -> str:
    """Labels and names come from files, and may hold what a terminal would obey."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def as_text(table: Table, left: int = 1) -> str:
    """Columns for a terminal. The first `left` are aligned to the left."""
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
    """A `tabular` that needs no package."""
    header, *body = (" & ".join(map(_in_latex, row)) + r" \\" for row in table)
    columns = "".join("l" if is_text else "r" for is_text in text_columns(table))
    begin = rf"\begin{{tabular}}{{{columns}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _in_latex(cell: Any) -> str:
    text = format_cell(cell).translate(_LATEX)
    return text if isinstance(cell, str) else re.sub(r"(?<!e)-", "$-$", text)
