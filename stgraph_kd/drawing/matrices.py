"""Draws adjacency matrices and confusion matrices, of any channels and classes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from stgraph_kd.drawing import PAGE_WIDTH, panels, styled

RELATIVE_WEIGHT_LABEL = "weight ÷ an even share"
_MAX_LABELS = 16
_TICKS = (0.25, 0.5, 1, 2, 4)


def relative_to_uniform(adjacency: NDArray[Any]) -> NDArray[Any]:
    """Divide each edge of [..., channel, channel] by the mean weight of the edges in its row.

    So a uniform graph is all ones, however many neighbours a channel has. Self-edges and absent
    edges are NaN.
    """
    weights = adjacency * (1 - np.eye(adjacency.shape[-1]))
    edges = weights > 0
    row_mean = weights.sum(-1, keepdims=True) / edges.sum(-1, keepdims=True).clip(1)
    return np.where(edges, weights / row_mean.clip(1e-30), np.nan)


def show_adjacency(axis: Any, channels: Sequence[str], adjacency: NDArray[Any]) -> Any:
    """Draw an adjacency matrix on a fixed colour scale, and return Matplotlib's image."""
    scale = LogNorm(_TICKS[0], _TICKS[-1], clip=True)
    weights = relative_to_uniform(adjacency)
    image = axis.imshow(weights, cmap="RdBu_r", norm=scale, interpolation="nearest")
    bar = axis.figure.colorbar(image, shrink=0.8, label=f"{RELATIVE_WEIGHT_LABEL}; grey is no edge")
    bar.set_ticks(_TICKS, labels=[f"{tick:g}" for tick in _TICKS])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    ticks = range(0, len(channels), math.ceil(len(channels) / _MAX_LABELS))
    axis.set_xticks(ticks, channels[:: ticks.step], rotation=90)
    axis.set_yticks(ticks, channels[:: ticks.step])
    axis.set(xlabel="from", ylabel="to", facecolor="0.8")
    return image


@styled
def adjacencies(networks: Mapping[str, tuple[Sequence[str], NDArray[Any]]]) -> Figure:
    """Draw each network's mean adjacency matrix, from its (channels, adjacency) by role."""
    # TensorBoard shows narrow pictures.
    figure, axes = panels(len(networks), (3.3, 3), columns=1)
    figure.set_dpi(160)
    for axis, (role, (channels, adjacency)) in zip(axes, networks.items(), strict=True):
        show_adjacency(axis, channels, adjacency)
        axis.set_title(f"{role}: mean channel graph")
    return figure


@styled
def confusions(matrices: Mapping[str, NDArray[Any]], classes: Sequence[str]) -> Figure:
    """Draw each confusion matrix in percent of its rows."""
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
