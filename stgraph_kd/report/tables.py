"""The tables of a run, as rows of cells."""

from collections.abc import Mapping, Sequence
from typing import Any

from stgraph_kd.metrics.scores import SCORES, number
from stgraph_kd.report.cells import Table, points
from stgraph_kd.report.study import study_tables
from stgraph_kd.runs import Predictions


def _span(interval: Sequence[float | None] | None, digits: int = 1) -> str | None:
    return f"({points(interval[0], digits)} to {points(interval[1], digits)})" if interval else None


def measure(results: Mapping[str, Any]) -> str:
    """What the share of matching epochs is called."""
    return "agreement" if results.get("reference") else "accuracy"


def _scores(row: Mapping[str, Any]) -> list[Any]:
    return [
        points(row.get("accuracy", row.get("agreement"))),
        points(row["macro_f1"]),
        row["kappa"] and round(row["kappa"], 3),
    ]


def methods_table(results: Mapping[str, Any]) -> Table:
    table: Table = [
        [
            "method",
            "parameters",
            measure(results),
            "macro-F1",
            "kappa",
            "macro-F1 95 %",
            f"vs {results.get('baseline', 'scratch')}",
            "difference 95 %",
            "p (Holm)",
        ]
    ]
    for name, row in results["methods"].items():
        gap = row.get("difference")
        versus: list[Any] = [None] * 3
        if gap:
            p = None if gap["p"] is None else round(gap["p"], 3)
            versus = [points(gap["macro_f1"], 2), _span(gap["interval"], 2), p]
        table.append(
            [name, row["parameters"], *_scores(row), _span(row["intervals"]["macro_f1"]), *versus]
        )
    filled = [
        column
        for column in range(len(table[0]))
        if any(row[column] is not None for row in table[1:])
    ]
    return [[row[column] for column in filled] for row in table]


def stages_table(results: Mapping[str, Any]) -> Table:
    rows = ([name, *map(points, row["f1"].values())] for name, row in results["methods"].items())
    return [["method", *(f"F1 {stage}" for stage in results["student"]["f1"])], *rows]


def costs_table(results: Mapping[str, Any]) -> Table:
    table: Table = [
        ["network", "channels", "parameters", "FLOPs per epoch", "weights (kB)", "ms per epoch"]
    ]
    for role, milliseconds in results["milliseconds_per_epoch"].items():
        row = results[role]
        channels = ", ".join(results["channels"][role])
        table.append(
            [
                role,
                channels,
                row["parameters"],
                row["flops"],
                round(row["bytes"] / 1000, 1),
                float(f"{milliseconds:.2g}"),
            ]
        )
    return table


def cohorts_table(results: Mapping[str, Any]) -> Table:
    rows = (
        [cohort, name, *_scores(scores)]
        for name, row in results["methods"].items()
        for cohort, scores in row["cohorts"].items()
    )
    return [
        ["cohort", "method", measure(results), "macro-F1", "kappa"],
        *sorted(rows, key=lambda row: row[0]),
    ]


def nights_table(results: Mapping[str, Any], predictions: Predictions) -> Table:
    table: Table = [["night", "subject", "scored epochs", measure(results), "macro-F1", "kappa"]]
    confusions = predictions.confusions(results["method"]).mean(0)
    for night, subject, confusion in zip(
        predictions.nights.tolist(), predictions.subjects.tolist(), confusions, strict=True
    ):
        table.append(
            [
                night,
                subject,
                round(confusion.sum()),
                *_scores({name: number(score(confusion)) for name, score in SCORES.items()}),
            ]
        )
    return table


def data_table(results: Mapping[str, Any]) -> Table:
    table: Table = [["cohort", "layout", "wake", "nights", "subjects", "epochs"]]
    for name, row in results["data"]["cohorts"].items():
        wake = "not trimmed here"
        if row["trimmed_nights"]:
            wake = (
                f"{row['trimmed_nights']} nights trimmed to {row['wake_minutes_kept']:g} minutes "
                "around sleep"
            )
        layout = row["layout"] + (
            "; each file stands for a person" if row["files_stand_for_subjects"] else ""
        )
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
    return tables | study_tables(results)
