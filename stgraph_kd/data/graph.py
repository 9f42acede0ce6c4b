"""A sequence as a PyG graph, and the way from a batch of those to dense tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from stgraph_kd.data.fronts import Front, front_for
from stgraph_kd.data.sequences import Sequences
from stgraph_kd.io import Night
from stgraph_kd.io.positions import channel_positions, describe_montage


class SleepGraph(Data):
    """One sequence. A node is one channel in one epoch, and nodes are ordered by epoch.

    Attributes:
        x: [nodes, ...] signals or features.
        edge_index: The candidate edges within each epoch, self-edges included.
        temporal_edge_index: From each node to the same channel in the next epoch.
        epoch, channel: [nodes] each node's place in its own sequence and montage.
        montage: [nodes, 8] the channel's identity, kind and electrodes.
        pos: [nodes, 3] its place on the head.
        present: [nodes] false where the channel is flat.
        y: [epochs] stages, -1 where unscored.
    """

    @classmethod
    def from_epochs(
        cls,
        x: Tensor,
        channels: Sequence[str],
        y: Tensor | None = None,
        present: Tensor | None = None,
    ) -> "SleepGraph":
        """Build the complete graph of `x` [epoch, channel, ...]."""
        epochs, width = x.shape[:2]
        nodes = torch.arange(epochs * width).view(epochs, width)
        pairs = torch.broadcast_tensors(nodes.unsqueeze(1), nodes.unsqueeze(2))
        return cls(
            x=x.flatten(0, 1),
            edge_index=torch.stack(pairs).flatten(1),
            temporal_edge_index=torch.stack([nodes[:-1], nodes[1:]]).flatten(1),
            epoch=nodes.flatten() // width,
            channel=nodes.flatten() % width,
            montage=torch.from_numpy(describe_montage(channels)).repeat(epochs, 1),
            pos=torch.from_numpy(channel_positions(channels)).repeat(epochs, 1),
            present=torch.ones(epochs * width, dtype=torch.bool)
            if present is None
            else present.flatten(),
            y=torch.full((epochs,), -1) if y is None else y,
        )


def night_graphs(night: Night, length: int, front: Front | None = None) -> list[SleepGraph]:
    """Cut a night into sequences of `length` epochs; the last may be shorter.

    Nodes hold the night's signals or features, or their transform by a network's `front`.
    """
    front = front or front_for("signals" if night.sfreq else "features")
    values = torch.from_numpy(night.signals)
    parts = front(values), torch.from_numpy(night.stages), front.present(values)
    return [
        SleepGraph.from_epochs(x, night.channels, y, present)
        for x, y, present in zip(*(part.split(length) for part in parts), strict=True)
    ]


class NearestChannels(BaseTransform):
    """Keep only the edges into each node from itself and from its `k` nearest channels."""

    def __init__(self, k: int) -> None:
        self.k = k

    def forward(self, data: SleepGraph) -> SleepGraph:
        places = data.pos[data.epoch == 0]
        distances = torch.cdist(places, places, compute_mode="donot_use_mm_for_euclid_dist")
        # A radius keeps both of two channels that tie, whatever their order.
        radius = distances.topk(min(self.k + 1, len(places)), largest=False).values[:, -1:]
        source, target = data.channel[data.edge_index]
        data.edge_index = data.edge_index[:, (distances <= radius)[target, source]]
        return data


def to_dense(graphs: SleepGraph | Batch) -> Sequences:
    """Pad a batch of graphs to one length and montage. Equal graphs are only reshaped."""
    sequence = torch.zeros_like(graphs.epoch) if graphs.batch is None else graphs.batch
    place = sequence, graphs.epoch, graphs.channel
    shape = tuple(int(index.max()) + 1 for index in place)
    full = len(sequence) == shape[0] * shape[1] * shape[2]

    def dense(values: Tensor) -> Tensor:
        if full:
            return values.reshape(shape + values.shape[1:])
        return values.new_zeros(shape + values.shape[1:]).index_put(place, values)

    edge_mask = None
    if not full or graphs.num_edges != len(sequence) * shape[2]:
        source, target = graphs.edge_index
        edge_mask = graphs.present.new_zeros((*shape, shape[2]))
        edge_mask[(*(index[target] for index in place), graphs.channel[source])] = True
    unpadded = dense(torch.ones_like(graphs.present))[..., 0]
    y = graphs.y.new_full(shape[:2], -1).masked_scatter(unpadded, graphs.y)
    montage = dense(graphs.montage)[:, 0]
    return Sequences(dense(graphs.x), dense(graphs.present), montage, unpadded.sum(1), y, edge_mask)
