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

    probabilities: Array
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


def _probabilities(output: Output, batch: Sequences) -> Array:
    return (output.logits.softmax(-1) * batch.mask.any(-1, keepdim=True))[0].cpu().numpy()


def predict(network: Network, night: PreparedNight) -> Array:
    """Probabilities [epoch, stage], all zero where the network has no live channel."""
    return _probabilities(*_run(network, night))


def portray(network: Network, night: PreparedNight) -> Portrait:
    output, batch = _run(network, night)
    epochs = np.unique(np.linspace(0, len(night) - 1, _PICTURED_EPOCHS).astype(int))
    distances = relative_distances(output.epochs[0, epochs]).cpu().numpy()
    probabilities = _probabilities(output, batch)
    channels = network.spec.channels
    if (adjacency := output.adjacency(batch)) is None:
        return Portrait(probabilities, channels, None, distances, epochs)
    # Of several cohorts' channels, only this night's are shown.
    own = [column for column, name in enumerate(channels) if name in night.channels]
    graphs = adjacency[0][:, own][:, :, own].cpu().numpy()
    return Portrait(probabilities, tuple(channels[c] for c in own), graphs, distances, epochs)


def examine(network: Network, nights: Sequence[PreparedNight]) -> tuple[Array, Portrait]:
    """The confusion matrix of all nights and a portrait of the first, running each night once."""
    portrait = portray(network, nights[0])
    answers = [portrait.probabilities, *(predict(network, night) for night in nights[1:])]
    matrices = [
        confusion_matrix(night.stages, most_likely(answer))
        for night, answer in zip(nights, answers, strict=True)
    ]
    return np.sum(matrices, 0), portrait
