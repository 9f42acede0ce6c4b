"""PyG transforms of channel graphs."""

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from stgraph_kd.errors import InputError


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
        for key in {"edge_attr", "edge_weight"} & set(data.keys()):
            data[key] = data[key][kept]
        data.edge_index = data.edge_index[:, kept]
        return data

    def edge_mask(self, pos: Tensor) -> Tensor:
        """[channel, channel] for places [channel, 3]: true at [i, j] if j is near enough to i."""
        distances = torch.cdist(pos, pos, compute_mode="donot_use_mm_for_euclid_dist")
        unknown = ~pos.any(1)
        order = torch.arange(len(pos), device=pos.device)
        steps = (order.unsqueeze(1) - order).abs()
        distances = torch.where(unknown.unsqueeze(1) & unknown, 1e-4 * steps, distances)
        radius = distances.topk(min(self.k + 1, len(pos)), largest=False).values[:, -1:]
        return distances <= radius

    def __repr__(self) -> str:
        return f"NearestChannels({self.k})"
