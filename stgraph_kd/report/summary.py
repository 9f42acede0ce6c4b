"""What a run found, in words."""

from collections.abc import Mapping
from typing import Any

from stgraph_kd.metrics.uncertainty import FEWEST_SUBJECTS
from stgraph_kd.report.cells import as_text, points
from stgraph_kd.report.study import (
    choice_of_student,
    has_log_loss,
    study_tables,
    which_weights_matter,
)
from stgraph_kd.report.tables import cohorts_table, methods_table
from stgraph_kd.runs.predictions import ALL_TEACHERS

_TRIALS_SHOWN = 5


def _tested(results: Mapping[str, Any]) -> int:
    return sum(len(split["test"]) for split in results.get("folds") or [results["split"]])


def verdict(results: Mapping[str, Any]) -> list[str]:
    student = results["student"]
    subjects = _tested(results)
    which = "The student" if results["method"] == "student" else f"The {results['method']} student"
    lines = [
        f"{which} has {student['parameters']:,} parameters and scores macro-F1 "
        f"{points(student['macro_f1'])} "
        f"on {subjects} {'subject' if subjects == 1 else 'subjects'} whom it has not seen."
    ]
    if reference := results.get("reference"):
        lines[0] = (
            f"{which} has {student['parameters']:,} parameters, and its agreement with {reference} "
            f"is macro-F1 {points(student['macro_f1'])} on {subjects} "
            f"{'subject' if subjects == 1 else 'subjects'} whom it has not seen."
        )
        lines.append(
            f"No night has a scorer's labels. So every figure here is agreement with {reference}, "
            "and none says how often either is right. `evaluate` on a few scored nights does."
        )
    lines += choice_of_student(results)
    lines += _of_differences(results, subjects)
    if blind := results.get("epochs_not_staged"):
        lines.append(
            f"{blind:,} scored epochs count in no row, since a network can use no channel there."
        )
    if doubts := len(results.get("doubts", ())):
        lines.append(
            f"The report lists {doubts} {'doubt' if doubts == 1 else 'doubts'} about the nights."
        )
    lines += results.get("notes", ())
    if results.get("left_out"):
        lines.append(
            f"{len(results['left_out'])} subjects were left out, since the run has seen them."
        )
    lines += [
        f"The {term} term was dropped, since {why}."
        for term, why in results.get("dropped_terms", {}).items()
    ]
    return lines + ([results["refit"]["note"]] if "refit" in results else [])


def _of_differences(results: Mapping[str, Any], subjects: int) -> list[str]:
    baseline = results.get("baseline", "scratch")
    rows = results["methods"].items()
    gaps = {
        name: row["difference"]
        for name, row in rows
        if "difference" in row and name not in ("teacher", ALL_TEACHERS)
    }
    if not gaps:
        if results["command"] == "train" and results["teacher"]:
            return ["Whether the teacher helped is not tested here. `compare` does that."]
        return []
    other = baseline
    if baseline == "scratch":
        other = "the same student trained alone"
        if results.get("fine_tuned"):
            other = "the earlier run's student fine-tuned without a teacher"

    outcomes: dict[str, list[str]] = {"Better": [], "Worse": [], "unsure": []}
    for name, gap in gaps.items():
        outcome = "Better" if gap["macro_f1"] > 0 else "Worse"
        outcomes[outcome if gap["established"] else "unsure"].append(
            f"{name} ({100 * gap['macro_f1']:+.1f})"
        )
    unsure = outcomes.pop("unsure")
    lines = [f"{how} than {other}: {', '.join(names)}." for how, names in outcomes.items() if names]
    if unsure:
        lines.append(f"A difference from {other} is not established for {', '.join(unsure)}.")
    if results.get("seeds", 1) < 2:
        lines.append(
            "One seed cannot tell a difference from the luck of training. `compare` trains several."
        )
    elif subjects < FEWEST_SUBJECTS:
        lines.append(f"Fewer than {FEWEST_SUBJECTS} test subjects cannot establish any difference.")
    if results["command"] == "tune":
        lines.append("The student alone was not tuned. `compare --trials` gives both one budget.")
    return lines


def _of_study(results: Mapping[str, Any]) -> list[str]:
    tables = study_tables(results)
    header, *rows = tables["trials"]
    complete = [row for row in rows if row[-1] is not None]
    complete.sort(key=lambda row: row[-1], reverse=not has_log_loss(results))
    parts = [as_text([header, *complete[:_TRIALS_SHOWN]], left=2)]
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
    return "\n\n".join([*parts, "\n".join(verdict(results))])
