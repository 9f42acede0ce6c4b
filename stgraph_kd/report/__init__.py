"""Figures, tables and the HTML page, from a saved run alone. Nothing here imports torch."""

from os import PathLike
from typing import TYPE_CHECKING

from stgraph_kd.runs import open_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figures(run: str | PathLike[str]) -> dict[str, "Figure"]:
    """The figures of a run's report, by name, for a notebook."""
    from stgraph_kd.report.gallery import gallery

    opened = open_run(run)
    return {name: figure for name, _, figure in gallery(opened, opened.results)}
