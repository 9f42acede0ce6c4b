"""The tables and sentences that report on a study."""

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
    """Return whether trials are ranked by log loss. In formats 1 and 2 they are by macro-F1."""
    return "log_loss" in results["trials"][0]


def study_tables(results: Mapping[str, Any]) -> dict[str, Table]:
    """Return those of a study's tables that the results have data for, by name."""
    makers = {
        "trials": _trials_table,
        "effects": _effects_table,
        "importances": _importances_table,
        "front": _pareto_front_table,
    }
    return {name: make(results) for name, make in makers.items() if results.get(name)}


def _round_loss(value: float | None) -> Decimal | None:
    return fixed_point(value, 4)


def _trials_table(results: Mapping[str, Any]) -> Table:
    """Return a row for each trial. The last column is the score by which trials are ranked."""
    table: Table = [["trial", "state", *results["searched"], "validation macro-F1"]]
    if has_log_loss(results):
        table[0].append("log loss")
    for trial in results["trials"]:
        params = trial["knobs"] or {}
        values = [significant_digits(params.get(name)) for name in results["searched"]]
        state = _trial_state(trial, results)
        row = [trial["number"], state, *values, percentage_points(trial["macro_f1"])]
        if has_log_loss(results):
            row.append(_round_loss(trial["log_loss"]))
        table.append(row)
    return table


def _trial_state(trial: Mapping[str, Any], results: Mapping[str, Any]) -> str:
    """Return a trial's Optuna state, or its role if it is the best trial or the baseline."""
    if trial["number"] == results["winner"]:
        lost_to_baseline = results.get("against_alone") and results["method"] == BASELINE
        return "best distilled" if lost_to_baseline else "winner"
    if trial["state"] == "complete" and trial.get("alone"):
        return "baseline"
    return trial["state"]


def _describe_effect(effect: Mapping[str, Any]) -> str:
    """Return whether a loss term "helps" or "harms", or why that is not known."""
    if not effect["established"]:
        return "not significant" if effect["interval"] else "not tested"
    return "helps" if effect["log_loss"] < 0 else "harms"


def _effects_table(results: Mapping[str, Any]) -> Table:
    """Return a header, and a row for each loss term with its effect on the validation log loss."""
    table: Table = [["term", "at", "finding", "change in log loss", "95 % CI"]]
    for effect in results["effects"]:
        interval = Interval(*map(_round_loss, effect["interval"])) if effect["interval"] else None
        weight = f"{effect['weight']} {effect['value']:g}"
        change = _round_loss(effect["log_loss"])
        table.append([effect["term"], weight, _describe_effect(effect), change, interval])
    return without_empty_columns(table)


def _importances_table(results: Mapping[str, Any]) -> Table:
    """Return a header, and each hyperparameter's importance in the tuning study in per cent."""
    shares = results["importances"]["shares"]
    return [["setting", "importance (%)"], *([name, round(100 * s)] for name, s in shares.items())]


def _pareto_front_table(results: Mapping[str, Any]) -> Table:
    score_headings = "validation log loss", "validation macro-F1", "test macro-F1"
    table: Table = [["trial", "width", "parameters", *score_headings]]
    for row in results["front"]:
        trial = results["trials"][row["trial"]]
        scores = (
            _round_loss(trial["log_loss"]),
            percentage_points(trial["macro_f1"]),
            percentage_points(row["macro_f1"]),
        )
        table.append([row["trial"], row["width"], row["parameters"], *scores])
    return table


def which_weights_matter(results: Mapping[str, Any]) -> list[str]:
    """Return sentences on the loss terms' effects and the importances, if they were measured."""
    if not results.get("effects") and not results.get("importances"):
        return []
    subjects = len(results["split"]["validation"])
    if subjects < MIN_SUBJECTS:
        return [
            f"The effects of the loss weights were not tested. That needs {MIN_SUBJECTS} "
            f"validation subjects, and this study has {subjects}."
        ]
    lines = []
    undecided = []
    for effect in results["effects"]:
        weight = f"{effect['weight']} = {effect['value']:g}"
        if effect["established"]:
            lines.append(f"The {effect['term']} term {_describe_effect(effect)} at {weight}.")
        else:
            undecided.append(weight)
    if undecided:
        weights = ", ".join(undecided)
        lines.append(f"The difference from a weight of zero is not significant for {weights}.")
    importances = results["importances"]
    if importances:
        shares = ", ".join(f"{name} {share:.0%}" for name, share in importances["shares"].items())
        if importances["established"]:
            lines.append(f"The trials differ significantly, and the importances are {shares}.")
        else:
            lines.append(
                f"The differences between the {importances['trials']} trials are not significant, "
                f"so these importances may be noise: {shares}."
            )
    return lines


def choice_of_student(results: Mapping[str, Any]) -> list[str]:
    """Return a line on which student was exported, if the baseline did better on validation."""
    difference = results.get("against_alone")
    if not difference:
        return []
    lead = f"{abs(difference['log_loss']):.3f}"
    if results["method"] == BASELINE:
        return [
            f"The baseline won, and is the exported student. Its validation log loss is {lead} "
            "below that of the best distilled student."
        ]
    if difference["log_loss"] > 0:
        return [
            f"The baseline's validation log loss is {lead} lower, which is not significant. The "
            "distilled student is exported, since only it has learned from the unlabelled nights."
        ]
    return []
