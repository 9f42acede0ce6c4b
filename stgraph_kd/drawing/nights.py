"""Figures of whole nights: hypnograms, stage probabilities, signal quality and spectrograms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from stgraph_kd.drawing import ACCENT, INK, PAGE_WIDTH, STAGE_COLOURS, panels, styled
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import EPOCH_SECONDS, STAGES, stage_names

HIGHEST_HERTZ = 30
_MAX_NAMED_CHANNELS = 16
_QUALITY_COLOURS = LinearSegmentedColormap.from_list(
    "quality", [(0, ACCENT), (0.49, "#EFA871"), (0.5, "#F6E8C8"), (1, "#DDECF5")]
)
# The height of each stage code in a hypnogram of five or four stages. Clinicians draw REM between
# wake and N1. The last entry is for unscored epochs.
_STAGE_HEIGHTS = {5: np.array([4, 2, 1, 0, 3, np.nan]), 4: np.array([3, 1, 0, 2, np.nan])}
_COLOURS = {5: STAGE_COLOURS, 4: (STAGE_COLOURS[0], *STAGE_COLOURS[2:])}


def _epoch_edges_in_hours(epochs: int) -> Array:
    return np.arange(epochs + 1) * EPOCH_SECONDS / 3600


def _plot_hypnogram(axis: Any, stages: Array, colour: str, classes: int = len(STAGES)) -> None:
    hours = _epoch_edges_in_hours(len(stages))
    heights = _STAGE_HEIGHTS[classes]
    axis.plot(np.repeat(hours, 2)[1:-1], np.repeat(heights[stages], 2), color=colour, linewidth=0.7)
    axis.set_yticks(heights[:-1], stage_names(classes))
    axis.set(xlim=(0, hours[-1]), ylim=(-0.5, classes - 0.1))


def _quality_panel_height(quality: Mapping[str, Array]) -> float:
    """Return the height in inches of a panel with one strip for each channel."""
    return 0.3 + 0.14 * min(len(quality), _MAX_NAMED_CHANNELS)


def _plot_quality(axis: Any, quality: Mapping[str, Array]) -> None:
    """Draw a strip of quality for each channel, in orange where the channel is left out."""
    rows = np.array(list(quality.values()))
    extent = (0, _epoch_edges_in_hours(rows.shape[1])[-1], len(rows) - 0.5, -0.5)
    image = axis.imshow(rows, _QUALITY_COLOURS, vmin=0, vmax=1, aspect="auto", extent=extent)
    named = slice(None, None, 1 + (len(rows) - 1) // _MAX_NAMED_CHANNELS)
    axis.set_yticks(np.arange(len(rows))[named], list(quality)[named])
    axis.figure.colorbar(image, axis.inset_axes((1.01, 0, 0.012, 1)), ticks=[0, 1], label="usable")


@styled
def channel_quality(nights: Mapping[str, Mapping[str, Array]]) -> Figure:
    """Draw a panel for each night, from its channels' quality [epoch] by name."""
    height = 0.4 + max(map(_quality_panel_height, nights.values()))
    figure, axes = panels(len(nights), (PAGE_WIDTH, height), columns=1)
    for axis, (title, quality) in zip(axes, nights.items(), strict=True):
        _plot_quality(axis, quality)
        axis.set_title(title, loc="left")
    axes[-1].set_xlabel("hours")
    return figure


@styled
def staged_night(
    stages: Array,
    probabilities: Array,
    review: Sequence[tuple[int, int]] = (),
    quality: Mapping[str, Array] | None = None,
) -> Figure:
    """Draw a hypnogram with its ranked `review` stretches, the probabilities and the quality."""
    heights = [1.4, 1.4, _quality_panel_height(quality)] if quality else [1.5, 1.5]
    size = PAGE_WIDTH, np.mean(heights)
    figure, axes = panels(len(heights), size, columns=1, sharex=True, height_ratios=heights)
    above, below = axes[:2]
    if quality:
        _plot_quality(axes[2], quality)
    axes[-1].set_xlabel("hours from the start")
    classes = probabilities.shape[1]
    hours = _epoch_edges_in_hours(len(stages))
    _plot_hypnogram(above, stages, INK, classes)
    shares = np.vstack([probabilities, probabilities[-1:]]).T
    style = {"step": "post", "linewidth": 0}
    below.stackplot(hours, shares, labels=stage_names(classes), colors=_COLOURS[classes], **style)
    if (stages < 0).any():
        unscored = np.append(stages < 0, False)
        below.fill_between(hours, unscored, color="#dddddd", label="? no usable signal", **style)
    for rank, (start, stop) in enumerate(review, 1):
        label = "worth a review, by rank" if rank == 1 else None
        above.axvspan(hours[start], hours[stop], color=ACCENT, alpha=0.25, linewidth=0, label=label)
        height = classes - 0.5 + 0.35 * (rank % 2)  # Ranks alternate, so that they overlap less.
        above.text(
            (hours[start] + hours[stop]) / 2, height, rank, ha="center", size=6, color=ACCENT
        )
    below.set(ylim=(0, 1), ylabel="probability")
    figure.legend(loc="outside lower center", ncols=classes + 2)
    return figure


@styled
def labelled_night(stages: Array, image: Array, channel: str, is_spectrum: bool) -> Figure:
    """Draw a hypnogram above an image [epoch, frequency up to `HIGHEST_HERTZ`, or feature]."""
    figure, (above, below) = panels(2, (PAGE_WIDTH, 1.15), columns=1, sharex=True)
    _plot_hypnogram(above, stages, "black")
    values = image.astype(np.float32).T
    low, high = np.percentile(values, [3, 98])
    extent = (
        0,
        _epoch_edges_in_hours(len(stages))[-1],
        0,
        HIGHEST_HERTZ if is_spectrum else len(values),
    )
    below.imshow(values, origin="lower", aspect="auto", extent=extent, vmin=low, vmax=high)
    unit = "Hz" if is_spectrum else "feature"
    below.set(xlabel="hours from the first epoch", ylabel=f"{channel}, {unit}")
    return figure


@styled
def hypnograms(nights: Mapping[str, tuple[Array, Array]], classes: int, scorer: str) -> Figure:
    """Draw each night's scored stages above its predicted stages, and mark where they differ."""
    figure, axes = panels(2 * len(nights), (PAGE_WIDTH, 1.0), columns=1)
    for (title, (scored, predicted)), above, below in zip(
        nights.items(), axes[::2], axes[1::2], strict=True
    ):
        _plot_hypnogram(above, scored, "black", classes)
        _plot_hypnogram(below, predicted, INK, classes)
        wrong = _epoch_edges_in_hours(len(scored))[:-1][(scored != predicted) & (scored >= 0)]
        below.vlines(wrong, classes - 0.5, classes - 0.1, color=ACCENT, linewidth=0.5)
        above.set_title(title, loc="left")
        above.set(ylabel=scorer.removeprefix("the ")[:20], xticklabels=[])
        below.set(ylabel="student")
    axes[-1].set_xlabel("hours")
    return figure
