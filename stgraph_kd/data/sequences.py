"""A batch of graphs as the dense tensors that the models compute on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data


class NightContext(NamedTuple):
    """Epochs sampled from the night around each sequence, half before it and half after it."""

    #: [sequence, epoch, channel, band]: their log power.
    spectra: Tensor
    #: [sequence, epoch, channel]: how many of the night's epochs each stands for.
    weights: Tensor

    def to(self, device: torch.device) -> NightContext:
        return NightContext(self.spectra.to(device), self.weights.to(device))


class Sequences(NamedTuple):
    """A batch of sleep graphs as dense, padded tensors, which `to_dense` makes."""

    #: The signals or features [sequence, epoch, channel, ...].
    x: Tensor
    #: A mask [sequence, epoch, channel] that is false for padding and absent or flat channels.
    mask: Tensor
    #: Each channel's identity, kind and electrode positions [sequence, channel, 8]. The first size
    #: is 1 if all sequences have the same montage.
    montage: Tensor
    #: The number of epochs [sequence] before the padding.
    lengths: Tensor
    #: The stages [sequence, epoch], with -1 for unscored epochs and padding.
    y: Tensor
    #: The edges [2, edge] between the nodes of `x.flatten(0, 2)`, or None for complete graphs.
    edge_index: Tensor | None = None
    #: A mask [sequence, epoch] of the epochs that no loss should count, or None if there are none.
    is_context: Tensor | None = None
    #: Spectra from the rest of each night, from which a network estimates the background in
    #: training. If this is None, each sequence counts as a whole night.
    night_context: NightContext | None = None

    @property
    def unpadded(self) -> Tensor:
        """A mask [sequence, epoch] that is false for padding."""
        return torch.arange(self.x.size(1), device=self.x.device) < self.lengths.unsqueeze(1)

    @property
    def edge_mask(self) -> Tensor | None:
        """The candidate edges [sequence, epoch, channel, channel], or None for complete graphs.

        The entry [..., i, j] is true for an edge from channel j to channel i.
        """
        if self.edge_index is None:
            return None
        source, target = self.edge_index
        channels = self.mask.size(-1)
        rows = self.mask.new_zeros(self.mask.numel(), channels)
        rows[target, source % channels] = True
        return rows.view(*self.mask.shape, channels)

    @property
    def epoch_index(self) -> Tensor:
        """The epoch [node] of each node of `x.flatten(0, 2)`, counted through the batch."""
        epochs = torch.arange(self.mask.size(0) * self.mask.size(1), device=self.mask.device)
        return epochs.unsqueeze(1).expand(-1, self.mask.size(2)).flatten()

    def to(self, device: torch.device) -> Sequences:
        """Move all tensors to a device.

        Args:
            device: The device to move them to.

        Returns:
            The same batch on that device.
        """
        return Sequences._make(None if part is None else part.to(device) for part in self)


def to_dense(graphs: Data) -> Sequences:
    """Convert sleep graphs to dense tensors, padded to the most epochs and channels among them.

    Graphs that all have the same size are only reshaped, so the result may share their memory.

    Args:
        graphs: A `SleepGraph`, or a `Batch` of them.

    Returns:
        The `Sequences`, with `x` [sequence, epoch, channel, ...] and a `mask` for the padding.
    """
    sequence = torch.zeros_like(graphs.epoch) if graphs.batch is None else graphs.batch
    place = sequence, graphs.epoch, graphs.channel
    shape = tuple(int(index.max()) + 1 for index in place)
    sequences, epochs, channels = shape
    is_full = len(sequence) == sequences * epochs * channels

    def pad_nodes(values: Tensor) -> Tensor:
        if is_full:
            return values.reshape(shape + values.shape[1:])
        return values.new_zeros(shape + values.shape[1:]).index_put(place, values)

    exists = pad_nodes(torch.ones_like(graphs.present))
    unpadded = exists[..., 0]

    def pad_epochs(values: Tensor, padding: int) -> Tensor:
        if is_full:
            return values.view(sequences, epochs)
        return values.new_full((sequences, epochs), padding).masked_scatter(unpadded, values)

    lengths = unpadded.sum(1)
    edge_index = graphs.edge_index
    edges_if_complete = (lengths * exists[:, 0].sum(1).square()).sum()
    if graphs.num_edges == edges_if_complete:
        edge_index = None
    elif not is_full:
        padded_node = (sequence * epochs + graphs.epoch) * channels + graphs.channel
        edge_index = padded_node[edge_index]
    montage = pad_nodes(graphs.montage)[:, 0]
    return Sequences(
        x=pad_nodes(graphs.x),
        mask=pad_nodes(graphs.present),
        montage=montage[:1] if (montage == montage[:1]).all() else montage,
        lengths=lengths,
        y=pad_epochs(graphs.y, -1),
        edge_index=edge_index,
        is_context=pad_epochs(graphs.is_context, False) if graphs.is_context.any() else None,
    )
