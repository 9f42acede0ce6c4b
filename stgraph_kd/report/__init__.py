"""Figures, tables and the HTML page, from a saved run alone. Nothing here imports torch."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from stgraph_kd.errors import InputError
from stgraph_kd.pretrained import is_packaged
from stgraph_kd.runs import open_run
from stgraph_kd.runs.folder import REPORT_FILES

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write(run: str | PathLike[str]) -> Path:
    """Make a finished run's report, tables and figure files again. Returns the page's path."""
    from stgraph_kd.report.page import write_report

    opened = open_run(run)
    if is_packaged(opened.path):
        raise InputError(f"{run} has no report. To get one on your own nights, evaluate it.")
    results = opened.results
    with opened.rewriting(REPORT_FILES):
        write_report(opened, results)
    return opened.path / "report.html"


def figures(run: str | PathLike[str]) -> dict[str, Figure]:
    """The figures of a run's report, by name, for a notebook."""
    from stgraph_kd.report.gallery import gallery

    opened = open_run(run)
    return {name: figure for name, _, figure in gallery(opened, opened.results)}
