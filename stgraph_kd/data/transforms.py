"""PyG transforms that choose the channels and edges of a graph."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.signal_labels import interpret_label


class NearestChannels(BaseTransform):
    """Keep only the edges into each node from itself and from its `k` nearest channels.

    Channels that tie are all kept, whatever their order. Those of unknown place, whose `pos` is
    the origin, are nearest to others like them that lie beside them in the montage.

    Args:
        k: The number of neighbours.
    """

    def __init__(self, k: int) -> None:
        if k < 0:
            raise InputError(f"k must be zero or more, not {k}.")
        self.k = k

    def forward(self, data: Data) -> Data:
        if isinstance(data, Batch):
            return Batch.from_data_list([self(graph) for graph in data.to_data_list()])
        if "epoch" in data:
            near = self.edge_mask(data.pos[data.epoch == 0])
            source, target = data.channel[data.edge_index]
        else:
            near = self.edge_mask(data.pos)
            source, target = data.edge_index
        kept = near[target, source]
        for key in edge_fields(data):
            data[key] = data[key][kept.numpy() if isinstance(data[key], np.ndarray) else kept]
        data.edge_index = data.edge_index[:, kept]
        return data

    def edge_mask(self, pos: Tensor) -> Tensor:
        """Return [channel, channel] for places [channel, 3]: true at [i, j] if j is near to i."""
        distances = torch.cdist(pos, pos, compute_mode="donot_use_mm_for_euclid_dist")
        unknown = ~pos.any(1)
        order = torch.arange(len(pos), device=pos.device)
        steps = (order.unsqueeze(1) - order).abs()
        distances = torch.where(unknown.unsqueeze(1) & unknown, 1e-4 * steps, distances)
        radius = distances.topk(min(self.k + 1, len(pos)), largest=False).values[:, -1:]
        return distances <= radius

    def __repr__(self) -> str:
        return f"NearestChannels({self.k})"


class PickChannels(BaseTransform):
    """Keep some channels of a trial's graph, and join them as `epochs_to_graphs` would join them.

    Each gets as many nearest neighbours as the nodes had before. A graph without `pos` keeps the
    edges that it had between these channels.

    Args:
        channels: Their names in any usual spelling, in the order that the nodes are to have.
    """

    def __init__(self, channels: Sequence[str]) -> None:
        self.channels = [channels] if isinstance(channels, str) else list(channels)
        keys = [_channel_key(name) for name in self.channels]
        if not keys or len(set(keys)) < len(keys):
            raise InputError(f"Name one channel or more, each once, and not {self.channels}.")

    def forward(self, data: Data) -> Data:
        if isinstance(data, Batch):
            return Batch.from_data_list([self(graph) for graph in data.to_data_list()])
        nodes = self.nodes_in(data)
        picked = copy.copy(data)
        picked.channels = [data.channels[node] for node in nodes.tolist()]
        if "num_nodes" in data:
            picked.num_nodes = len(nodes)
        if data.edge_index is not None:
            picked.edge_index = self._edges_among(data, nodes)
        copy_values(data, picked, nodes)
        return picked

    def nodes_in(self, data: Data) -> Tensor:
        """Return the index of each of these channels among the nodes of one graph."""
        if "channels" not in data:
            raise InputError("To pick channels, a graph needs their names as a list `channels`.")
        places = {_channel_key(name): node for node, name in enumerate(data.channels)}
        if missing := [name for name in self.channels if _channel_key(name) not in places]:
            raise InputError(f"A graph lacks {listing(missing)}. It has {listing(data.channels)}.")
        return torch.tensor([places[_channel_key(name)] for name in self.channels])

    def _edges_among(self, data: Data, nodes: Tensor) -> Tensor:
        source, target = data.edge_index
        joined = torch.zeros(data.num_nodes, data.num_nodes, dtype=torch.bool, device=source.device)
        joined[target, source] = True
        among = joined[nodes][:, nodes]
        if data.pos is not None:
            neighbours = int((joined.sum(1) - joined.diagonal().long()).min())
            near = NearestChannels(neighbours).edge_mask(data.pos[nodes])
            among = torch.diagonal_scatter(near, among.diagonal())
        return among.nonzero().T.flip(0)

    def __repr__(self) -> str:
        return f"PickChannels({self.channels})"


def _channel_key(name: str) -> str:
    return interpret_label(name).name.lower()


def edge_fields(data: Data) -> list[str]:
    """Name the arrays that hold a value for each edge of `edge_index`."""
    if data.edge_index is None:
        return []
    arrays = [key for key in data.edge_attrs() if isinstance(data[key], Tensor | np.ndarray)]
    return [key for key in arrays if not key.endswith("edge_index") and key != "y"]


def copy_values(whole: Data, part: Data, nodes: Tensor) -> None:
    """Give `part`, whose nodes are those of `whole` at `nodes`, their node and edge values."""
    for key in whole.node_attrs():
        is_structure = key in ("y", "batch", "ptr", "sfreq")
        if isinstance(whole[key], Tensor) and not is_structure:
            part[key] = whole[key].index_select(0, nodes)
    if not (fields := edge_fields(whole)):
        return
    # An edge is known by one number, made of its two ends.
    known, order = (whole.edge_index[0] * whole.num_nodes + whole.edge_index[1]).sort()
    source, target = nodes[part.edge_index]
    wanted = source * whole.num_nodes + target
    places = torch.searchsorted(known, wanted).clamp_max(len(known) - 1)
    if not known[places].equal(wanted):
        raise InputError(
            f"The picked channels need edges for which these graphs have no {fields[0]}. Join all "
            "channels of the graphs, by leaving out neighbours."
        )
    for key in fields:
        part[key] = torch.as_tensor(whole[key])[order[places]]
