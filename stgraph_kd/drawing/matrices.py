"""Adjacencies and confusion matrices, of any channels and classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from stgraph_kd.drawing import panels, styled

_MOST_LABELS = 22


@styled
def adjacencies(networks: Mapping[str, tuple[Sequence[str], NDArray[Any]]]) -> Figure:
    """Each network's channels and mean adjacency. What is no edge stays grey."""
    # TensorBoard shows narrow pictures.
    figure, axes = panels(len(networks), (4, 3.4), columns=1)
    for axis, (role, (channels, adjacency)) in zip(axes, networks.items(), strict=True):
        image = axis.imshow(np.ma.masked_equal(adjacency, 0), cmap="Blues", vmin=0)
        figure.colorbar(image, ax=axis, shrink=0.8)
        ticks = range(0, len(channels), -(-len(channels) // _MOST_LABELS))
        axis.set_xticks(ticks, channels[:: ticks.step], rotation=60, ha="right")
        axis.set_yticks(ticks, channels[:: ticks.step])
        axis.set(title=f"{role}: mean adjacency", xlabel="from", ylabel="to", facecolor="0.8")
    return figure


@styled
def confusions(matrices: Mapping[str, NDArray[Any]], classes: Sequence[str]) -> Figure:
    figure, axes = panels(len(matrices), (2.9, 2.9))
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
    return figure
