"""Adjacencies and confusion matrices, of any channels and classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from stgraph_kd.drawing import PAGE_WIDTH, panels, styled

_MOST_LABELS = 16


def name_channels(axis: Any, channels: Sequence[str]) -> None:
    """On the axes of an adjacency."""
    ticks = range(0, len(channels), -(-len(channels) // _MOST_LABELS))
    axis.set_xticks(ticks, channels[:: ticks.step], rotation=90)
    axis.set_yticks(ticks, channels[:: ticks.step])
    axis.set(xlabel="from", ylabel="to", facecolor="0.8")


@styled
def adjacencies(networks: Mapping[str, tuple[Sequence[str], NDArray[Any]]]) -> Figure:
    """Each network's channels and mean adjacency. What is no edge stays grey."""
    # TensorBoard shows narrow pictures.
    figure, axes = panels(len(networks), (3.3, 2.8), columns=1)
    for axis, (role, (channels, adjacency)) in zip(axes, networks.items(), strict=True):
        image = axis.imshow(np.ma.masked_equal(adjacency, 0), cmap="Blues", vmin=0)
        figure.colorbar(image, ax=axis, shrink=0.8)
        name_channels(axis, channels)
        axis.set_title(f"{role}: mean adjacency")
    return figure


@styled
def confusions(matrices: Mapping[str, NDArray[Any]], classes: Sequence[str]) -> Figure:
    figure, axes = panels(len(matrices), (PAGE_WIDTH / 4, 1.95))
    for axis, (title, counts) in zip(axes, matrices.items(), strict=True):
        shares = counts / counts.sum(1, keepdims=True).clip(1e-9)
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(shares):
            text = f"{100 * share:.0f}" if counts[row].any() else "–"
            colour = "white" if share > 0.55 else "black"
            axis.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
        axis.set_xticks(range(len(classes)), classes)
        axis.set_yticks(range(len(classes)), classes)
        axis.set(title=title, xlabel="predicted (% of row)", ylabel="scored")
        axis.tick_params(labelsize=6.5, length=2, pad=1.5)
    return figure
