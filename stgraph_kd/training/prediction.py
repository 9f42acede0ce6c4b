"""Run a trained network on whole nights, to predict, validate and calibrate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from stgraph_kd.data import Sequences, to_dense
from stgraph_kd.data.builder import shared_columns
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import Output, channel_graphs
from stgraph_kd.losses import relative_distances
from stgraph_kd.metrics import confusion_matrix
from stgraph_kd.metrics.calibration import fit_temperature, log_losses
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network
from stgraph_kd.sleep import STAGES, most_likely
from stgraph_kd.training.task import Validation

#: The class weights of the loss. Macro-F1 counts the rare stages as much as the common ones.
STAGE_WEIGHTS = (1.0, 1.6, 1.0, 1.5, 1.1)
_PICTURED_EPOCHS = 160


class NightOutputs(NamedTuple):
    """A network's probabilities, channel graphs and distances between epochs, for one night."""

    probabilities: Array
    channels: tuple[str, ...]
    #: [epoch, channel, channel], without self-edges. None if the network has no channel graph.
    adjacency: Array | None
    #: Relative distances between `epochs`, which are spread evenly over the night.
    distances: Array
    epochs: Array


def predict(network: Network, night: PreparedNight) -> Array:
    """Return probabilities [epoch, stage], all zero where the network has no usable channel."""
    return _run_night(network, night)[0]


def predict_together(networks: Sequence[Network], night: PreparedNight) -> Array:
    """Return the ensemble's mean probabilities [epoch, stage]."""
    return np.mean([predict(network, night) for network in networks], 0)


def night_outputs(network: Network, night: PreparedNight) -> NightOutputs:
    probabilities, output, batch = _run_night(network, night)
    epochs = np.unique(np.linspace(0, len(night) - 1, _PICTURED_EPOCHS).astype(int))
    features = output.logits if output.epochs is None else output.epochs
    # Of several cohorts' channels, only this night's are shown.
    shown = [i for i, name in enumerate(network.spec.channels) if name in night.channels]
    adjacency = None
    if output.scores is not None or output.nodes is not None:
        graphs = channel_graphs(output, edge_index=batch.edge_index, node_mask=batch.mask)
        if len(shown) < len(network.spec.channels):
            graphs = graphs[:, shown][:, :, shown]
        adjacency = graphs.cpu().numpy()
    return NightOutputs(
        probabilities=probabilities,
        channels=tuple(network.spec.channels[index] for index in shown),
        adjacency=adjacency,
        distances=relative_distances(features[0, epochs]).cpu().numpy(),
        epochs=epochs,
    )


def calibrate(network: Network, nights: Sequence[PreparedNight]) -> None:
    """Fit the network's softmax temperature to these held-out nights.

    Nothing changes unless a scorer has scored every night, since pseudo-labels cannot show how
    often the network is right.
    """
    if not all(night.is_scored for night in nights):
        return
    network.spec = replace(network.spec, temperature=1.0)
    probabilities = np.concatenate([predict(network, night) for night in nights])
    stages = np.concatenate([night.stages for night in nights])
    temperature = fit_temperature(probabilities, stages, len({night.subject for night in nights}))
    network.spec = replace(network.spec, temperature=temperature)


def sum_confusions(network: Network, nights: Sequence[PreparedNight]) -> Array:
    total = np.zeros((len(STAGES), len(STAGES)), int)
    for night in nights:
        total += confusion_matrix(night.stages, most_likely(predict(network, night)))
    return total


def validate(network: Network, nights: Sequence[PreparedNight]) -> Validation:
    """Return the scores of all nights and the graphs of the first, running each night once."""
    first = night_outputs(network, nights[0])
    others = [predict(network, night) for night in nights[1:]]
    probabilities = np.concatenate([first.probabilities, *others])
    stages = np.concatenate([night.stages for night in nights])
    _, subjects = np.unique([night.subject for night in nights], return_inverse=True)
    subjects = subjects.repeat([len(night) for night in nights])
    return Validation(
        confusion=confusion_matrix(stages, most_likely(probabilities)),
        log_losses=log_losses(probabilities, stages, subjects, np.array(STAGE_WEIGHTS)),
        adjacency=first.adjacency,
    )


@torch.no_grad()
def _run_night(network: Network, night: PreparedNight) -> tuple[Array, Output, Sequences]:
    """Return a night's probabilities, the network's output and its input, without bad channels."""
    trust = network.assess_channels(night).trust
    graph = network.builder.graph(Window.whole(replace(night, present=trust.numpy() > 0)))
    batch = to_dense(graph).to(network.device)
    output = network.eval()(batch)
    columns, night_columns = shared_columns(network.spec.channels, night.channels)
    network_trust = torch.zeros(len(night), len(network.spec.channels))
    network_trust[:, columns] = trust[:, night_columns]
    return network.probabilities(output.logits[0].cpu(), network_trust).numpy(), output, batch
