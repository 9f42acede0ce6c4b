"""Draws the learning curves of a run."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stgraph_kd.drawing import ACCENT, FAINT, INK, PAGE_WIDTH, panels, styled

_OTHER_COLOURS = ("#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222F5B", "#8C6D31", "#B2B200")


@styled
def learning_curves(curves: Mapping[str, Mapping[str, Any]], student: str) -> Figure:
    """Plot the validation scores in `curves.json`, and the loss terms of the method `student`."""
    scores = {"macro_f1": ("macro-F1 (%)", 100), "log_loss": ("log loss", 1)}
    recorded = {key for curve in curves.values() for key in curve}
    scores = {key: scores[key] for key in scores if key in recorded}
    other_colours = cycle(_OTHER_COLOURS)
    fixed_colours = {"teacher": ACCENT, "scratch": FAINT, student: INK}
    colours = {name: fixed_colours.get(name) or next(other_colours) for name in curves}
    figure, axes = panels(len(scores) + 1, (PAGE_WIDTH / (len(scores) + 1), 2.5))
    for axis, (key, (label, factor)) in zip(axes, scores.items(), strict=False):
        for name, curve in curves.items():
            if key in curve:
                values = factor * np.array(curve[key], float)
                axis.plot(curve["passes"], values, ".-", color=colours[name], label=name)
        axis.set(title="validation subjects", ylabel=label)
        axis.legend()
    terms = curves.get(student, {}).get("terms", {})
    for (name, values), style in zip(terms.items(), cycle(("-", "--", ":", "-."))):
        label = name.replace("_", " ")
        passes = np.arange(len(values)) + 1
        colour = INK if name == "stage" else "black"
        if name.startswith("teacher"):
            colour = ACCENT
        axes[-1].plot(passes, values, style, color=colour, label=label, marker=".", markersize=1)
    axes[-1].set(title=f"training of {student}", ylabel="term, without its weight", ylim=0)
    if terms:
        axes[-1].legend()
    for axis in axes:
        axis.set_xlabel("pass")
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure
