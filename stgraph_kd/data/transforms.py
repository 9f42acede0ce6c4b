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

    Channels at the same distance are all kept, so the result does not depend on their order. A
    channel whose position is unknown has the origin as its `pos`. It is nearest to the other such
    channels that lie beside it in the montage.

    Args:
        k: The number of neighbours of each channel, apart from itself.
    """

    def __init__(self, k: int) -> None:
        if k < 0:
            raise InputError(f"k must be zero or more, not {k}.")
        self.k = k

    def forward(self, data: Data) -> Data:
        """Remove the edges between distant channels, together with their attributes.

        Args:
            data: A trial's graph, a `SleepGraph` or a `Batch`, with `pos` and `edge_index`.

        Returns:
            The graph with the remaining edges. No edge is added.
        """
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
            values = data[key]
            data[key] = values[kept.numpy()] if isinstance(values, np.ndarray) else values[kept]
        data.edge_index = data.edge_index[:, kept]
        return data

    def edge_mask(self, pos: Tensor) -> Tensor:
        """Find each channel's nearest neighbours.

        Args:
            pos: The channels' positions [channel, 3].

        Returns:
            A mask [channel, channel] that is true at [i, j] if j is i or one of its neighbours.
        """
        distances = torch.cdist(pos, pos, compute_mode="donot_use_mm_for_euclid_dist")
        is_unplaced = ~pos.any(1)
        order = torch.arange(len(pos), device=pos.device)
        steps = (order.unsqueeze(1) - order).abs()
        distances = torch.where(is_unplaced.unsqueeze(1) & is_unplaced, 1e-4 * steps, distances)
        radius = distances.topk(min(self.k + 1, len(pos)), largest=False).values[:, -1:]
        return distances <= radius

    def __repr__(self) -> str:
        return f"NearestChannels({self.k})"


class PickChannels(BaseTransform):
    """Keep some channels of a trial's graph, and join them as `epochs_to_graphs` would join them.

    Each channel gets as many nearest neighbours as the nodes had before. A graph without `pos`
    keeps the edges that it had between these channels. If the graph has edge attributes, it must
    already have every edge that the picked channels need.

    Args:
        channels: The channels' names in any usual spelling, in the order of the new nodes.
    """

    def __init__(self, channels: Sequence[str]) -> None:
        self.channels = [channels] if isinstance(channels, str) else list(channels)
        keys = [_canonical_name(name) for name in self.channels]
        if not keys or len(set(keys)) < len(keys):
            raise InputError(f"Name one channel or more, each once, and not {self.channels}.")

    def forward(self, data: Data) -> Data:
        """Reduce a graph to the picked channels.

        Args:
            data: A trial's graph or a `Batch`, with the names of its nodes as `channels`.

        Returns:
            A new graph of the picked channels, with their node and edge attributes.
        """
        if isinstance(data, Batch):
            return Batch.from_data_list([self(graph) for graph in data.to_data_list()])
        nodes = self.nodes_in(data)
        picked = copy.copy(data)
        picked.channels = [data.channels[node] for node in nodes.tolist()]
        if "num_nodes" in data:
            picked.num_nodes = len(nodes)
        if data.edge_index is not None:
            picked.edge_index = self._picked_edges(data, nodes)
        copy_values(data, picked, nodes)
        return picked

    def nodes_in(self, data: Data) -> Tensor:
        """Find the picked channels among the nodes of one graph.

        Args:
            data: A graph with the names of its nodes as `channels`.

        Returns:
            The node index [picked channel] of each picked channel.
        """
        if "channels" not in data:
            raise InputError("To pick channels, a graph needs their names as a list `channels`.")
        places = {_canonical_name(name): node for node, name in enumerate(data.channels)}
        missing = [name for name in self.channels if _canonical_name(name) not in places]
        if missing:
            raise InputError(f"A graph lacks {listing(missing)}. It has {listing(data.channels)}.")
        return torch.tensor([places[_canonical_name(name)] for name in self.channels])

    def _picked_edges(self, data: Data, nodes: Tensor) -> Tensor:
        """Return the `edge_index` among `nodes`, renumbered from zero.

        If the graph has positions, the nodes are joined anew to their nearest neighbours.
        """
        source, target = data.edge_index
        joined = torch.zeros(data.num_nodes, data.num_nodes, dtype=torch.bool, device=source.device)
        joined[target, source] = True
        picked_mask = joined[nodes][:, nodes]
        if data.pos is not None:
            neighbours = int((joined.sum(1) - joined.diagonal().long()).min())
            near = NearestChannels(neighbours).edge_mask(data.pos[nodes])
            picked_mask = torch.diagonal_scatter(near, picked_mask.diagonal())
        return picked_mask.nonzero().T.flip(0)

    def __repr__(self) -> str:
        return f"PickChannels({self.channels})"


def _canonical_name(name: str) -> str:
    """Return a channel's standard name in lower case, so that its spellings compare equal."""
    return interpret_label(name).name.lower()


def edge_fields(data: Data) -> list[str]:
    """Return the names of the arrays that hold a value for each edge of `edge_index`."""
    if data.edge_index is None:
        return []
    arrays = [key for key in data.edge_attrs() if isinstance(data[key], Tensor | np.ndarray)]
    return [key for key in arrays if not key.endswith("edge_index") and key != "y"]


def copy_values(whole: Data, part: Data, nodes: Tensor) -> None:
    """Copy node and edge attributes from `whole` to `part`, whose nodes are `whole`'s `nodes`."""
    for key in whole.node_attrs():
        is_structure = key in ("y", "batch", "ptr", "sfreq")
        if isinstance(whole[key], Tensor) and not is_structure:
            part[key] = whole[key].index_select(0, nodes)
    fields = edge_fields(whole)
    if not fields:
        return
    # Each edge gets one number as its id, made of its two ends.
    sorted_ids, order = (whole.edge_index[0] * whole.num_nodes + whole.edge_index[1]).sort()
    source, target = nodes[part.edge_index]
    part_ids = source * whole.num_nodes + target
    places = torch.searchsorted(sorted_ids, part_ids).clamp_max(len(sorted_ids) - 1)
    if not sorted_ids[places].equal(part_ids):
        raise InputError(
            f"The picked channels need edges for which these graphs have no {fields[0]}. Join all "
            "channels of the graphs, by leaving out neighbours."
        )
    for key in fields:
        part[key] = torch.as_tensor(whole[key])[order[places]]
