"""What planning learns by running the networks before any training."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from stgraph_kd.data import to_dense
from stgraph_kd.data.moments import measure_moments
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import METHODS
from stgraph_kd.distill.methods import Mutual
from stgraph_kd.experiments.design import Design
from stgraph_kd.experiments.graphs import WIDEST_COMPLETE_GRAPH
from stgraph_kd.models import Network
from stgraph_kd.training.batches import channels_among
from stgraph_kd.training.prediction import predict


@torch.no_grad()
def find_usable_terms(
    teacher_design: Design, student_design: Design, night: PreparedNight, may_have_head: bool
) -> tuple[dict[str, dict[str, str]], bool]:
    """For each method the weights that cannot be used, and whether a graph head is needed.

    It is where the teacher has a graph that the student has too few channels for.
    """
    teacher = teacher_design.build().eval()
    student = student_design.build().eval()
    batch = to_dense(student.builder.graph(Window(night, 0, 1)))
    teacher_batch = to_dense(teacher.builder.graph(Window(night, 0, 1)))
    channels = channels_among(student.spec.channels, teacher.spec.channels)
    taught = teacher.teach(teacher_batch, batch, channels)
    own = student(batch)
    neighbours = student.channel_graph.most_neighbours
    unusable = {name: method.unusable(taught, own, neighbours) for name, method in METHODS.items()}

    has_graph = "beta" not in Mutual.unusable(taught, taught, teacher.channel_graph.most_neighbours)
    is_small = len(teacher.spec.channels) <= WIDEST_COMPLETE_GRAPH
    if not (may_have_head and has_graph and is_small and neighbours < 2 and own.epochs is not None):
        return unusable, False
    del unusable[Mutual.name]["beta"]
    unusable[Mutual.name]["joint"] = "the student learns a graph over channels that it lacks"
    return unusable, True


@torch.no_grad()
def epoch_width(network: Network, night: PreparedNight) -> int:
    """Of the features that a network in evaluation mode gives each epoch."""
    batch = to_dense(network.builder.graph(Window(night, 0, 1))).to(network.device)
    return network(batch).epochs.size(-1)


def staged_by(design: Design, nights: Sequence[PreparedNight]) -> list[PreparedNight]:
    """The nights, with a user's trained model as the outside stager of those that have none."""
    network = design.build()
    network.scaler.fit(network.channel_graph.montage, measure_moments(network.builder, nights))
    return [
        night if night.outside is not None else replace(night, outside=predict(network, night))
        for night in nights
    ]
