"""Hypnograms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stgraph_kd.drawing import ACCENT, INK, STAGE_COLOURS, panels, styled
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import EPOCH_SECONDS, STAGES

HIGHEST_HERTZ = 30
# Clinicians draw REM between wake and N1. The last entry is for unscored epochs.
_HEIGHTS = np.array([4, 2, 1, 0, 3, np.nan])


def _hours(epochs: int) -> Array:
    return np.arange(epochs + 1) * EPOCH_SECONDS / 3600


def _hypnogram(axis: Any, stages: Array, colour: str) -> None:
    hours = _hours(len(stages))
    axis.plot(
        np.repeat(hours, 2)[1:-1], np.repeat(_HEIGHTS[stages], 2), color=colour, linewidth=0.9
    )
    axis.set_yticks(_HEIGHTS[:-1], STAGES)
    axis.set(xlim=(0, hours[-1]), ylim=(-0.5, 4.9))


@styled
def staged_night(stages: Array, probabilities: Array) -> Figure:
    figure, (above, below) = panels(2, (10, 2), columns=1, sharex=True)
    _hypnogram(above, stages, INK)
    shares = np.vstack([probabilities, probabilities[-1:]]).T
    below.stackplot(
        _hours(len(stages)), shares, labels=STAGES, colors=STAGE_COLOURS, step="post", linewidth=0
    )
    below.set(ylim=(0, 1), xlabel="hours from the start", ylabel="probability")
    figure.legend(loc="outside lower center", ncols=len(STAGES))
    return figure


@styled
def labelled_night(stages: Array, image: Array, channel: str, is_spectrum: bool) -> Figure:
    """A hypnogram over [epoch, frequency] up to `HIGHEST_HERTZ`, or over [epoch, feature]."""
    figure, (above, below) = panels(2, (10, 1.5), columns=1, sharex=True)
    _hypnogram(above, stages, "black")
    values = image.astype(np.float32).T
    low, high = np.percentile(values, [3, 98])
    extent = (0, _hours(len(stages))[-1], 0, HIGHEST_HERTZ if is_spectrum else len(values))
    below.imshow(values, origin="lower", aspect="auto", extent=extent, vmin=low, vmax=high)
    unit = "Hz" if is_spectrum else "feature"
    below.set(xlabel="hours from the first epoch", ylabel=f"{channel}, {unit}")
    return figure


@styled
def hypnograms(nights: Mapping[str, tuple[Array, Array]]) -> Figure:
    """The scorer's and the student's stages, side by side, for each titled night."""
    figure, axes = panels(2 * len(nights), (10, 1.35), columns=1)
    for (title, (scored, predicted)), above, below in zip(
        nights.items(), axes[::2], axes[1::2], strict=True
    ):
        _hypnogram(above, scored, "black")
        _hypnogram(below, predicted, INK)
        wrong = _hours(len(scored))[:-1][(scored != predicted) & (scored >= 0)]
        below.vlines(wrong, 4.5, 4.9, color=ACCENT, linewidth=0.5)
        above.set_title(title, loc="left")
        above.set(ylabel="scorer", xticklabels=[])
        below.set(ylabel="student")
    axes[-1].set_xlabel("hours; orange marks disagreement")
    return figure
