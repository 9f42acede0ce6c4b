"""Draws channel graphs as lines between electrodes on a head."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from stgraph_kd.drawing import FAINT, PAGE_WIDTH, panels, styled
from stgraph_kd.metrics.scores import Array

#: Up to this many channels are drawn in a ring with a number on each edge, since on a head they
#: might lie on one line.
MAX_CHANNELS_IN_RING = 4
_MAX_LABELS = 12
_MAX_EDGES = 48
# The colour scale spans at least this, so that negligible values stay pale.
_MIN_COLOUR_RANGE = 0.1
_WEIGHT_COLOURS = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64)))
_DIFFERENCE_COLOURS = colormaps["RdBu_r"]
_LABEL_BACKGROUND = {"color": "white", "alpha": 0.9, "pad": 0.6, "linewidth": 0}


class Edges(NamedTuple):
    """A value for each pair of channels, with what is needed to draw it."""

    channels: Sequence[str]
    #: The electrode positions [channel, 3].
    positions: Array
    #: [pair] or [stage, pair], as from `by_pair`. NaN where there is no edge, or no such epoch.
    values: Array
    #: What the values are, for the colour bar.
    unit: str
    is_difference: bool = False


def _edges_to_show(channels: int) -> int:
    """Return how many edges to draw: all in a ring, and about one for each channel on a head."""
    if channels <= MAX_CHANNELS_IN_RING:
        return channels * (channels - 1) // 2
    return min(channels, _MAX_EDGES)


@styled
def side_by_side(graphs: Mapping[str, Edges]) -> Figure:
    """Draw graphs in a row. All but the differences share one colour scale."""
    figure, axes = panels(len(graphs), (PAGE_WIDTH / 3, 3.3))
    weight_graphs = [edges for edges in graphs.values() if not edges.is_difference]
    for axis, (title, edges) in zip(axes, graphs.items(), strict=True):
        scale = _colour_scale(edges) if edges.is_difference else _colour_scale(*weight_graphs)
        label_size = 6.5 if len(edges.channels) <= _MAX_LABELS else 5
        lines = _draw_graph(axis, edges, edges.values, scale, label_size)
        axis.set_title(title)
        bar = figure.colorbar(lines, location="bottom", shrink=0.8, pad=0.02, label=edges.unit)
        bar.set_ticks(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return figure


@styled
def by_stage(rows: Mapping[str, Edges], stages: Sequence[str]) -> Figure:
    """Draw a row of graphs for each entry, with a column for each stage."""
    figure, axes = panels(len(rows) * len(stages), (PAGE_WIDTH / len(stages), 1.6), len(stages))
    for row, (title, edges) in zip(axes.reshape(len(rows), -1), rows.items(), strict=True):
        scale = _colour_scale(edges)
        for axis, stage, values in zip(row, stages, edges.values, strict=True):
            is_named = axis is row[0] and len(edges.channels) <= _MAX_LABELS
            lines = _draw_graph(axis, edges, values, scale, label_size=5 if is_named else None)
            axis.set_title(f"{title}, {stage}")
        bar = figure.colorbar(lines, ax=list(row), shrink=0.85, pad=0.01, label=edges.unit)
        bar.set_ticks(MaxNLocator(4, symmetric=True))
    return figure


def _colour_scale(*graphs: Edges) -> Normalize:
    """Return one colour scale for the graphs, centred on zero if they are differences."""
    largest = max(
        _MIN_COLOUR_RANGE, *(float(np.nan_to_num(np.abs(graph.values)).max()) for graph in graphs)
    )
    if graphs[0].is_difference:
        return Normalize(-largest, largest)
    shows_weak_edges = any(len(graph.channels) <= MAX_CHANNELS_IN_RING for graph in graphs)
    return Normalize(0 if shows_weak_edges else 1, max(largest, 1 + _MIN_COLOUR_RANGE))


def _draw_graph(
    axis: Any, edges: Edges, values: Array, scale: Normalize, label_size: float | None
) -> LineCollection:
    """Draw the electrodes and the largest of `values` [pair] as lines, and return the lines."""
    count = len(edges.channels)
    is_ring = count <= MAX_CHANNELS_IN_RING
    places = _ring_positions(count) if is_ring else project_to_plane(edges.positions)
    by_size = np.argsort(np.nan_to_num(np.abs(values), nan=-1))
    shown = by_size[-_edges_to_show(count) :]
    shown = shown[np.isfinite(values[shown])]
    ends = np.transpose(np.triu_indices(count, 1))[shown]
    strengths = np.asarray(scale(values[shown]))
    strengths = np.abs(2 * strengths - 1) if edges.is_difference else strengths.clip(0)
    paths = _arcs(places[ends], bend=0 if is_ring else 0.5)
    lines = LineCollection(
        list(paths),
        array=values[shown],
        linewidths=0.5 + strengths * (2.5 if count <= _MAX_LABELS else 1.2),
        cmap=_DIFFERENCE_COLOURS if edges.is_difference else _WEIGHT_COLOURS,
        norm=scale,
    )
    axis.add_collection(lines)
    axis.plot(*places.T, "o", color="black", markersize=2.5 if count <= _MAX_LABELS else 1)
    if not len(shown):
        axis.text(0, 0, "no such epoch", ha="center", color=FAINT, size=6.5)

    if is_ring:
        for path, value in zip(paths, values[shown], strict=True):
            # With four channels the label is off centre, because the diagonals cross there.
            place = path[len(path) // 2 if count == 3 else len(path) // 3]
            _draw_label(axis, place, format(value, "+z.2f" if edges.is_difference else ".2f"), 6.5)
    else:
        draw_outline(axis)
    if label_size:
        offset = 0.14 if count <= _MAX_LABELS else 0.09
        for index in _channels_to_label(places, ends):
            x, y = places[index]
            direction = 1 if y >= 0 else -1
            _draw_label(
                axis, (x, y + offset * direction), _short_name(edges.channels[index]), label_size
            )
    top = max(1.2, places[:, 1].max() + 0.25)
    axis.set(xlim=(-1.35, 1.35), ylim=(min(-1.1, places[:, 1].min() - 0.25), top), aspect="equal")
    axis.set_axis_off()
    return lines


def draw_outline(axis: Any) -> None:
    """Draw a head from above, with its nose at the top."""
    axis.add_patch(Circle((0, 0), 1, fill=False, color=FAINT, linewidth=0.6))
    axis.plot([-0.1, 0, 0.1], [0.995, 1.12, 0.995], color=FAINT, linewidth=0.6)


def _channels_to_label(places: Array, edge_ends: Array) -> list[int]:
    """Return which channels to name in a plot: all, or else the ends of the strongest edges.

    `edge_ends` [edge, 2] lists the strongest edge last. Names that would overlap are left out.
    """
    if len(places) <= _MAX_LABELS:
        return list(range(len(places)))
    label_extent = np.array([0.35, 0.16])
    named: list[int] = []
    for index in edge_ends[::-1].ravel().tolist():
        if (np.abs(places[named] - places[index]) > label_extent).any(1).all():
            named.append(index)
    return named[:_MAX_LABELS]


def _short_name(channel: str) -> str:
    """Return a channel's name without a cap's prefix ("name:") or a mastoid reference."""
    return re.sub(r"^\w+:(?=.)|-M[12]$", "", channel)


def _draw_label(axis: Any, place: Any, text: str, size: float) -> None:
    axis.text(
        *place, text, ha="center", va="center", size=size, in_layout=False, bbox=_LABEL_BACKGROUND
    )


def _ring_positions(count: int) -> Array:
    """Return `count` points [count, 2] that are evenly spaced on the unit circle."""
    turn = 0.5 if count == 4 else 0.0  # Four points then form a square, and not a diamond.
    angles = np.pi / 2 + 2 * np.pi * (np.arange(count) + turn) / count
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def project_to_plane(positions: Array) -> Array:
    """Project positions [channel, 3] to [channel, 2], by the azimuthal projection of EEG maps.

    Channels whose position is unknown, and so is zero, are lined up below the head.
    """
    polar = np.arctan2(np.hypot(positions[:, 0], positions[:, 1]), positions[:, 2]) / (np.pi / 2)
    bearing = np.arctan2(positions[:, 1], positions[:, 0])
    places = 0.85 * polar[:, None] * np.stack([np.cos(bearing), np.sin(bearing)], 1)
    unknown = ~positions.any(1)
    arc = -np.pi / 2 + np.linspace(-1, 1, unknown.sum() + 2)[1:-1] * min(np.pi, unknown.sum() / 1.5)
    places[unknown] = 1.2 * np.stack([np.cos(arc), np.sin(arc)], 1)
    return places


def _arcs(ends: Array, bend: float) -> Array:
    """Join ends [edge, 2, xy] by bent lines [edge, point, xy], since straight ones may overlap."""
    start = ends[:, :1]
    chord = ends[:, 1:] - ends[:, :1]
    along = np.linspace(0, 1, 13)[:, None]
    return start + along * chord + bend * along * (1 - along) * chord[..., ::-1] * [1, -1]
