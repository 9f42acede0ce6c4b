"""A sequence of epochs as a PyG graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from stgraph_kd.errors import InputError
from stgraph_kd.io.positions import channel_positions, describe_montage

#: For each channel, the channels whose edges lead to it.
Neighbours = tuple[tuple[int, ...], ...]


class SleepGraph(Data):
    """One sequence. A node is one channel in one epoch, and nodes are ordered by epoch.

    Attributes:
        x: [node, ...] signals or features.
        edge_index: The candidate edges within each epoch, self-edges included.
        temporal_edge_index: From each node to the same channel in the next epoch.
        epoch_index: [node] each node's epoch, counted through the batch, as the rows of `y` are.
            Pool by this.
        epoch, channel: [node] each node's place in its own sequence and montage.
        montage: [node, 8] the channel's identity, kind and electrodes.
        pos: [node, 3] its place on the head.
        present: [node] false where the channel is flat or absent.
        y: [epoch] stages, -1 where unscored.
        is_context: [epoch] true for an epoch that is there only for its neighbours' sake.
    """

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key == "epoch_index":
            return len(self.y)
        return super().__inc__(key, value, *args, **kwargs)

    @classmethod
    def from_epochs(
        cls,
        x: Tensor,
        channels: Sequence[str],
        y: Tensor | None = None,
        present: Tensor | None = None,
    ) -> SleepGraph:
        """Build the complete graph of a sequence.

        Args:
            x: [epoch, channel, ...] signals or features.
            channels: The channels' names.
            y: [epoch] stages. By default all are unscored.
            present: [epoch, channel], false where a channel is flat. By default none is.
        """
        if x.dim() < 3 or x.size(1) != len(channels):
            raise InputError(
                f"x must be [epoch, {len(channels)} channels, ...], not {list(x.shape)}."
            )
        if y is not None and y.shape != x.shape[:1]:
            raise InputError(f"y must have one stage for each of {len(x)} epochs.")
        graph = ChannelGraph(tuple(channels)).sequence_graph(len(x))
        graph.x = x.flatten(0, 1)
        if y is not None:
            graph.y = y
        if present is not None:
            graph.present = present.flatten()
        return graph


@dataclass(frozen=True)
class ChannelGraph:
    """The graph of one epoch: a montage, and which of its channels are joined."""

    channels: tuple[str, ...]
    #: None where all are joined.
    neighbours: Neighbours | None = None

    @cached_property
    def montage(self) -> Tensor:
        return torch.from_numpy(describe_montage(self.channels))

    @cached_property
    def pos(self) -> Tensor:
        return torch.from_numpy(channel_positions(self.channels))

    @cached_property
    def edge_mask(self) -> Tensor:
        """[channel, channel]: true at [i, j] for an edge from j to i."""
        size = len(self.channels)
        # Made in NumPy, it is one constant in an exported graph.
        mask = np.full((size, size), self.neighbours is None)
        for target, sources in enumerate(self.neighbours or ()):
            mask[target, list(sources)] = True
        return torch.from_numpy(mask)

    @property
    def max_neighbours(self) -> int:
        """The most edges that lead into one channel from others."""
        return int((self.edge_mask.sum(1) - self.edge_mask.diagonal().long()).max())

    def with_edges(self, edge_index: Tensor) -> ChannelGraph:
        """The same channels, joined by the edges [2, edge] of one epoch."""
        source, target = edge_index
        size = len(self.channels)
        neighbours = tuple(tuple(source[target == i].unique().tolist()) for i in range(size))
        complete = all(len(sources) == size for sources in neighbours)
        return ChannelGraph(self.channels, None if complete else neighbours)

    def sequence_graph(self, epochs: int) -> SleepGraph:
        """An unscored sequence of this graph, without its `x`."""
        size = len(self.channels)
        nodes = torch.arange(epochs * size)
        return SleepGraph(
            edge_index=repeat_edges(self.edge_mask, epochs),
            temporal_edge_index=torch.stack([nodes[:-size], nodes[size:]]),
            epoch_index=nodes // size,
            epoch=nodes // size,
            channel=nodes % size,
            montage=self.montage.repeat(epochs, 1),
            pos=self.pos.repeat(epochs, 1),
            present=torch.ones(epochs * size, dtype=torch.bool),
            y=torch.full((epochs,), -1),
            is_context=torch.zeros(epochs, dtype=torch.bool),
        )


def repeat_edges(edge_mask: Tensor, epochs: int) -> Tensor:
    """[2, edge]: one epoch's edges [channel, channel] in each of `epochs`, sorted by target."""
    target, source = edge_mask.nonzero().unbind(1)
    firsts = torch.arange(epochs, device=edge_mask.device).unsqueeze(1) * edge_mask.size(0)
    return torch.stack([(firsts + source).flatten(), (firsts + target).flatten()])
