"""`report.html`, and the same tables as CSV and LaTeX."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from stgraph_kd.drawing import as_png
from stgraph_kd.files import as_csv, write_file
from stgraph_kd.report.cells import as_latex, shown
from stgraph_kd.report.gallery import gallery
from stgraph_kd.report.study import which_weights_matter
from stgraph_kd.report.summary import verdict
from stgraph_kd.report.tables import all_tables
from stgraph_kd.runs import Predictions, Run


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stgraph_kd.report", "."), autoescape=True, trim_blocks=True
    )
    templates.filters["shown"] = shown
    return templates.get_template(template).render(**values)


def write_report(run: Run, results: Mapping[str, Any]) -> None:
    tables = all_tables(results, Predictions.of(run))
    for name, table in tables.items():
        write_file(run.path / "tables" / f"{name}.csv", as_csv(table))
        write_file(run.path / "tables" / f"{name}.tex", as_latex(table))
    figures = {
        name: {
            "caption": caption,
            "png": base64.b64encode(as_png(figure)).decode(),
            "width": round(96 * figure.get_figwidth()),
        }
        for name, caption, figure in gallery(run, results)
    }
    onnx = run.path / "student.onnx"
    page = render(
        "page.html.jinja",
        name=run.path.name,
        results=results,
        verdict=verdict(results),
        which_weights_matter=which_weights_matter(results),
        tables=tables,
        figures=figures,
        onnx_bytes=onnx.stat().st_size if onnx.exists() else None,
    )
    write_file(run.path / "report.html", page)
