"""Plots learned edge weights against time and distance, and the distances between epochs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from stgraph_kd.drawing import ACCENT, FAINT, INK, PAGE_WIDTH, STAGE_COLOURS, panels, styled
from stgraph_kd.drawing.matrices import RELATIVE_WEIGHT_LABEL
from stgraph_kd.metrics.graphs import pair_correlation
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import STAGES

_NAMED_EDGES = 5
_MAX_EDGES = 60


@styled
def weights_by_pass(histories: Mapping[str, tuple[Sequence[str], Array, Array]]) -> Figure:
    """Plot edge weights during training, from each network's (channels, passes, [pass, pair])."""
    figure, axes = panels(len(histories), (PAGE_WIDTH / 2, 2.8))
    for axis, (role, (channels, passes, weights)) in zip(axes, histories.items(), strict=True):
        ends = np.transpose(np.triu_indices(len(channels), 1))
        edges = np.flatnonzero(np.isfinite(weights).all(0))
        edges = edges[np.argsort(-np.ptp(weights[:, edges], axis=0))]
        others = edges[_NAMED_EDGES :: 1 + len(edges) // _MAX_EDGES]
        axis.plot(passes, weights[:, others], color=FAINT, linewidth=0.4)
        for pair in np.sort(edges[:_NAMED_EDGES]):
            first, second = (channels[index] for index in ends[pair])
            axis.plot(passes, weights[:, pair], marker=".", label=f" {first} · {second}")
        axis.set(title=role, xlabel="pass", ylabel=RELATIVE_WEIGHT_LABEL)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.legend(fontsize=6.5, loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2)
    return figure


@styled
def weight_during_artefact(networks: Mapping[str, tuple[str, Array]], columns: int = 2) -> Figure:
    """Plot each network's (corrupted channel, output of `corrupted_channel_weight`)."""
    figure, axes = panels(len(networks), (PAGE_WIDTH / 2, 2.2), columns, sharey=True)
    for axis, (role, (channel, weights)) in zip(axes, networks.items(), strict=True):
        without_detector, with_detector = weights
        epochs = len(without_detector)
        axis.axvspan(epochs // 3, 2 * epochs // 3, color=ACCENT, alpha=0.15, linewidth=0)
        axis.axhline(1, color=FAINT, linewidth=0.6)
        axis.plot(without_detector, color=FAINT, label="without the artefact detector")
        axis.plot(with_detector, color=INK, label="with the artefact detector")
        axis.set(title=f"{role}: artefacts in {channel} (shaded)", xlabel="epoch")
    axes[0].set_ylabel(f"its {RELATIVE_WEIGHT_LABEL}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@styled
def weight_against_distance(networks: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Plot edge weight against electrode distance, from each network's (distances, weights)."""
    figure, axes = panels(len(networks), (PAGE_WIDTH / 2, 2.2))
    for axis, (role, (distances, weights)) in zip(axes, networks.items(), strict=True):
        axis.axhline(1, color=FAINT, linewidth=0.6)
        axis.plot(distances, weights, "o", color=INK, markersize=3, alpha=0.6, markeredgewidth=0)
        r = pair_correlation(distances, weights)
        axis.set(
            title=role if r is None else f"{role}: r = {r:z.2f}",
            xlabel="distance between channels, in head radii",
            ylabel=RELATIVE_WEIGHT_LABEL,
        )
    return figure


@styled
def similarities(distances: Mapping[str, Array], stages: Array, columns: int = 2) -> Figure:
    """Draw each network's distances [epoch, epoch] under a strip of the epochs' stages."""
    figure, axes = panels(len(distances), (3.2, 3), columns)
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
