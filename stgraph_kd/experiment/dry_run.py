"""Running the networks before any training, to find their loss terms or to get pseudo-labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from stgraph_kd.data import to_dense
from stgraph_kd.data.moments import measure_moments
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import Method, Output
from stgraph_kd.distill.methods import Mutual
from stgraph_kd.experiment.channel_graphs import MAX_COMPLETE_GRAPH_CHANNELS
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.models import Network
from stgraph_kd.training.batches import channels_among
from stgraph_kd.training.prediction import predict


@dataclass(frozen=True)
class DryRun:
    """Both networks' outputs for one epoch, which show the loss terms that they can have."""

    teacher: Output
    student: Output
    #: The largest number of neighbours of a channel in the student's graph.
    neighbours: int
    #: Whether the student has too few channels for a graph, and can predict the teacher's graph
    #: through a `GraphHead` instead.
    has_graph_head: bool

    @classmethod
    @torch.no_grad()
    def from_plans(
        cls,
        teacher_plan: NetworkPlan,
        student_plan: NetworkPlan,
        night: PreparedNight,
        allows_head: bool,
    ) -> DryRun:
        teacher = teacher_plan.build().eval()
        student = student_plan.build().eval()
        batch = to_dense(student.builder.graph(Window(night, 0, 1)))
        teacher_batch = to_dense(teacher.builder.graph(Window(night, 0, 1)))
        channels = channels_among(student.spec.channels, teacher.spec.channels)
        teacher_output = teacher.forward_as_teacher(teacher_batch, batch, channels)
        student_output = student(batch)
        neighbours = student.channel_graph.max_neighbours

        teacher_neighbours = teacher.channel_graph.max_neighbours
        unusable = Mutual.unusable_weights(teacher_output, teacher_output, teacher_neighbours)
        teacher_has_graph = "beta" not in unusable
        is_small = len(teacher.spec.channels) <= MAX_COMPLETE_GRAPH_CHANNELS
        can_predict_it = neighbours < 2 and student_output.epochs is not None
        has_graph_head = allows_head and teacher_has_graph and is_small and can_predict_it
        return cls(teacher_output, student_output, neighbours, has_graph_head)

    def needs_graph_head(self, method: Method) -> bool:
        return self.has_graph_head and isinstance(method, Mutual)

    def unusable_weights(self, method: Method) -> dict[str, str]:
        """Return the weights whose terms these networks cannot have, each with the reason."""
        reasons = method.unusable_weights(self.teacher, self.student, self.neighbours)
        if self.needs_graph_head(method):
            del reasons["beta"]
            reasons["joint"] = "the student learns a graph over channels that it lacks"
        return reasons


@torch.no_grad()
def epoch_width(network: Network, night: PreparedNight) -> int:
    """Return the number of features that a network in evaluation mode gives each epoch."""
    batch = to_dense(network.builder.graph(Window(night, 0, 1))).to(network.device)
    return network(batch).epochs.size(-1)


def with_pseudo_labels_from(
    plan: NetworkPlan, nights: Sequence[PreparedNight]
) -> list[PreparedNight]:
    """Return the nights, with pseudo-labels from a user's trained model where they have none."""
    network = plan.build()
    network.scaler.fit(network.channel_graph.montage, measure_moments(network.builder, nights))
    return [
        night
        if night.pseudo_labels is not None
        else replace(night, pseudo_labels=predict(network, night))
        for night in nights
    ]
