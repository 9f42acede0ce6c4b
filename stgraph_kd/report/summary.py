"""What a run found, for the terminal."""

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


def _of_study(results: Mapping[str, Any]) -> list[str]:
    tables = study_tables(results)
    header, *rows = tables["trials"]
    complete = [row for row in rows if row[-1] is not None]
    complete.sort(key=lambda row: row[-1], reverse=not has_log_loss(results))
    best = complete[:_TRIALS_SHOWN]
    title = f"The best {len(best)} of {len(rows)} trials"
    if all(trial.get("origin") == "planned" for trial in results["trials"]):
        title += ". All were planned ones; with more --trials, Optuna searches on"
    parts = [f"{title}:\n{as_text([header, *best], left=2)}"]
    if "effects" in tables:
        parts.append(as_text(tables["effects"], left=3))
    if lines := which_weights_matter(results):
        parts.append("\n".join(lines))
    if "front" in tables:
        parts.append(f"{as_text(tables['front'])}\n`export RUN --trial N` writes any of these.")
    return parts


def summary(results: Mapping[str, Any]) -> str:
    """The end of a command's output."""
    parts = list(results.get("failures", ()))
    if "trials" in results:
        parts += _of_study(results)
    parts.append(as_text(methods_table(results)))
    if len(results["student"]["cohorts"]) > 1:
        parts.append(as_text(cohorts_table(results), left=2))
    if len(results.get("scorers", ())) > 1:
        parts.append(as_text(scorers_table(results), left=2))
    for question, lines in conclusions(results):
        parts.append("\n  ".join([question, *map(as_one_line, lines)]))
    return "\n\n".join(parts)
