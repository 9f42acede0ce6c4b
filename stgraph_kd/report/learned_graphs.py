"""The report's figures of the learned channel graphs and epoch similarities, from `graphs.npz`.

A *role* is "teacher" or "student", and the keys of that file begin with it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stgraph_kd.drawing import graphs, heads
from stgraph_kd.drawing.heads import Edges
from stgraph_kd.drawing.matrices import RELATIVE_WEIGHT_LABEL, relative_to_uniform
from stgraph_kd.metrics.graphs import by_pair, pair_correlation, sums_by_class
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import STAGES

CaptionedFigure = tuple[str, str, Figure]
Arrays = Mapping[str, Any]
_ROLES = ("teacher", "student")


def graph_figures(arrays: Arrays, scorer: str) -> Iterator[CaptionedFigure]:
    """Yield each figure that the arrays of `graphs.npz` allow, with its name and caption."""
    # Two channels have only one edge, so their graph says nothing.
    roles = [role for role in _ROLES if role in arrays and arrays[role].shape[-1] > 2]
    if roles:
        yield _mean_graph_figure(arrays, roles)
        yield _stage_graph_figure(arrays, roles, scorer)
        yield from _weight_history_figure(arrays, roles)
    with_artefact_probe = [role for role in roles if f"{role}_spoilt" in arrays]
    if with_artefact_probe:
        yield _artefact_response_figure(arrays, with_artefact_probe)
    with_four_channels = [role for role in roles if arrays[role].shape[-1] > 3]
    if with_four_channels:
        yield _electrode_distance_figure(arrays, with_four_channels)
    distances = {r: arrays[f"{r}_similarity"] for r in _ROLES if f"{r}_similarity" in arrays}
    caption = (
        "The temporal term compares these distances between the features of every two epochs of "
        f"{arrays['night']}. The strip shows the stages of {scorer}. Similar epochs are light, so "
        "a light block is a stretch that the network takes for one state. Compare the two "
        "networks' blocks."
    )
    stages = arrays["stages"][arrays["similarity_epochs"]]
    yield "similarities", caption, graphs.similarities(distances, stages)


def stage_changes(arrays: Arrays, role: str) -> Array:
    """Return each stage's weights [stage, pair] minus their mean. The role "signal" is measured."""
    if role == "signal":
        values = by_pair(arrays["coupling"])
    else:
        values = by_pair(relative_to_uniform(_graph_sums_by_stage(arrays, role)))
    return values - np.ma.masked_invalid(values).mean(0).filled(np.nan)


def _graph_sums_by_stage(arrays: Arrays, role: str) -> Array:
    """Return the teacher's or student's adjacency summed by stage, as [stage, channel, channel].

    `arrays` holds a run's saved graphs. Old runs saved one for each epoch, and those are summed.
    """
    if f"{role}_by_stage" in arrays:
        return arrays[f"{role}_by_stage"]
    return sums_by_class(arrays[role], arrays["stages"], len(STAGES))


def _describe_pooled_nights(arrays: Arrays) -> str:
    """Return a caption's phrase for the nights that the graphs were averaged over."""
    nights = int(arrays.get("pooled_nights", 1))
    return f"{nights} test nights" if nights > 1 else f"the test night {arrays['night']}"


def _drawable_edges(
    arrays: Arrays, role: str, values: Array, unit: str, *, is_difference: bool
) -> Edges:
    """Combine values [..., pair] with the names and positions of a network's channels."""
    channels = arrays[f"{role}_channels"].tolist()
    return Edges(channels, arrays[f"{role}_positions"], values, unit, is_difference)


def _mean_weights(arrays: Arrays, role: str) -> Array:
    """Return the teacher's or student's mean edge weight for each pair of channels, as [pair].

    A uniform graph has weights of 1. `arrays` holds the graphs that the run has saved.
    """
    return by_pair(relative_to_uniform(_graph_sums_by_stage(arrays, role).sum(0)))


def _mean_graph_figure(arrays: Arrays, roles: list[str]) -> CaptionedFigure:
    """Return the name, caption and figure of each network's mean graph, and of their difference."""
    panels = {
        role: _drawable_edges(
            arrays, role, _mean_weights(arrays, role), RELATIVE_WEIGHT_LABEL, is_difference=False
        )
        for role in roles
    }
    caption = (
        f"The mean channel graphs over {_describe_pooled_nights(arrays)}. An edge's weight is how "
        "much two channels take from each other. It is divided by an even share, so all edges are "
        "1 if each channel weighs its neighbours alike. "
    )
    if any(len(edges.channels) > heads.MAX_CHANNELS_IN_RING for edges in panels.values()):
        caption += "A head is seen from above, nose up, with its strongest edges only. "
    shared_weights = _weights_of_shared_edges(arrays, roles)
    if shared_weights:
        teacher, student = shared_weights
        gap = _drawable_edges(
            arrays, "student", student - teacher, "difference", is_difference=True
        )
        r = pair_correlation(teacher, student)
        title = "student − teacher"
        caption += (
            "The right panel shows where the student weighs an edge more (red) or less (blue) "
            "than the teacher. "
        )
        if r is not None:
            title += f" (r = {r:z.2f})"
            caption += "The correlation of all their shared edges is r. "
        panels[title] = gap
    caption += "The weights are learned for staging, and do not measure connectivity."
    return "heads", caption, heads.side_by_side(panels)


def _weights_of_shared_edges(arrays: Arrays, roles: list[str]) -> tuple[Array, Array] | None:
    """Return the teacher's and student's weights [pair] on shared edges, if they are comparable.

    A pair is two channels. Return None unless there is a teacher with all the student's channels.
    """
    if len(roles) < len(_ROLES):
        return None
    teacher_channels, student_channels = (arrays[f"{role}_channels"].tolist() for role in _ROLES)
    if not set(student_channels) <= set(teacher_channels):
        return None
    shared = [teacher_channels.index(name) for name in student_channels]
    teacher = _graph_sums_by_stage(arrays, "teacher").sum(0)[np.ix_(shared, shared)]
    student = _graph_sums_by_stage(arrays, "student").sum(0)
    both = (teacher > 0) & (student > 0)
    teacher = relative_to_uniform(np.where(both, teacher, 0))
    student = relative_to_uniform(np.where(both, student, 0))
    return by_pair(teacher), by_pair(student)


def _stage_graph_figure(arrays: Arrays, roles: list[str], scorer: str) -> CaptionedFigure:
    """Return the name, caption and figure of how each stage's graph differs from the mean."""
    rows = {
        role: _drawable_edges(
            arrays, role, stage_changes(arrays, role), "weight − mean", is_difference=True
        )
        for role in roles
    }
    caption = (
        "The difference of each stage's graph from the mean of the stages, over "
        f"{_describe_pooled_nights(arrays)}. The stages are those of {scorer}. Red edges weigh "
        "more in that stage, and blue ones less. Only the largest changes are drawn, and each row "
        "has its own scale. The channels are placed as in the figure of the mean graphs."
    )
    if "coupling" in arrays:
        measured = stage_changes(arrays, "signal")
        owner = str(arrays["coupling_of"])
        rows["signal"] = _drawable_edges(arrays, owner, measured, "r − mean", is_difference=True)
        caption += (
            " The last row is measured, and not learned. It is the correlation between two "
            "channels' log powers over the two-second frames of an epoch."
        )
        r = pair_correlation(measured, rows[owner].values)
        if r is not None:
            caption += f" The {owner}'s changes correlate with that row at r = {r:z.2f}."
    return "stages", caption, heads.by_stage(rows, STAGES)


def _weight_history_figure(arrays: Arrays, roles: list[str]) -> Iterator[CaptionedFigure]:
    """Yield the name, caption and figure of edge weights by training pass, if any were recorded."""
    histories = {}
    for role in roles:
        history = arrays.get(f"{role}_history")
        if history is None or history.shape[-1] <= 2:
            continue
        names = arrays[f"{role}_channels"].tolist()
        # A run on mixed montages may have been validated on other channels than are shown.
        if len(names) != history.shape[-1]:
            names = [str(index) for index in range(history.shape[-1])]
        passes = arrays.get(f"{role}_history_passes", arrays.get("history_passes"))
        histories[role] = names, passes, by_pair(relative_to_uniform(history))
    if histories:
        caption = (
            "Each line is one edge of the mean graph during training, on a validation night. The "
            "edges that changed most are named. If all lines stay at 1, no graph was learned."
        )
        yield "movement", caption, graphs.weights_by_pass(histories)


def _artefact_response_figure(arrays: Arrays, roles: list[str]) -> CaptionedFigure:
    """Return the name, caption and figure of a channel's edge weight under simulated artefacts."""
    caption = (
        f"Simulated artefacts were added to one channel of {arrays['night']}. The lines show the "
        "weight that the other channels give that channel. Where a line falls to zero, the channel "
        "is ignored and has no effect on the stage."
    )
    networks = {r: (str(arrays[f"{r}_spoilt_channel"]), arrays[f"{r}_spoilt"]) for r in roles}
    return "outvoting", caption, graphs.weight_during_artefact(networks)


def _electrode_distance_figure(arrays: Arrays, roles: list[str]) -> CaptionedFigure:
    """Return the name, caption and figure of edge weight against electrode distance."""
    caption = (
        "Each point is one edge of the mean graph. A falling trend means that nearby channels take "
        "most from each other. A rising trend means that the network contrasts distant channels."
    )
    networks = {r: (by_pair(arrays[f"{r}_distances"]), _mean_weights(arrays, r)) for r in roles}
    return "distance", caption, graphs.weight_against_distance(networks)
