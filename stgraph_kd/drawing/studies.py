"""Figures of a study's trials, from their rows in `results.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from stgraph_kd.drawing import ACCENT, FAINT, INK, PAGE_WIDTH, panels, styled

Rows = Sequence[Mapping[str, Any]]
# The axis label of each score, and the factor that it is drawn with.
_SCORES = {"log_loss": ("log loss; lower is better", 1), "macro_f1": ("macro-F1 (%)", 100)}


@styled
def sensitivity(trials: Rows, searched: Sequence[str], key: str, winner: int) -> Figure:
    """Plot the trials' validation score `key` against each searched hyperparameter."""
    label, factor = _SCORES[key]
    figure, axes = panels(len(searched), (PAGE_WIDTH / 3, 1.9), columns=3, sharey=True)
    groups = {
        "planned": [t for t in trials if t.get("origin") == "planned"],
        "sampled or enqueued": [t for t in trials if t.get("origin") != "planned"],
        "best distilled": [t for t in trials if t["number"] == winner],
    }
    for axis, name in zip(axes, searched, strict=True):
        tried = [trial["knobs"][name] for trial in trials]
        # Matplotlib's own axis of categories cannot be sent to the process that draws it.
        choices = list(dict.fromkeys(tried)) if isinstance(tried[0], str) else []
        for (title, group), colour in zip(groups.items(), (FAINT, INK, ACCENT), strict=True):
            if group:
                values = [trial["knobs"][name] for trial in group]
                if choices:
                    values = [choices.index(value) for value in values]
                scores = [factor * trial[key] for trial in group]
                axis.plot(values, scores, "o", color=colour, label=title)
        if choices:
            axis.set_xticks(range(len(choices)), choices)
        else:
            _set_log_x_axis(axis, tried)
        axis.set_xlabel(name)
    for axis in axes[::3]:
        axis.set_ylabel(label)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


@styled
def pareto_front(trials: Rows, on_front: Rows) -> Figure:
    """Plot the trials' scores against their size, and join those on the Pareto front."""
    figure, axes = panels(2, (PAGE_WIDTH / 2, 2.4), sharex=True)
    by_number = {trial["number"]: trial for trial in trials}
    best = [by_number[row["trial"]] for row in on_front]
    sizes = [row["parameters"] for row in on_front]
    for axis, (key, (label, factor)) in zip(axes, _SCORES.items(), strict=True):
        points = [(trial["parameters"], factor * trial[key]) for trial in trials]
        axis.plot(
            *zip(*points, strict=True), ".", color=FAINT, label="trial, on validation subjects"
        )
        axis.plot(sizes, [factor * t[key] for t in best], "o-", color=INK, label="Pareto front")
        axis.set(xlabel="parameters", ylabel=label)
    test_scores = [100 * row["macro_f1"] for row in on_front]
    axes[1].plot(sizes, test_scores, "^--", color=ACCENT, label="Pareto front, on test subjects")
    for trial in best:
        place = trial["parameters"], trial["log_loss"]
        axes[0].annotate(f"trial {trial['number']}", place, (5, 5), textcoords="offset points")
    _set_log_x_axis(axes[0], [trial["parameters"] for trial in trials])
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def _set_log_x_axis(axis: Axes, values: Sequence[float]) -> None:
    """Give the x axis a logarithmic scale, with a place for zero if that is among the values."""
    smallest_nonzero = min(filter(None, values), default=1)
    if 0 in values:
        axis.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(smallest_nonzero)))
    else:
        axis.set_xscale("log")
        axis.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if max(values) < 200 * smallest_nonzero else (1,))
        )
    axis.xaxis.set_major_formatter("{x:,g}")
    axis.xaxis.set_minor_formatter(NullFormatter())
