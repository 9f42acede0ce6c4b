"""Draws how much weight a learned graph gives to each channel."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from stgraph_kd.drawing import panels, styled
from stgraph_kd.drawing.heads import draw_outline, project_to_plane
from stgraph_kd.metrics.scores import Array

_TICKS = (0.25, 0.5, 1, 2, 4)
_MAX_LABELS = 16


@styled
def weights_on_head(
    role: str, channels: Sequence[str], positions: Array | None, weights: Array
) -> Figure:
    """Draw the weight [trial, channel] that others give a channel, as a mean and by trial."""
    figure, (head, trials) = panels(2, (3.3, 3), columns=1)
    colours = {"cmap": "RdBu_r", "norm": LogNorm(_TICKS[0], _TICKS[-1], clip=True)}
    weights = weights.clip(_TICKS[0] / 100)
    mean = weights.mean(0)
    places = project_to_plane(np.zeros((len(channels), 3)) if positions is None else positions)
    size = min(3000 / len(channels), 200)
    head.scatter(*places.T, s=size, c=mean, edgecolors="0.4", linewidths=0.4, zorder=2, **colours)
    draw_outline(head)
    by_weight = np.argsort(np.nan_to_num(mean, nan=1))
    is_crowded = len(channels) > _MAX_LABELS
    labelled = [*by_weight[:3], *by_weight[-3:]] if is_crowded else by_weight
    for index in labelled:
        offset = (0, size**0.5 / 2 + 1)
        style = {"textcoords": "offset points", "ha": "center", "size": 6.5}
        head.annotate(channels[index], places[index], offset, **style)
    head.set(xlim=(-1.35, 1.35), ylim=(-1.3, 1.3), aspect="equal")
    head.set_title(f"{role}: the weight that others give a channel")
    head.set_axis_off()

    image = trials.imshow(weights.T, aspect="auto", interpolation="nearest", **colours)
    ticks = range(0, len(channels), math.ceil(len(channels) / _MAX_LABELS))
    trials.set_yticks(ticks, channels[:: ticks.step])
    trials.set(xlabel="validation trial", facecolor="0.8")
    label = "weight ÷ an even share; blue is ignored"
    bar = figure.colorbar(image, location="bottom", label=label)
    bar.set_ticks(_TICKS, labels=[f"{tick:g}" for tick in _TICKS])
    bar.ax.xaxis.set_minor_locator(NullLocator())
    return figure
