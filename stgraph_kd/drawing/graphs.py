"""Channel graphs and epoch similarities."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch

from stgraph_kd.drawing import FAINT, INK, STAGE_COLOURS, panels, styled
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import STAGES

_MOST_LABELS = 22
_MOST_EDGES = 60


class Graphs(NamedTuple):
    channels: Sequence[str]
    #: [epoch, channel, channel]
    adjacency: Array
    positions: Array
    distances: Array


def _pairs(matrix: Array) -> Array:
    """[..., pair]: the mean of both directions, without self-edges."""
    rows, columns = np.triu_indices(matrix.shape[-1], 1)
    return (matrix[..., rows, columns] + matrix[..., columns, rows]) / 2


def _from_above(positions: Array) -> Array:
    """The azimuthal projection of EEG maps. Channels of unknown place line up below the head."""
    polar = np.arctan2(np.hypot(positions[:, 0], positions[:, 1]), positions[:, 2]) / (np.pi / 2)
    bearing = np.arctan2(positions[:, 1], positions[:, 0])
    places = 0.85 * polar[:, None] * np.stack([np.cos(bearing), np.sin(bearing)], 1)
    unknown = ~positions.any(1)
    arc = -np.pi / 2 + np.linspace(-1, 1, unknown.sum() + 2)[1:-1] * min(np.pi, unknown.sum() / 1.5)
    places[unknown] = 1.25 * np.stack([np.cos(arc), np.sin(arc)], 1)
    return places


def _arcs(ends: Array) -> Array:
    """[edge, 2, xy] to [edge, point, xy]. Straight edges between midline channels would overlap."""
    start = ends[:, :1]
    chord = ends[:, 1:] - ends[:, :1]
    along = np.linspace(0, 1, 12)[:, None]
    return start + along * chord + 0.6 * along * (1 - along) * chord[..., ::-1] * [1, -1]


def _head(axis: Any, graphs: Graphs, weights: Array | None, strongest: float) -> None:
    axis.add_patch(Circle((0, 0), 1, fill=False, color=FAINT))
    axis.plot([-0.1, 0, 0.1], [0.995, 1.12, 0.995], color=FAINT, linewidth=1)
    places = _from_above(graphs.positions)
    if weights is None:
        axis.text(0, 0, "not in this night", ha="center", color=FAINT)
    else:
        shown = np.argsort(weights)[-_MOST_EDGES:]
        ends = np.transpose(np.triu_indices(len(places), 1))[shown]
        shares = weights[shown] / strongest
        colours = [(INK, float(0.1 + 0.9 * share)) for share in shares.clip(0, 1)]
        axis.add_collection(
            LineCollection(list(_arcs(places[ends])), linewidths=4 * shares, colors=colours)
        )
        axis.plot(*places.T, "o", color="black", markersize=3)
        if len(places) <= _MOST_LABELS:
            backing = {"color": "white", "alpha": 0.7, "pad": 0.4}
            for name, (x, y) in zip(graphs.channels, places, strict=True):
                axis.text(
                    x, y + 0.08, name, ha="center", fontsize=6.5, in_layout=False, bbox=backing
                )
    axis.set(xlim=(-1.45, 1.45), ylim=(-1.35, 1.55), aspect="equal")
    axis.set_axis_off()


@styled
def heads(networks: Mapping[str, Graphs], stages: Array) -> Figure:
    figure, axes = panels(len(networks) * len(STAGES), (2.3, 2.5), columns=len(STAGES))
    for row, (role, graphs) in zip(axes.reshape(len(networks), -1), networks.items(), strict=True):
        means = [
            _pairs(graphs.adjacency[stages == s].mean(0)) if s in stages else None
            for s in range(len(STAGES))
        ]
        strongest = max((each.max() for each in means if each is not None), default=1) or 1
        for axis, name, weights in zip(row, STAGES, means, strict=True):
            _head(axis, graphs, weights, strongest)
            axis.set_title(f"{role}, {name}")
    return figure


@styled
def movement(histories: Mapping[str, tuple[Sequence[str], Array]], passes: Array) -> Figure:
    figure, axes = panels(len(histories), (5.2, 2.9))
    for axis, (role, (channels, history)) in zip(axes, histories.items(), strict=True):
        weights = _pairs(history)
        named = np.sort(np.argsort(-np.ptp(weights, axis=0))[:5])
        axis.plot(passes, np.delete(weights, named, 1)[:, :_MOST_EDGES], color=FAINT, linewidth=0.5)
        for pair, (a, b) in zip(
            named, np.transpose(np.triu_indices(history.shape[-1], 1))[named], strict=True
        ):
            # A mixed run may have been validated on another montage than is shown.
            names = channels if len(channels) == history.shape[-1] else range(history.shape[-1])
            axis.plot(passes, weights[:, pair], marker=".", label=f" {names[a]} · {names[b]}")
        axis.set(title=role, xlabel="pass", ylabel="mean edge weight")
        axis.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


@styled
def against_distance(networks: Mapping[str, Graphs]) -> Figure:
    figure, axes = panels(len(networks), (4.4, 2.8))
    for axis, (role, graphs) in zip(axes, networks.items(), strict=True):
        distances = _pairs(graphs.distances)
        weights = _pairs(graphs.adjacency.mean(0))
        axis.plot(distances, weights, "o", color=INK, markersize=4, alpha=0.8)
        if len(weights) > 3 and distances.std() > 0 and weights.std() > 0:
            role = f"{role}: r = {np.corrcoef(distances, weights)[0, 1]:.2f}"
        axis.set(
            title=role, xlabel="distance between channels, in head radii", ylabel="mean edge weight"
        )
    return figure


@styled
def similarities(distances: Mapping[str, Array], stages: Array) -> Figure:
    figure, axes = panels(len(distances), (4.2, 4))
    for axis, (role, matrix) in zip(axes, distances.items(), strict=True):
        size = len(matrix)
        image = axis.imshow(matrix, cmap="magma_r", vmin=0, vmax=2, extent=(0, size, size, 0))
        strip = np.ma.masked_less(stages[None], 0)
        axis.imshow(
            strip,
            cmap=ListedColormap(STAGE_COLOURS),
            vmin=-0.5,
            vmax=4.5,
            extent=(0, size, -size / 60, -size / 14),
            interpolation="nearest",
        )
        axis.set(
            title=role,
            xlim=(0, size),
            ylim=(size, -size / 14),
            xticks=[],
            yticks=[],
            xlabel="epochs, from evening to morning",
        )
    figure.colorbar(image, ax=list(axes), shrink=0.7, label="distance ÷ mean distance")
    keys = [
        Patch(color=colour, label=name) for name, colour in zip(STAGES, STAGE_COLOURS, strict=True)
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(STAGES), columnspacing=1)
    return figure
