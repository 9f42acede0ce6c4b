"""Chooses the figures of a run's report, and writes their captions."""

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

_STATISTIC_LABELS = {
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


def _paired_sleep_statistics(
    predictions: Predictions, results: Mapping[str, Any]
) -> dict[str, Any]:
    """Return each sleep statistic on the scored epochs as [night, (scorer's, student's)]."""
    scorer = np.where(predictions.counted, predictions.stages, UNSCORED)
    student = np.where(
        predictions.counted, predictions.predicted_by(results["method"])[0], UNSCORED
    )
    names = predictions.stage_names
    by_night = [
        (sleep_statistics(scorer[epochs], names), sleep_statistics(student[epochs], names))
        for epochs in map(predictions.epochs_of, range(len(predictions.nights)))
    ]
    pairs = {
        key: np.array([(scored[key], predicted[key]) for scored, predicted in by_night], float)
        for key in _STATISTIC_LABELS
        if key in by_night[0][0]
    }
    if _is_trimmed(results, pairs["sleep_latency"][:, 0]):
        del pairs["sleep_latency"], pairs["efficiency"]
    return {_STATISTIC_LABELS[key]: values for key, values in pairs.items()}


def _is_trimmed(results: Mapping[str, Any], latencies: Any) -> bool:
    """Return whether wake was trimmed by this run, or earlier, as equal sleep latencies reveal."""
    if any(cohort["trimmed_nights"] for cohort in results["data"]["cohorts"].values()):
        return True
    _, counts = np.unique(latencies, return_counts=True, equal_nan=False)
    return bool(counts.max() > max(1, len(latencies) / 2))


def _pooled_figures(
    predictions: Predictions, results: Mapping[str, Any], scorer: str
) -> Iterator[CaptionedFigure]:
    """Yield the figures over all test epochs: differences, confusions and calibration."""
    methods = results["methods"]
    baseline = results.get("baseline", BASELINE)
    differences = {name: row["difference"] for name, row in methods.items() if "difference" in row}
    if differences:
        caption = (
            f"The difference of each method from the baseline, {baseline}, on the same held-out "
            "subjects. Points right of the line are better. A bar is a 95 % confidence interval, "
            "and a grey difference is not significant."
        )
        yield "differences", caption, scores.differences(differences, baseline)

    matrices = {name: np.array(row["confusion"]) for name, row in methods.items()}
    caption = (
        f"Confusion matrices. A row has the epochs that {scorer} gave one stage, and shows the "
        "percentage of them that the network predicted as each stage. The diagonal is the recall."
    )
    yield "confusion", caption, confusions(matrices, predictions.stage_names)

    bins = reliability(predictions.probabilities, predictions.stages)
    shares = np.linspace(0, 0.5, 51)
    accuracies = accuracy_after_review(predictions.probabilities, predictions.stages, shares)
    caption = (
        "The left panel is a reliability diagram. The student is well calibrated where points lie "
        "on the line, and larger points hold more epochs. The right panel shows the gain from a "
        f"review. If {scorer} corrects the least confident fifth of the epochs, the "
        f"{accuracy_key(results)} rises from {accuracies[0]:.1%} to {accuracies[20]:.1%}."
    )
    yield "calibration", caption, scores.calibration(bins, shares, accuracies, scorer)


def _night_figures(
    predictions: Predictions, results: Mapping[str, Any], scorer: str
) -> Iterator[CaptionedFigure]:
    """Yield the figures by test night: scores, hypnograms and Bland-Altman plots."""
    student = results["method"]
    names = predictions.nights.tolist()
    by_night = {
        name: macro_f1(predictions.confusions(name).mean(0))
        for name in dict.fromkeys(("teacher", BASELINE, student))
        if name in results["methods"]
    }
    caption = (
        "Macro-F1 for each test night. A night that is low for all networks may have a poor signal "
        "or wrong labels, or lack a stage."
    )
    yield "nights", caption, scores.by_night(names, by_night, student)

    order = np.argsort(by_night[student])
    ranks = {0: "the only test night"}
    if len(order) > 1:
        # Of two nights the median is also the best, and the later entry then replaces it.
        ranks = {
            order[len(order) // 2]: "the median night",
            order[-1]: "the best night",
            order[0]: "the worst night",
        }
    shown = {}
    for night, rank in ranks.items():
        title = f"{names[night]}: {rank}, macro-F1 {100 * by_night[student][night]:.1f}"
        epochs = predictions.epochs_of(night)
        shown[title] = predictions.stages[epochs], predictions.predicted_by(student)[0, epochs]
    classes = len(predictions.stage_names)
    caption = f"Hypnograms by {scorer} and by the student. Orange marks where they disagree."
    yield "hypnograms", caption, nights.hypnograms(shown, classes, scorer)

    pairs = _paired_sleep_statistics(predictions, results)
    caption = (
        "Bland-Altman plots of sleep statistics, with a point for each night. The solid line is "
        "the student's bias, and the dashed lines are the limits of agreement (1.96 SD)."
    )
    if _STATISTIC_LABELS["efficiency"] not in pairs:
        caption += (
            " Sleep latency and efficiency are left out, since the nights were trimmed, here or "
            "before they were saved."
        )
    yield "agreement", caption, scores.bland_altman(pairs, scorer)


def gallery(run: Run, results: Mapping[str, Any]) -> Iterator[CaptionedFigure]:
    """Yield the name, the caption and the figure for each figure of a run's report."""
    predictions = Predictions.load(run)
    scorer = results.get("reference") or "the scorer"
    yield from _pooled_figures(predictions, results, scorer)
    yield from _night_figures(predictions, results, scorer)
    quality = load_quality(run)
    if quality:
        caption = (
            "Signal quality in the test nights with the most artefacts. It is the student's "
            "estimate of the probability that a channel is usable. Where a channel is orange, it "
            "is left out."
        )
        yield "quality", caption, nights.channel_quality(quality)
    curves = load_curves(run, results)
    if curves:
        scope = " of the first fold and seed" if "folds" in results else ""
        caption = (
            f"Learning curves{scope}. If a validation score still improves at the end, train for "
            "more passes. If it gets worse, the network overfits, and needs fewer passes or more "
            "subjects. The right panel shows the loss terms, of which stage is the cross-entropy "
            "with the labels."
        )
        yield "curves", caption, learning_curves(curves, results["method"])
    if (run.path / "graphs.npz").exists():
        yield from graph_figures(run.read_arrays("graphs.npz"), scorer)
    if results.get("searched"):
        caption = (
            "The validation score of each complete trial against each searched hyperparameter. "
            "The other hyperparameters vary too, so look for a trend and not at single points."
        )
        key = "log_loss" if has_log_loss(results) else "macro_f1"
        trials = [trial for trial in results["trials"] if trial[key] is not None and trial["knobs"]]
        figure = studies.sensitivity(trials, results["searched"], key, results["winner"])
        yield "sensitivity", caption, figure
        if "front" in results:
            caption = (
                "The line is the Pareto front. It joins the trials that no smaller trial beats in "
                "validation log loss."
            )
            yield "front", caption, studies.pareto_front(trials, results["front"])
