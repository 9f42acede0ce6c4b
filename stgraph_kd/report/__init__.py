"""Makes figures, tables and the HTML report from a saved run. Nothing here imports torch."""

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
    """Write a finished run's report, tables and figures again.

    Each figure goes into `figures/` as a PDF with embedded fonts and as a 300 dpi PNG, at most 7.2
    inches wide. Each table goes into `tables/` as a LaTeX `tabular` that needs no package, and as a
    CSV file in which a confidence interval is two columns. Files that you have edited are first
    copied to a folder `kept-N`.

    A run of format 1 gets the current confidence intervals in its report, and its `results.json` is
    not changed.

    Args:
        run: The folder of a finished run or evaluation, of any released format.

    Returns:
        The path of `report.html`.
    """
    from stgraph_kd.report.page import write_report

    opened = open_run(run)
    if is_packaged(opened.path):
        raise InputError(f"{run} has no report. To get one on your own nights, evaluate it.")
    results = opened.results
    with opened.rewriting(REPORT_FILES):
        write_report(opened, results)
    return opened.path / "report.html"


def figures(run: str | PathLike[str]) -> dict[str, Figure]:
    """Draw the figures of a run's report, to change them or to show them in a notebook.

    Args:
        run: The folder of a finished run or evaluation.

    Returns:
        Matplotlib figures by their names in `figures/`, such as `"confusion"`.
    """
    from stgraph_kd.report.gallery import gallery

    opened = open_run(run)
    return {name: figure for name, _, figure in gallery(opened, opened.results)}
