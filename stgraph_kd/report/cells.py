"""Rows of cells, as text and as LaTeX."""

from typing import Any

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


def points(fraction: float | None, digits: int = 1) -> float | None:
    return None if fraction is None else round(100 * fraction, digits) + 0.0


def shown(cell: Any) -> str:
    return "" if cell is None else f"{cell:,}" if isinstance(cell, int) else str(cell)


def as_one_line(text: str) -> str:
    """Labels and names come from files, and may hold what a terminal would obey."""
    return "".join(sign if sign.isprintable() else " " for sign in text)


def as_text(table: Table, left: int = 1) -> str:
    """Columns for a terminal. The first `left` are aligned to the left."""
    rows = [[as_one_line(shown(cell)) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def as_latex(table: Table) -> str:
    header, *body = (
        " & ".join(shown(cell).translate(_LATEX) for cell in row) + r" \\" for row in table
    )
    columns = "l" + "r" * (len(table[0]) - 1)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\hline",
            header,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )
