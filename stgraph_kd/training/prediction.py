"""Whole nights through a trained network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from stgraph_kd.data import Sequences
from stgraph_kd.data.batches import Window
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.losses.relations import relative_distances
from stgraph_kd.metrics import confusion_matrix
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network, Output
from stgraph_kd.sleep import most_likely

_PICTURED_EPOCHS = 160


class Portrait(NamedTuple):
    """What a network makes of one night."""

    channels: tuple[str, ...]
    #: [epoch, channel, channel]. None for a network that mixes its channels at once.
    adjacency: Array | None
    #: Relative distances between `epochs`, which are spread evenly over the night.
    distances: Array
    epochs: Array


@torch.no_grad()
def _run(network: Network, night: PreparedNight) -> tuple[Output, Sequences]:
    batch = network.view.gather([Window(night, 0, len(night))]).to(network.scaler.mean.device)
    return network.eval()(batch), batch


def predict(network: Network, night: PreparedNight) -> Array:
    """Probabilities [epoch, stage], all zero where the network has no live channel."""
    output, batch = _run(network, night)
    return (output.logits.softmax(-1) * batch.mask.any(-1, keepdim=True))[0].cpu().numpy()


def confusion(network: Network, nights: Sequence[PreparedNight]) -> Array:
    return np.sum([confusion_matrix(n.stages, most_likely(predict(network, n))) for n in nights], 0)


def portray(network: Network, night: PreparedNight) -> Portrait:
    output, batch = _run(network, night)
    epochs = np.unique(np.linspace(0, len(night) - 1, _PICTURED_EPOCHS).astype(int))
    distances = relative_distances(output.epochs[0, epochs]).cpu().numpy()
    channels = network.spec.channels
    if (adjacency := output.adjacency(batch)) is None:
        return Portrait(channels, None, distances, epochs)
    # Of several cohorts' channels, only this night's are shown.
    own = [column for column, name in enumerate(channels) if name in night.channels]
    graphs = adjacency[0][:, own][:, :, own].cpu().numpy()
    return Portrait(tuple(channels[column] for column in own), graphs, distances, epochs)
