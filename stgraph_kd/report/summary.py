"""What a run found, in words."""

import math
from collections.abc import Mapping
from typing import Any

from stgraph_kd.metrics.uncertainty import LEVEL
from stgraph_kd.report.tables import as_text, cohorts_table, methods_table, points, trials_table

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
    gaps = {
        name: row["difference"] for name, row in results["methods"].items() if "difference" in row
    }
    students = {name: gap for name, gap in gaps.items() if name != "teacher"}

    def named(sign: int) -> str:
        return ", ".join(
            f"{name} ({100 * gap['macro_f1']:+.1f})"
            for name, gap in students.items()
            if sign == (gap["established"] and math.copysign(1, gap["macro_f1"]))
        )

    if better := named(1):
        lines.append(f"Better than the same student trained alone: {better}.")
    if worse := named(-1):
        lines.append(f"Worse than the same student trained alone: {worse}.")
    if unsure := named(0):
        lines.append(
            f"A difference from the same student trained alone is not established for {unsure}."
        )
    if students and 2 ** (1 - subjects) * len(gaps) > LEVEL:
        lines.append(
            "So few test subjects cannot establish any difference. `compare` tests on all of them."
        )
    if students and results["command"] == "tune":
        lines.append("The student alone was not tuned. `compare --trials` gives both one budget.")
    if not students and results["command"] == "train" and results["teacher"]:
        lines.append("Whether the teacher helped is not tested here. `compare` does that.")
    if results.get("left_out"):
        lines.append(
            f"{len(results['left_out'])} subjects were left out, since the run has seen them."
        )
    lines += [
        f"The {term} term was dropped, since {why}."
        for term, why in results.get("dropped_terms", {}).items()
    ]
    return lines + ([results["refit"]["note"]] if "refit" in results else [])


def summary(results: Mapping[str, Any]) -> str:
    """The end of a command's output."""
    parts = []
    if "trials" in results:
        header, *rows = trials_table(results)
        complete = [row for row in rows if row[1] in ("winner", "complete")]
        parts.append(
            as_text(
                [
                    header,
                    *sorted(complete, key=lambda row: (row[1] != "winner", -row[-1]))[
                        :_TRIALS_SHOWN
                    ],
                ],
                left=2,
            )
        )
    parts.append(as_text(methods_table(results)))
    if len(results["student"]["cohorts"]) > 1:
        parts.append(as_text(cohorts_table(results), left=2))
    return "\n\n".join([*parts, "\n".join(verdict(results))])
