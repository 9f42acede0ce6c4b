"""Channel graphs as lines between electrodes."""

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

#: So few channels may be in line on a head. They lie in a ring, with a number on each edge.
MAX_CHANNELS_IN_RING = 4
_MOST_LABELS = 12
_MOST_EDGES = 48
# So that what is all but nothing stays pale.
_LEAST_SCALE = 0.1
_STRENGTH = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64)))
_CHANGE = colormaps["RdBu_r"]
_BACKING = {"color": "white", "alpha": 0.9, "pad": 0.6, "linewidth": 0}


class Edges(NamedTuple):
    channels: Sequence[str]
    #: [channel, 3]
    positions: Array
    #: [pair] or [stage, pair], as from `by_pair`. NaN where there is no edge, or no such epoch.
    values: Array
    #: What the values are, for the colour bar.
    unit: str
    is_difference: bool = False


def edges_shown(channels: int) -> int:
    return (
        channels * (channels - 1) // 2
        if channels <= MAX_CHANNELS_IN_RING
        else min(channels, _MOST_EDGES)
    )


@styled
def side_by_side(graphs: Mapping[str, Edges]) -> Figure:
    """Those that are no differences share their scale."""
    figure, axes = panels(len(graphs), (PAGE_WIDTH / 3, 3.3))
    strengths = [edges for edges in graphs.values() if not edges.is_difference]
    for axis, (title, edges) in zip(axes, graphs.items(), strict=True):
        scale = _scale(edges) if edges.is_difference else _scale(*strengths)
        size = 6.5 if len(edges.channels) <= _MOST_LABELS else 5
        lines = _graph(axis, edges, edges.values, scale, size)
        axis.set_title(title)
        bar = figure.colorbar(lines, location="bottom", shrink=0.8, pad=0.02, label=edges.unit)
        bar.set_ticks(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return figure


@styled
def by_stage(rows: Mapping[str, Edges], stages: Sequence[str]) -> Figure:
    figure, axes = panels(len(rows) * len(stages), (PAGE_WIDTH / len(stages), 1.6), len(stages))
    for row, (title, edges) in zip(axes.reshape(len(rows), -1), rows.items(), strict=True):
        scale = _scale(edges)
        for axis, stage, values in zip(row, stages, edges.values, strict=True):
            is_named = axis is row[0] and len(edges.channels) <= _MOST_LABELS
            lines = _graph(axis, edges, values, scale, label_size=5 if is_named else None)
            axis.set_title(f"{title}, {stage}")
        bar = figure.colorbar(lines, ax=list(row), shrink=0.85, pad=0.01, label=edges.unit)
        bar.set_ticks(MaxNLocator(4, symmetric=True))
    return figure


def _scale(*graphs: Edges) -> Normalize:
    largest = max(
        _LEAST_SCALE, *(float(np.nan_to_num(np.abs(each.values)).max()) for each in graphs)
    )
    if graphs[0].is_difference:
        return Normalize(-largest, largest)
    shows_weak_edges = any(len(each.channels) <= MAX_CHANNELS_IN_RING for each in graphs)
    return Normalize(0 if shows_weak_edges else 1, max(largest, 1 + _LEAST_SCALE))


def _graph(
    axis: Any, edges: Edges, values: Array, scale: Normalize, label_size: float | None
) -> LineCollection:
    count = len(edges.channels)
    is_ring = count <= MAX_CHANNELS_IN_RING
    places = _in_a_ring(count) if is_ring else project_to_plane(edges.positions)
    by_size = np.argsort(np.nan_to_num(np.abs(values), nan=-1))
    shown = by_size[-edges_shown(count) :]
    shown = shown[np.isfinite(values[shown])]
    ends = np.transpose(np.triu_indices(count, 1))[shown]
    shares = np.asarray(scale(values[shown]))
    shares = np.abs(2 * shares - 1) if edges.is_difference else shares.clip(0)
    paths = _arcs(places[ends], bend=0 if is_ring else 0.5)
    lines = LineCollection(
        list(paths),
        array=values[shown],
        linewidths=0.5 + shares * (2.5 if count <= _MOST_LABELS else 1.2),
        cmap=_CHANGE if edges.is_difference else _STRENGTH,
        norm=scale,
    )
    axis.add_collection(lines)
    axis.plot(*places.T, "o", color="black", markersize=2.5 if count <= _MOST_LABELS else 1)
    if not len(shown):
        axis.text(0, 0, "no such epoch", ha="center", color=FAINT, size=6.5)

    if is_ring:
        for path, value in zip(paths, values[shown], strict=True):
            # Off the middle, where the diagonals of four channels cross.
            place = path[len(path) // 2 if count == 3 else len(path) // 3]
            _label(axis, place, format(value, "+z.2f" if edges.is_difference else ".2f"), 6.5)
    else:
        draw_outline(axis)
    if label_size:
        offset = 0.14 if count <= _MOST_LABELS else 0.09
        for index in _named(places, ends):
            x, y = places[index]
            above = 1 if y >= 0 else -1
            _label(axis, (x, y + offset * above), _short(edges.channels[index]), label_size)
    top = max(1.2, places[:, 1].max() + 0.25)
    axis.set(xlim=(-1.35, 1.35), ylim=(min(-1.1, places[:, 1].min() - 0.25), top), aspect="equal")
    axis.set_axis_off()
    return lines


def draw_outline(axis: Any) -> None:
    """Draw a head from above, with its nose at the top."""
    axis.add_patch(Circle((0, 0), 1, fill=False, color=FAINT, linewidth=0.6))
    axis.plot([-0.1, 0, 0.1], [0.995, 1.12, 0.995], color=FAINT, linewidth=0.6)


def _named(places: Array, ends: Array) -> list[int]:
    """All of a small montage. Else the ends of the strongest edges, as far as there is room."""
    if len(places) <= _MOST_LABELS:
        return list(range(len(places)))
    room = np.array([0.35, 0.16])
    named: list[int] = []
    for index in ends[::-1].ravel().tolist():
        if (np.abs(places[named] - places[index]) > room).any(1).all():
            named.append(index)
    return named[:_MOST_LABELS]


def _short(channel: str) -> str:
    """Without its cap or its mastoid."""
    return re.sub(r"^\w+:(?=.)|-M[12]$", "", channel)


def _label(axis: Any, place: Any, text: str, size: float) -> None:
    axis.text(*place, text, ha="center", va="center", size=size, in_layout=False, bbox=_BACKING)


def _in_a_ring(count: int) -> Array:
    angles = np.pi / 2 + 2 * np.pi * (np.arange(count) + (count == 4) / 2) / count
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def project_to_plane(positions: Array) -> Array:
    """The azimuthal projection of EEG maps. Channels of unknown place line up below the head."""
    polar = np.arctan2(np.hypot(positions[:, 0], positions[:, 1]), positions[:, 2]) / (np.pi / 2)
    bearing = np.arctan2(positions[:, 1], positions[:, 0])
    places = 0.85 * polar[:, None] * np.stack([np.cos(bearing), np.sin(bearing)], 1)
    unknown = ~positions.any(1)
    arc = -np.pi / 2 + np.linspace(-1, 1, unknown.sum() + 2)[1:-1] * min(np.pi, unknown.sum() / 1.5)
    places[unknown] = 1.2 * np.stack([np.cos(arc), np.sin(arc)], 1)
    return places


def _arcs(ends: Array, bend: float) -> Array:
    """[edge, 2, xy] to [edge, point, xy]. Straight edges between channels in line would overlap."""
    start = ends[:, :1]
    chord = ends[:, 1:] - ends[:, :1]
    along = np.linspace(0, 1, 13)[:, None]
    return start + along * chord + bend * along * (1 - along) * chord[..., ::-1] * [1, -1]
