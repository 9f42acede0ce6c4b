"""Which figures a run gets, and what each one shows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stgraph_kd.drawing import nights, scores, studies
from stgraph_kd.drawing.curves import learning_curves
from stgraph_kd.drawing.matrices import confusions
from stgraph_kd.metrics import macro_f1, sleep_statistics
from stgraph_kd.metrics.calibration import accuracy_after_review, reliability
from stgraph_kd.report.learned_graphs import CaptionedFigure, graph_figures
from stgraph_kd.report.study import has_log_loss
from stgraph_kd.report.tables import accuracy_key
from stgraph_kd.runs import Predictions, Run
from stgraph_kd.runs.curves import load_curves
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.runs.quality import load_quality
from stgraph_kd.sleep import UNSCORED

_STATISTICS = {
    "total_sleep": "total sleep (min)",
    "efficiency": "efficiency (%)",
    "sleep_latency": "sleep latency (min)",
    "rem_latency": "REM latency (min)",
    "wake_after_onset": "wake after onset (min)",
    "minutes_N1": "N1 (min)",
    "minutes_N2": "N2 (min)",
    "minutes_N3": "N3 (min)",
    "minutes_light": "light sleep (min)",
    "minutes_deep": "deep sleep (min)",
    "minutes_REM": "REM (min)",
}


def agreement(predictions: Predictions, results: Mapping[str, Any]) -> dict[str, Any]:
    """For each sleep statistic, [night, 2]: the scorer's and the student's, on scored epochs."""
    scorer = np.where(predictions.counted, predictions.stages, UNSCORED)
    student = np.where(
        predictions.counted, predictions.predicted_by(results["method"])[0], UNSCORED
    )
    parts = map(predictions.epochs_of, range(len(predictions.nights)))
    names = predictions.stage_names
    found = [
        [sleep_statistics(stages[part], names) for stages in (scorer, student)] for part in parts
    ]
    pairs = {
        key: np.array([[each[key] for each in pair] for pair in found], float)
        for key in _STATISTICS
        if key in found[0][0]
    }
    if _is_trimmed(results, pairs["sleep_latency"][:, 0]):
        del pairs["sleep_latency"], pairs["efficiency"]
    return {_STATISTICS[key]: values for key, values in pairs.items()}


def _is_trimmed(results: Mapping[str, Any], latencies: Any) -> bool:
    """Nights that were trimmed before we got them show it by sharing one sleep latency."""
    if any(cohort["trimmed_nights"] for cohort in results["data"]["cohorts"].values()):
        return True
    _, counts = np.unique(latencies, return_counts=True, equal_nan=False)
    return bool(counts.max() > max(1, len(latencies) / 2))


def _of_scores(predictions: Predictions, results: Mapping[str, Any]) -> Iterator[CaptionedFigure]:
    student = results["method"]
    methods = results["methods"]
    baseline = results.get("baseline", BASELINE)
    scorer = results.get("reference") or "the scorer"
    if gaps := {name: row["difference"] for name, row in methods.items() if "difference" in row}:
        yield (
            "differences",
            f"Each row against {baseline}, on the same subjects. Right of the line is better. A "
            "bar is a 95 % interval, and a grey difference is not established.",
            scores.differences(gaps, baseline),
        )
    matrices = {name: np.array(row["confusion"]) for name, row in methods.items()}
    yield (
        "confusion",
        f"Confusion matrices: of the epochs to which {scorer} gives a row's stage, the percentage "
        "given each stage by the network. The diagonal is the recall.",
        confusions(matrices, predictions.stage_names),
    )
    judged = predictions.probabilities, predictions.stages
    shares = np.linspace(0, 0.5, 51)
    accuracies = accuracy_after_review(*judged, shares)
    yield (
        "calibration",
        "Left, a reliability diagram: where points lie on the line, the student's confidence "
        "can be believed; a larger one holds more epochs. Right: taking the least confident "
        "fifth of the epochs from "
        f"{scorer} lifts the {accuracy_key(results)} from {accuracies[0]:.1%} "
        f"to {accuracies[20]:.1%}.",
        scores.calibration(reliability(*judged), shares, accuracies, scorer),
    )

    names = predictions.nights.tolist()
    by_night = {
        name: macro_f1(predictions.confusions(name).mean(0))
        for name in dict.fromkeys(("teacher", BASELINE, student))
        if name in methods
    }
    caption = (
        "Macro-F1 for each test night. A night that is low for all networks may have a poor signal "
        "or wrong labels, or lack a stage."
    )
    yield "nights", caption, scores.by_night(names, by_night, student)
    order = np.argsort(by_night[student])
    ranks = {order[len(order) // 2]: "the median night"} | {
        order[-1]: "the best night",
        order[0]: "the worst night",
    }
    ranks = ranks if len(order) > 1 else {0: "the only test night"}
    shown = {
        f"{names[night]}: {rank}, macro-F1 {100 * by_night[student][night]:.1f}": (
            predictions.stages[part := predictions.epochs_of(night)],
            predictions.predicted_by(student)[0, part],
        )
        for night, rank in ranks.items()
    }
    classes = len(predictions.stage_names)
    caption = f"Hypnograms by {scorer} and by the student. Orange marks where they disagree."
    yield "hypnograms", caption, nights.hypnograms(shown, classes, scorer)
    pairs = agreement(predictions, results)
    caption = (
        "Bland-Altman plots of sleep statistics, a point for each night. The solid line is the "
        "student's bias, and the dashed ones the limits of agreement (1.96 SD)."
    )
    if _STATISTICS["efficiency"] not in pairs:
        caption += (
            " Sleep latency and efficiency are left out, since the nights were trimmed, here or "
            "before they were saved."
        )
    yield "agreement", caption, scores.bland_altman(pairs, scorer)


def gallery(run: Run, results: Mapping[str, Any]) -> Iterator[CaptionedFigure]:
    """Each figure's name, its caption, and the figure."""
    yield from _of_scores(Predictions.load(run), results)
    if quality := load_quality(run):
        caption = (
            "Signal quality: the student's estimate of the chance that each channel is usable, in "
            "the test nights with the most artefacts. Where it is orange, the channel is left out."
        )
        yield "quality", caption, nights.channel_quality(quality)
    if curves := load_curves(run, results):
        caption = (
            "Learning curves"
            + (" of the first fold and seed. " if "folds" in results else ". ")
            + "A validation curve that still climbs at its end asks for more passes, and one that "
            "falls back for fewer or for more subjects. Right: the terms of the loss, of which "
            "stage is the cross-entropy with the labels."
        )
        yield "curves", caption, learning_curves(curves, results["method"])
    if (run.path / "graphs.npz").exists():
        scorer = results.get("reference") or "the scorer"
        yield from graph_figures(run.read_arrays("graphs.npz"), scorer)
    if results.get("searched"):
        caption = (
            "Each searched setting against the validation score of the complete trials. The other "
            "settings vary too, so look for a slope and not at single points."
        )
        key = "log_loss" if has_log_loss(results) else "macro_f1"
        trials = [trial for trial in results["trials"] if trial[key] is not None and trial["knobs"]]
        figure = studies.sensitivity(trials, results["searched"], key, results["winner"])
        yield "sensitivity", caption, figure
        if "front" in results:
            caption = "The line joins the trials that no smaller one beats in validation log loss."
            yield "front", caption, studies.pareto_front(trials, results["front"])
