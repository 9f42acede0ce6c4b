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
    """A sequence of consecutive epochs as a PyG graph, whose nodes are one channel in one epoch.

    Nodes are ordered by epoch and then by channel.

    Attributes:
        x: The signals or features [node, ...].
        edge_index: The candidate edges [2, edge] within each epoch, self-edges included.
        temporal_edge_index: The edges [2, edge] from each node to its channel in the next epoch.
        epoch_index: Each node's epoch [node], counted through the batch as the rows of `y` are.
            Pool by this index to get one row for each label.
        epoch: Each node's epoch [node] within its own sequence.
        channel: Each node's channel [node], as an index into its own montage.
        montage: The identity, kind and electrode positions [node, 8] of each node's channel.
        pos: The position [node, 3] of each node's channel on the head.
        present: A mask [node] that is false where the channel is flat or absent.
        y: The stages [epoch], from 0 to 4 for W, N1, N2, N3 and REM, and -1 where unscored.
        is_context: A mask [epoch] of the epochs that are only context, and count in no loss.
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
        """Build the graph of a sequence, with all channels of each epoch joined.

        Args:
            x: The signals or features [epoch, channel, ...].
            channels: The channels' names, from which their positions are looked up.
            y: The stages [epoch]. By default all epochs are unscored.
            present: A mask [epoch, channel] that is false where a channel is flat or absent. By
                default all channels are present.

        Returns:
            The graph, whose `x` is [epoch * channel, ...].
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
    #: None means that all channels are joined.
    neighbours: Neighbours | None = None

    @cached_property
    def montage(self) -> Tensor:
        return torch.from_numpy(describe_montage(self.channels))

    @cached_property
    def pos(self) -> Tensor:
        return torch.from_numpy(channel_positions(self.channels))

    @cached_property
    def edge_mask(self) -> Tensor:
        """A mask [channel, channel] that is true at [i, j] for an edge from j to i."""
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
        """Return a graph of the same channels, joined by the edges [2, edge] of one epoch."""
        source, target = edge_index
        size = len(self.channels)
        neighbours = tuple(tuple(source[target == i].unique().tolist()) for i in range(size))
        complete = all(len(sources) == size for sources in neighbours)
        return ChannelGraph(self.channels, None if complete else neighbours)

    def sequence_graph(self, epochs: int) -> SleepGraph:
        """Return a sequence that repeats this graph in each epoch, without `x` or stages."""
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
    """Return the `edge_index` that repeats `edge_mask` in each epoch, sorted by target."""
    target, source = edge_mask.nonzero().unbind(1)
    first_nodes = torch.arange(epochs, device=edge_mask.device).unsqueeze(1) * edge_mask.size(0)
    return torch.stack([(first_nodes + source).flatten(), (first_nodes + target).flatten()])
