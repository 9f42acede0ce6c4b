"""A batch of graphs as the dense tensors that the models compute on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data


class NightContext(NamedTuple):
    """Epochs of the nights around some sequences: one half from before, and one from after."""

    #: [sequence, epoch, channel, band]: their log power.
    spectra: Tensor
    #: [sequence, epoch, channel]: how many of the night's epochs each stands for.
    weights: Tensor

    def to(self, device: torch.device) -> NightContext:
        return NightContext(self.spectra.to(device), self.weights.to(device))


class Sequences(NamedTuple):
    #: [sequence, epoch, channel, ...]
    x: Tensor
    #: [sequence, epoch, channel]: false for padding and for a channel that is absent or flat.
    mask: Tensor
    #: [sequence or 1, channel, 8]: see `stgraph_kd.io.positions.describe_montage`.
    montage: Tensor
    #: [sequence]: epochs before the padding.
    lengths: Tensor
    #: [sequence, epoch]: stages, -1 where unscored.
    y: Tensor
    #: [2, edge] between the nodes of `x.flatten(0, 2)`. None where the graphs are complete.
    edge_index: Tensor | None = None
    #: [sequence, epoch]: true for epochs that no loss should count. None if there are none.
    is_context: Tensor | None = None
    #: In training, for a network that reads the night's background. Without them, each sequence
    #: counts as a whole night.
    night_context: NightContext | None = None

    @property
    def unpadded(self) -> Tensor:
        """[sequence, epoch]: false for padding."""
        return torch.arange(self.x.size(1), device=self.x.device) < self.lengths.unsqueeze(1)

    @property
    def edge_mask(self) -> Tensor | None:
        """[sequence, epoch, channel, channel]: the candidate edges. None where all are."""
        if self.edge_index is None:
            return None
        source, target = self.edge_index
        channels = self.mask.size(-1)
        rows = self.mask.new_zeros(self.mask.numel(), channels)
        rows[target, source % channels] = True
        return rows.view(*self.mask.shape, channels)

    @property
    def epoch_index(self) -> Tensor:
        """[node]: the epoch of each node of `x.flatten(0, 2)`, counted through the batch."""
        epochs = torch.arange(self.mask.size(0) * self.mask.size(1), device=self.mask.device)
        return epochs.unsqueeze(1).expand(-1, self.mask.size(2)).flatten()

    def to(self, device: torch.device) -> Sequences:
        return Sequences._make(None if part is None else part.to(device) for part in self)


def to_dense(graphs: Data) -> Sequences:
    """Pad graphs to one length and montage. Those of one size are only reshaped.

    Args:
        graphs: A `SleepGraph`, or a `Batch` of them.
    """
    sequence = torch.zeros_like(graphs.epoch) if graphs.batch is None else graphs.batch
    place = sequence, graphs.epoch, graphs.channel
    sequences, epochs, channels = shape = tuple(int(index.max()) + 1 for index in place)
    full = len(sequence) == sequences * epochs * channels

    def by_node(values: Tensor) -> Tensor:
        if full:
            return values.reshape(shape + values.shape[1:])
        return values.new_zeros(shape + values.shape[1:]).index_put(place, values)

    exists = by_node(torch.ones_like(graphs.present))
    unpadded = exists[..., 0]

    def by_epoch(values: Tensor, padding: int) -> Tensor:
        if full:
            return values.view(sequences, epochs)
        return values.new_full((sequences, epochs), padding).masked_scatter(unpadded, values)

    lengths = unpadded.sum(1)
    edge_index = graphs.edge_index
    edges_if_complete = (lengths * exists[:, 0].sum(1).square()).sum()
    if graphs.num_edges == edges_if_complete:
        edge_index = None
    elif not full:
        edge_index = ((sequence * epochs + graphs.epoch) * channels + graphs.channel)[edge_index]
    montage = by_node(graphs.montage)[:, 0]
    return Sequences(
        x=by_node(graphs.x),
        mask=by_node(graphs.present),
        montage=montage[:1] if (montage == montage[:1]).all() else montage,
        lengths=lengths,
        y=by_epoch(graphs.y, -1),
        edge_index=edge_index,
        is_context=by_epoch(graphs.is_context, False) if graphs.is_context.any() else None,
    )
