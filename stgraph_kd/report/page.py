"""Writes `report.html`, its tables as CSV and LaTeX, and its figures as PDF and PNG."""

import base64
import re
from collections.abc import Mapping
from concurrent.futures import wait
from typing import Any

import jinja2
import loky
from markupsafe import Markup, escape

from stgraph_kd.drawing import PAGE_WIDTH, as_png_and_pdf
from stgraph_kd.files import as_csv, write_file
from stgraph_kd.processes import process_pool
from stgraph_kd.report.cells import as_latex, format_cell, text_columns, with_numeric_intervals
from stgraph_kd.report.conclusions import conclusions
from stgraph_kd.report.gallery import gallery
from stgraph_kd.report.glossary import GLOSSARY, WEIGHT_MEANINGS, explain_rows
from stgraph_kd.report.settings import settings_tables
from stgraph_kd.report.study import which_weights_matter
from stgraph_kd.report.tables import all_tables
from stgraph_kd.runs import Predictions, Run

_PAGE_PIXELS = 1000
_MAX_PROCESSES = 6


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stgraph_kd.report", "."), autoescape=True, trim_blocks=True
    )
    templates.filters |= {
        "shown": format_cell,
        "text_columns": text_columns,
        "with_code": _backticks_to_html,
    }
    return templates.get_template(template).render(**values)


def _backticks_to_html(text: str) -> Markup:
    """Escape text for HTML, and turn what stands between backticks into `<code>`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def write_report(run: Run, results: Mapping[str, Any]) -> None:
    tables = all_tables(results, Predictions.load(run)) | settings_tables(run, results)
    for name, table in tables.items():
        path = run.path / "tables" / name
        write_file(path.with_suffix(".csv"), as_csv(with_numeric_intervals(table)), durable=False)
        write_file(path.with_suffix(".tex"), as_latex(table), durable=False)
    channels = results["channels"]
    onnx = run.path / "student.onnx"
    page = render(
        "page.html.jinja",
        name=run.path.resolve().name,
        results=results,
        answers=conclusions(results),
        which_weights_matter=which_weights_matter(results),
        rows=explain_rows(results["methods"], results.get("outside")),
        searched={name: WEIGHT_MEANINGS.get(name) for name in results.get("searched", ())},
        glossary=GLOSSARY,
        channels={f"{role} channels": ", ".join(names) for role, names in channels.items()},
        tables=tables,
        figures=_write_figures(run, results),
        onnx_bytes=onnx.stat().st_size if onnx.exists() else None,
    )
    write_file(run.path / "report.html", page)


def _write_figures(run: Run, results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Write `figures/`, and return each figure's caption, Base64 PNG and width for the page."""
    with process_pool(min(loky.cpu_count(), _MAX_PROCESSES)) as pool:
        drawings = [
            (name, caption, figure, pool.submit(as_png_and_pdf, figure))
            for name, caption, figure in gallery(run, results)
        ]
        wait([drawing for *_, drawing in drawings])
    figures = {}
    for name, caption, figure, drawing in drawings:
        png, pdf = drawing.result()
        write_file(run.path / "figures" / f"{name}.png", png, durable=False)
        write_file(run.path / "figures" / f"{name}.pdf", pdf, durable=False)
        figures[name] = {
            "caption": caption,
            "png": base64.b64encode(png).decode(),
            "width": round(_PAGE_PIXELS * figure.get_figwidth() / PAGE_WIDTH),
        }
    captions = "".join(f"{name}\n{caption}\n\n" for name, caption, _, _ in drawings)
    write_file(run.path / "figures" / "captions.txt", captions, durable=False)
    return figures
