"""The content of `graphs.npz`: the networks' channel graphs on test nights and during training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.experiment.jobs import Role
from stgraph_kd.io import channel_distances, channel_positions
from stgraph_kd.metrics.graphs import power_coupling, sums_by_class
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network
from stgraph_kd.sleep import STAGES
from stgraph_kd.training.artefact_probe import corrupted_channel_weight
from stgraph_kd.training.prediction import night_outputs

# This limits the epochs times channels that are pooled into each stage's mean graph. It is enough
# for a stable mean, and keeps wide montages quick.
_MOST_POOLED_NODES = 400_000


def graph_arrays(
    networks: Mapping[Role, Network],
    nights: Sequence[PreparedNight],
    graphs_by_pass: Mapping[Role, Mapping[int, Any]],
) -> dict[str, Any]:
    """Return the arrays of `graphs.npz` by name.

    Every epoch's graph is kept for the first night. The sums by stage pool up to 20 nights with
    that night's channels. `graphs_by_pass` holds each network's mean graph after each pass.
    """
    first = nights[0]
    pooled = [night for night in nights if night.channels == first.channels]
    most_nights = max(1, min(20, _MOST_POOLED_NODES // first.present.size))
    pooled = pooled[:most_nights]
    arrays: dict[str, Any] = {
        "night": first.source.name,
        "stages": first.stages,
        "pooled_nights": len(pooled),
    }
    for role, network in networks.items():
        outputs = night_outputs(network, first)
        arrays[f"{role}_similarity"] = outputs.distances
        arrays["similarity_epochs"] = outputs.epochs
        if outputs.adjacency is None:
            continue
        arrays[role] = outputs.adjacency
        arrays[f"{role}_channels"] = outputs.channels
        arrays[f"{role}_positions"] = channel_positions(outputs.channels)
        arrays[f"{role}_distances"] = channel_distances(outputs.channels)
        by_stage = sums_by_class(outputs.adjacency, first.stages, len(STAGES))
        for night in pooled[1:]:
            graphs = night_outputs(network, night).adjacency
            assert graphs is not None
            by_stage += sums_by_class(graphs, night.stages, len(STAGES))
        arrays[f"{role}_by_stage"] = by_stage
        weights = corrupted_channel_weight(network, first)
        if weights is not None:
            arrays[f"{role}_spoilt"] = weights
            arrays[f"{role}_spoilt_channel"] = network.spec.channels[0]
        by_pass = graphs_by_pass.get(role)
        if by_pass:
            arrays[f"{role}_history"] = list(by_pass.values())
            arrays[f"{role}_history_passes"] = list(by_pass)
        is_first_graph = "coupling" not in arrays and len(outputs.channels) > 2
        if is_first_graph and isinstance(network.front, Spectrogram):
            arrays["coupling"] = _mean_power_coupling(pooled, outputs.channels)
            arrays["coupling_of"] = role
    return arrays


def _mean_power_coupling(nights: Sequence[PreparedNight], channels: Sequence[str]) -> Array:
    """Return the mean `power_coupling` in each stage, as [stage, channel, channel].

    It is NaN where two channels were never usable together in a stage.
    """
    columns = [nights[0].channels.index(name) for name in channels]
    sums = np.zeros((len(STAGES), len(columns), len(columns)))
    counts = np.zeros_like(sums)
    for night in nights:
        live = night.present[:, columns]
        both = live[:, :, None] & live[:, None]
        frames = night.values(Spectrogram.name)[:, columns, 1:]
        sums += sums_by_class(power_coupling(frames) * both, night.stages, len(STAGES))
        counts += sums_by_class(both, night.stages, len(STAGES))
    return sums / np.where(counts > 0, counts, np.nan)
