"""The figures of what the networks learned, from `graphs.npz`."""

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
    # Two channels have one way to be joined, so their graph says nothing.
    roles = [role for role in _ROLES if role in arrays and arrays[role].shape[-1] > 2]
    if roles:
        yield _strongest(arrays, roles)
        yield _stages(arrays, roles, scorer)
        yield from _movement(arrays, roles)
    if probed := [role for role in roles if f"{role}_spoilt" in arrays]:
        yield _outvoting(arrays, probed)
    if wider := [role for role in roles if arrays[role].shape[-1] > 3]:
        yield _distance(arrays, wider)
    distances = {r: arrays[f"{r}_similarity"] for r in _ROLES if f"{r}_similarity" in arrays}
    caption = (
        f"What the temporal term compares: the distance between the features of every two epochs "
        f"of {arrays['night']}, under the stages of {scorer}. Light is similar, so light "
        "blocks are epochs that a network takes for one state. Compare the two networks' blocks."
    )
    stages = arrays["stages"][arrays["similarity_epochs"]]
    yield "similarities", caption, graphs.similarities(distances, stages)


def stage_changes(arrays: Arrays, role: str) -> Array:
    """[stage, pair]: each stage's graph minus the mean over the stages."""
    if role == "signal":
        values = by_pair(arrays["coupling"])
    else:
        values = by_pair(relative_to_uniform(_by_stage(arrays, role)))
    return values - np.ma.masked_invalid(values).mean(0).filled(np.nan)


def _by_stage(arrays: Arrays, role: str) -> Array:
    """Sums [stage, channel, channel]. Formats 1 and 2 have one night's graphs only."""
    if f"{role}_by_stage" in arrays:
        return arrays[f"{role}_by_stage"]
    return sums_by_class(arrays[role], arrays["stages"], len(STAGES))


def _source(arrays: Arrays) -> str:
    nights = int(arrays.get("pooled_nights", 1))
    return f"{nights} test nights" if nights > 1 else f"the test night {arrays['night']}"


def _edges(arrays: Arrays, role: str, values: Array, unit: str, *, is_difference: bool) -> Edges:
    channels = arrays[f"{role}_channels"].tolist()
    return Edges(channels, arrays[f"{role}_positions"], values, unit, is_difference)


def _mean_weights(arrays: Arrays, role: str) -> Array:
    return by_pair(relative_to_uniform(_by_stage(arrays, role).sum(0)))


def _strongest(arrays: Arrays, roles: list[str]) -> CaptionedFigure:
    panels = {
        role: _edges(
            arrays, role, _mean_weights(arrays, role), RELATIVE_WEIGHT_LABEL, is_difference=False
        )
        for role in roles
    }
    caption = (
        f"The mean channel graphs over {_source(arrays)}. An edge's weight is how much two "
        "channels take from each other; at 1, a channel would weigh all its neighbours alike. "
    )
    if any(len(edges.channels) > heads.MAX_CHANNELS_IN_RING for edges in panels.values()):
        caption += "A head is seen from above, nose up, with its strongest edges only. "
    if both := _on_the_students_edges(arrays, roles):
        teacher, student = both
        gap = _edges(arrays, "student", student - teacher, "difference", is_difference=True)
        r = pair_correlation(teacher, student)
        panels["student − teacher" + ("" if r is None else f" (r = {r:z.2f})")] = gap
        caption += (
            "Right: where the student weighs an edge more (red) or less (blue) than the teacher"
        )
        caption += ". " if r is None else "; r is the correlation of all their edges. "
    caption += "The weights are learned for staging, and do not measure connectivity."
    return "heads", caption, heads.side_by_side(panels)


def _on_the_students_edges(arrays: Arrays, roles: list[str]) -> tuple[Array, Array] | None:
    """Both networks' weights [pair], among the edges that both have."""
    if len(roles) < len(_ROLES):
        return None
    wide, narrow = (arrays[f"{role}_channels"].tolist() for role in _ROLES)
    if not set(narrow) <= set(wide):
        return None
    shared = [wide.index(name) for name in narrow]
    teacher = _by_stage(arrays, "teacher").sum(0)[np.ix_(shared, shared)]
    student = _by_stage(arrays, "student").sum(0)
    both = (teacher > 0) & (student > 0)
    return by_pair(relative_to_uniform(teacher * both)), by_pair(
        relative_to_uniform(student * both)
    )


def _stages(arrays: Arrays, roles: list[str], scorer: str) -> CaptionedFigure:
    rows = {
        role: _edges(arrays, role, stage_changes(arrays, role), "weight − mean", is_difference=True)
        for role in roles
    }
    caption = (
        f"How the graph of each stage, as {scorer} gives it, differs from the mean of the stages "
        f"over {_source(arrays)}. Red edges weigh more in that stage and blue ones less. Only the "
        "largest changes are drawn, and each row has its own scale. Channels lie as in the figure "
        "of the mean graphs."
    )
    if "coupling" in arrays:
        measured = stage_changes(arrays, "signal")
        owner = str(arrays["coupling_of"])
        rows["signal"] = _edges(arrays, owner, measured, "r − mean", is_difference=True)
        caption += (
            " The last row is measured, and not learned: the correlation between two channels' log "
            "powers over the two-second frames of an epoch."
        )
        if (r := pair_correlation(measured, rows[owner].values)) is not None:
            caption += f" The {owner}'s changes follow it with r = {r:z.2f}."
    return "stages", caption, heads.by_stage(rows, STAGES)


def _movement(arrays: Arrays, roles: list[str]) -> Iterator[CaptionedFigure]:
    histories = {}
    for role in roles:
        history = arrays.get(f"{role}_history")
        if history is None or history.shape[-1] <= 2:
            continue
        names = arrays[f"{role}_channels"].tolist()
        # A mixed run may have been validated on another montage than is shown.
        names = (
            names if len(names) == history.shape[-1] else [f"{n}" for n in range(history.shape[-1])]
        )
        passes = arrays.get(f"{role}_history_passes", arrays.get("history_passes"))
        histories[role] = names, passes, by_pair(relative_to_uniform(history))
    if histories:
        caption = (
            "Each line is one edge of the mean graph during training, on a validation night. Those "
            "that moved most are named. Lines that stay at 1 mean that no graph was learned."
        )
        yield "movement", caption, graphs.weights_by_pass(histories)


def _outvoting(arrays: Arrays, roles: list[str]) -> CaptionedFigure:
    caption = (
        f"Whom the graph trusts. We added made-up faults to one channel of {arrays['night']}. The "
        "lines show the weight that the other channels give it. Where a line falls to zero, that "
        "channel is outvoted and has no part in the stage."
    )
    networks = {r: (str(arrays[f"{r}_spoilt_channel"]), arrays[f"{r}_spoilt"]) for r in roles}
    return "outvoting", caption, graphs.weight_during_artefact(networks)


def _distance(arrays: Arrays, roles: list[str]) -> CaptionedFigure:
    caption = (
        "Each point is one edge of the mean graph. A falling cloud means that near channels take "
        "most from each other, and a rising one that the network contrasts distant ones."
    )
    networks = {r: (by_pair(arrays[f"{r}_distances"]), _mean_weights(arrays, r)) for r in roles}
    return "distance", caption, graphs.weight_against_distance(networks)
