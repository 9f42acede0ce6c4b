"""Builds the report's tables from a run's results."""

from collections.abc import Mapping, Sequence
from typing import Any

from stgraph_kd.errors import pluralise
from stgraph_kd.metrics.scores import SCORES, json_float
from stgraph_kd.report.cells import (
    Interval,
    PValue,
    Table,
    fixed_point,
    percentage_points,
    significant_digits,
    without_empty_columns,
)
from stgraph_kd.report.study import study_tables
from stgraph_kd.runs import Predictions


def _percent_interval(ends: Sequence[float] | None, digits: int = 1) -> Interval | None:
    if not ends:
        return None
    return Interval(percentage_points(ends[0], digits), percentage_points(ends[1], digits))


def accuracy_key(results: Mapping[str, Any]) -> str:
    """Return "accuracy", or "agreement" if the test labels are another model's."""
    return "agreement" if results.get("reference") else "accuracy"


def _score_cells(row: Mapping[str, Any]) -> list[Any]:
    """Return the cells for accuracy (or agreement), macro-F1 and kappa."""
    return [
        percentage_points(row.get("accuracy", row.get("agreement"))),
        percentage_points(row["macro_f1"]),
        fixed_point(row["kappa"], 3),
    ]


def methods_table(results: Mapping[str, Any]) -> Table:
    """Return each method's size and test scores, and its difference from the baseline."""
    scores = accuracy_key(results), "macro-F1", "kappa", "macro-F1 95 % CI"
    versus = f"vs {results.get('baseline', 'scratch')}", "difference 95 % CI", "p (Holm)"
    table: Table = [["method", "parameters", *scores, *versus]]
    for name, row in results["methods"].items():
        difference: list[Any] = [None] * len(versus)
        gap = row.get("difference")
        if gap:
            p = None if gap["p"] is None else PValue(gap["p"])
            difference = [
                percentage_points(gap["macro_f1"], 2),
                _percent_interval(gap["interval"], 2),
                p,
            ]
        interval = _percent_interval(row["intervals"]["macro_f1"])
        table.append([name, row["parameters"], *_score_cells(row), interval, *difference])
    return without_empty_columns(table)


def stages_table(results: Mapping[str, Any]) -> Table:
    rows = (
        [name, *map(percentage_points, row["f1"].values())]
        for name, row in results["methods"].items()
    )
    return [["method", *(f"F1 {stage}" for stage in results["student"]["f1"])], *rows]


def costs_table(results: Mapping[str, Any]) -> Table:
    """Return each network's size, and its FLOPs and time for one epoch."""
    table: Table = [["network", "part", "channels", "parameters", "weights (kB)", "FLOPs", "ms"]]
    for role, milliseconds in results["milliseconds_per_epoch"].items():
        row = results[role]
        channels = len(results["channels"][role])
        size = row["parameters"], fixed_point(row["bytes"] / 1000, 1)
        # Formats 1 and 2 have the sums only.
        parts = {"with its preprocessing": (*size, row["flops"], milliseconds)}
        preprocessing = results.get("preprocessing", {}).get(role)
        if preprocessing:
            flops = row["flops"] - preprocessing["flops"]
            parts = {"network": (*size, flops, milliseconds - preprocessing["milliseconds"])}
            if preprocessing["flops"]:
                cost = preprocessing["flops"], preprocessing["milliseconds"]
                parts["preprocessing"] = (None, None, *cost)
        for part, (*counts, time) in parts.items():
            table.append([role, part, channels, *counts, significant_digits(time, 2)])
    return table


def cohorts_table(results: Mapping[str, Any]) -> Table:
    rows = (
        [cohort, name, *_score_cells(scores)]
        for name, row in results["methods"].items()
        for cohort, scores in row["cohorts"].items()
    )
    return [
        ["cohort", "method", accuracy_key(results), "macro-F1", "kappa"],
        *sorted(rows, key=lambda row: row[0]),
    ]


def scorers_table(results: Mapping[str, Any]) -> Table:
    table: Table = [["who", "against", "epochs", "agreement", "macro-F1", "kappa", "kappa 95 % CI"]]
    for row in results["scorers"]:
        ends = row["kappa_interval"]
        interval = Interval(fixed_point(ends[0], 3), fixed_point(ends[1], 3)) if ends else None
        table.append([row["who"], row["against"], row["epochs"], *_score_cells(row), interval])
    return without_empty_columns(table)


def sensitivity_table(results: Mapping[str, Any]) -> Table:
    stages = list(results["student"]["f1"])
    table: Table = [["who", "against", "measure", *stages]]
    for row in results["scorers"]:
        for measure in ("sensitivity", "specificity"):
            shares = (percentage_points(row[measure][stage]) for stage in stages)
            table.append([row["who"], row["against"], measure, *shares])
    return table


def nights_table(results: Mapping[str, Any], predictions: Predictions) -> Table:
    table: Table = [
        ["night", "subject", "scored epochs", accuracy_key(results), "macro-F1", "kappa"]
    ]
    confusions = predictions.confusions(results["method"]).mean(0)
    for night, subject, confusion in zip(
        predictions.nights.tolist(), predictions.subjects.tolist(), confusions, strict=True
    ):
        scores = {name: json_float(score(confusion)) for name, score in SCORES.items()}
        table.append([night, subject, round(confusion.sum()), *_score_cells(scores)])
    return table


def data_table(results: Mapping[str, Any]) -> Table:
    table: Table = [["cohort", "layout", "wake", "nights", "subjects", "epochs"]]
    for name, row in results["data"]["cohorts"].items():
        wake = "not trimmed here"
        if row["trimmed_nights"]:
            nights = pluralise(row["trimmed_nights"], "night")
            wake = f"{nights} trimmed to {row['wake_minutes_kept']:g} minutes around sleep"
        layout = row["layout"]
        if row["files_stand_for_subjects"]:
            layout += "; each file stands for a person"
        table.append([name, layout, wake, row["nights"], row["subjects"], row["epochs"]])
    return table


def all_tables(results: Mapping[str, Any], predictions: Predictions) -> dict[str, Table]:
    tables = {
        "methods": methods_table(results),
        "stages": stages_table(results),
        "costs": costs_table(results),
        "nights": nights_table(results, predictions),
        "data": data_table(results),
    }
    if len(results["student"]["cohorts"]) > 1:
        tables["cohorts"] = cohorts_table(results)
    if "scorers" in results:
        tables |= {"scorers": scorers_table(results), "sensitivity": sensitivity_table(results)}
    return tables | study_tables(results)
