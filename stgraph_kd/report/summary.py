"""The summary of a run's results that a command prints when it ends."""

from collections.abc import Mapping
from typing import Any

from stgraph_kd.report.cells import as_one_line, as_text
from stgraph_kd.report.conclusions import conclusions
from stgraph_kd.report.study import (
    has_log_loss,
    study_tables,
    which_weights_matter,
)
from stgraph_kd.report.tables import cohorts_table, methods_table, scorers_table

_TRIALS_SHOWN = 5


def _study_paragraphs(results: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs on a study's best trials, loss terms and Pareto front."""
    tables = study_tables(results)
    header, *rows = tables["trials"]
    complete = [row for row in rows if row[-1] is not None]
    complete.sort(key=lambda row: row[-1], reverse=not has_log_loss(results))
    best = complete[:_TRIALS_SHOWN]
    title = f"These are the best {len(best)} of {len(rows)} trials."
    if all(trial.get("origin") == "planned" for trial in results["trials"]):
        title += " All were planned in advance. With more --trials, Optuna searches further."
    parts = [f"{title}\n{as_text([header, *best], left=2)}"]
    if "effects" in tables:
        parts.append(as_text(tables["effects"], left=3))
    lines = which_weights_matter(results)
    if lines:
        parts.append("\n".join(lines))
    if "front" in tables:
        note = "These trials are on the Pareto front. `export RUN --trial N` writes any of them."
        parts.append(f"{as_text(tables['front'])}\n{note}")
    return parts


def summary(results: Mapping[str, Any]) -> str:
    """Return the text that ends a command's output: the main tables and the conclusions."""
    parts = list(results.get("failures", ()))
    if "trials" in results:
        parts += _study_paragraphs(results)
    parts.append(as_text(methods_table(results)))
    if len(results["student"]["cohorts"]) > 1:
        parts.append(as_text(cohorts_table(results), left=2))
    if len(results.get("scorers", ())) > 1:
        parts.append(as_text(scorers_table(results), left=2))
    for question, lines in conclusions(results):
        parts.append("\n  ".join([question, *map(as_one_line, lines)]))
    return "\n\n".join(parts)
