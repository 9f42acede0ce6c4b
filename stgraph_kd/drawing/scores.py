"""Figures of test scores: differences between methods, scores by night, and calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stgraph_kd.drawing import ACCENT, FAINT, INK, PAGE_WIDTH, panels, styled
from stgraph_kd.metrics.calibration import Reliability
from stgraph_kd.metrics.scores import Array


@styled
def differences(rows: Mapping[str, Mapping[str, Any]], baseline: str) -> Figure:
    """Plot each method's difference in macro-F1 from the baseline, with its confidence interval."""
    figure, (axis,) = panels(1, (5, 0.6 + 0.22 * len(rows)))
    for place, row in enumerate(rows.values()):
        colour = INK if row["established"] else FAINT
        if row["interval"]:
            axis.hlines(place, *(100 * end for end in row["interval"]), color=colour)
        axis.plot(100 * row["macro_f1"], place, "o", color=colour)
    axis.axvline(0, color="black", linewidth=0.7)
    axis.set_yticks(range(len(rows)), list(rows))
    axis.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=f"macro-F1 minus that of {baseline} (points)",
    )
    return figure


@styled
def by_night(names: Sequence[str], scores: Mapping[str, Array], student: str) -> Figure:
    """Plot each method's macro-F1 [night], with the nights sorted by the method `student`."""
    figure, (axis,) = panels(1, (PAGE_WIDTH, 2.5))
    order = np.argsort(scores[student])
    for method, values in scores.items():
        marker, colour = {"teacher": ("^", ACCENT), student: ("o", INK)}.get(method, ("x", FAINT))
        axis.plot(100 * values[order], marker, color=colour, markersize=4, label=method)
    if len(names) <= 40:
        axis.set_xticks(
            range(len(names)), [names[index] for index in order], rotation=60, ha="right"
        )
    axis.set(
        xlabel="test nights, from the student's worst to its best",
        ylabel="macro-F1 (%)",
        xlim=(-0.7, len(names) - 0.3),
    )
    figure.legend(loc="outside upper right", ncols=3)
    return figure


@styled
def bland_altman(pairs: Mapping[str, Array], scorer: str) -> Figure:
    """Draw a Bland-Altman plot of each statistic, from [night, (scorer's value, student's)]."""
    figure, axes = panels(len(pairs), (PAGE_WIDTH / 3, 1.7), columns=3)
    for axis, (title, values) in zip(axes, pairs.items(), strict=True):
        values = values[np.isfinite(values).all(1)]
        errors = values[:, 1] - values[:, 0]
        axis.axhline(0, color=FAINT, linewidth=0.6)
        axis.plot(values.mean(1), errors, "o", color=INK, markersize=3, alpha=0.8)
        if len(errors) > 1:
            bias = errors.mean()
            margin = 1.96 * errors.std(ddof=1)
            for level, line in ((bias, "-"), (bias - margin, "--"), (bias + margin, "--")):
                axis.axhline(level, color=ACCENT, linestyle=line, linewidth=0.9)
            title = f"{title}\n{bias:+.1f} ± {margin:.1f}"
        axis.set(
            title=title if len(errors) else f"{title}\nnever measured",
            xlabel="mean of both",
            ylabel=f"student − {scorer.removeprefix('the ')}",
        )
    return figure


@styled
def calibration(bins: Reliability, shares: Array, accuracies: Array, scorer: str) -> Figure:
    """Draw a reliability diagram, and the accuracy against the share of epochs reviewed."""
    figure, (left, right) = panels(2, (3.1, 2.4))
    left.plot([20, 100], [20, 100], color=FAINT, linewidth=0.8)
    sizes = 5 + 300 * bins.epochs / bins.epochs.sum()
    left.scatter(100 * bins.confidence, 100 * bins.accuracy, sizes, color=INK, clip_on=False)
    left.set(xlabel="confidence (%)", ylabel=f"agreement with {scorer} (%)", ylim=(0, 100))
    left.set_title(f"expected calibration error {bins.error:.3f}")
    right.plot(100 * shares, 100 * accuracies, color=INK, label="the least confident first")
    at_random = accuracies[0] + shares * (1 - accuracies[0])
    right.plot(100 * shares, 100 * at_random, color=FAINT, linewidth=0.8, label="at random")
    right.set(xlabel="epochs reviewed (%)", ylabel="agreement afterwards (%)")
    right.legend(loc="lower right")
    return figure
