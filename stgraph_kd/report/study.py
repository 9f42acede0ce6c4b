"""What a study found, in tables and in words."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from stgraph_kd.metrics.uncertainty import MIN_SUBJECTS
from stgraph_kd.report.cells import (
    Interval,
    Table,
    fixed_point,
    percentage_points,
    significant_digits,
    without_empty_columns,
)
from stgraph_kd.runs.predictions import BASELINE


def has_log_loss(results: Mapping[str, Any]) -> bool:
    """A study that was begun in format 1 or 2 ranks its trials by macro-F1."""
    return "log_loss" in results["trials"][0]


def study_tables(results: Mapping[str, Any]) -> dict[str, Table]:
    makers = {
        "trials": _trials_table,
        "effects": _effects_table,
        "importances": _importances_table,
        "front": _front_table,
    }
    return {name: make(results) for name, make in makers.items() if results.get(name)}


def _loss(value: float | None) -> Decimal | None:
    return fixed_point(value, 4)


def _trials_table(results: Mapping[str, Any]) -> Table:
    losses = ["log loss"] if has_log_loss(results) else []
    table: Table = [["trial", "state", *results["searched"], "validation macro-F1", *losses]]
    for trial in results["trials"]:
        values = [(trial["knobs"] or {}).get(name) for name in results["searched"]]
        state = "winner" if trial["number"] == results["winner"] else trial["state"]
        if state == "winner" and results.get("against_alone") and results["method"] == BASELINE:
            state = "best taught"
        if state == "complete" and trial.get("alone"):
            state = "alone"
        scores = [percentage_points(trial["macro_f1"]), *(_loss(trial["log_loss"]) for _ in losses)]
        table.append([trial["number"], state, *map(significant_digits, values), *scores])
    return table


def _finding(effect: Mapping[str, Any]) -> str:
    if not effect["established"]:
        return "no effect found" if effect["interval"] else "not tested"
    return "helps" if effect["log_loss"] < 0 else "harms"


def _effects_table(results: Mapping[str, Any]) -> Table:
    table: Table = [["term", "at", "finding", "change in log loss", "95 % CI"]]
    for effect in results["effects"]:
        interval = effect["interval"] and Interval(*map(_loss, effect["interval"]))
        at = f"{effect['weight']} {effect['value']:g}"
        table.append([effect["term"], at, _finding(effect), _loss(effect["log_loss"]), interval])
    return without_empty_columns(table)


def _importances_table(results: Mapping[str, Any]) -> Table:
    shares = results["importances"]["shares"]
    return [["setting", "importance (%)"], *([name, round(100 * s)] for name, s in shares.items())]


def _front_table(results: Mapping[str, Any]) -> Table:
    table: Table = [
        [
            "trial",
            "width",
            "parameters",
            "validation log loss",
            "validation macro-F1",
            "test macro-F1",
        ]
    ]
    for row in results["front"]:
        trial = results["trials"][row["trial"]]
        scores = (
            _loss(trial["log_loss"]),
            percentage_points(trial["macro_f1"]),
            percentage_points(row["macro_f1"]),
        )
        table.append([row["trial"], row["width"], row["parameters"], *scores])
    return table


def which_weights_matter(results: Mapping[str, Any]) -> list[str]:
    """Nothing for a study of format 1 or 2."""
    if not results.get("effects") and not results.get("importances"):
        return []
    if (subjects := len(results["split"]["validation"])) < MIN_SUBJECTS:
        return [
            f"Which weights matter was not tested. That takes {MIN_SUBJECTS} validation "
            f"subjects, and this study has {subjects}."
        ]
    lines = [
        f"The {effect['term']} term {_finding(effect)} at {effect['weight']} = {effect['value']:g}."
        for effect in results["effects"]
        if effect["established"]
    ]
    if unsure := [effect for effect in results["effects"] if not effect["established"]]:
        terms = ", ".join(f"{e['weight']} = {e['value']:g}" for e in unsure)
        lines.append(f"No effect found, against zero, for {terms}.")
    if found := results["importances"]:
        shares = ", ".join(f"{name} {share:.0%}" for name, share in found["shares"].items())
        lines.append(
            f"Within the ranges the settings matter, with these importances: {shares}."
            if found["established"]
            else f"No effect found within the ranges: the subjects do not agree on which of "
            f"{found['trials']} trials is better. So these importances may be noise: {shares}."
        )
    return lines


def choice_of_student(results: Mapping[str, Any]) -> list[str]:
    """Whether the teachers earned their place on validation."""
    if not (gap := results.get("against_alone")):
        return []
    size = f"{abs(gap['log_loss']):.3f}"
    if results["method"] == BASELINE:
        return [
            f"The student alone won, and is the one exported: its validation log loss is {size} "
            "below that of the best taught student."
        ]
    if gap["log_loss"] > 0:
        return [
            f"On validation the student alone is ahead by {size} in log loss, which is not "
            "established. The taught one is exported, since only it knows the unlabelled nights."
        ]
    return []
