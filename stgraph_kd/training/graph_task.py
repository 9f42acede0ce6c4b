"""The training task that classifies any graphs with a user's own PyG models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Batch

from stgraph_kd.distill import Distiller, Output, channel_graphs, channel_weights, run_model
from stgraph_kd.distill.method import Terms
from stgraph_kd.metrics import confusion_matrix
from stgraph_kd.metrics.calibration import log_losses
from stgraph_kd.training.graph_batches import GraphPair, GraphSet
from stgraph_kd.training.task import Validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class GraphTask:
    """A `Task` with one label for each graph."""

    student: nn.Module
    teacher: nn.Module | None
    distiller: Distiller
    training: GraphSet
    #: Collated once, since every validation of every trial reads it.
    validation: Sequence[GraphPair]
    batch_size: int
    class_names: Sequence[str]
    device: torch.device

    @property
    def steps(self) -> int:
        return self.training.steps(self.batch_size)

    def batches(self, rng: np.random.Generator) -> Iterator[GraphPair]:
        return (pair.to(self.device) for pair in self.training.batches(self.batch_size, rng))

    def terms(self, batch: GraphPair, progress: float) -> Terms:
        student = run_model(self.student, batch.student)
        teacher = None
        if self.teacher is not None:
            with_scores = bool(self.distiller.weights.get("spatial"))
            with torch.set_grad_enabled(self.distiller.trains_teacher):
                teacher = run_teacher(self.teacher, batch, with_scores=with_scores)
        return self.distiller(
            teacher,
            student,
            batch.student.y,
            edge_index=batch.student.edge_index,
            batch=batch.student.batch,
            progress=progress,
        )

    def validate(self, network: nn.Module) -> Validation:
        batches = self._validation_batches(network)
        outputs = [_predict(network, batch) for batch in batches]
        logits = torch.cat([output.logits for output in outputs]).cpu()
        labels = torch.cat([batch.y for batch in batches]).cpu()
        confusion = confusion_matrix(labels, logits.argmax(-1), logits.size(-1))
        weights = self.distiller.class_weights
        losses = log_losses(
            logits.softmax(-1).numpy(),
            labels.numpy(),
            np.zeros(len(labels)),
            None if weights is None else weights.cpu().numpy(),
        )
        first = batches[0]
        if not _has_drawable_graph(outputs[0], first):
            return Validation(confusion, losses, None)
        graphs = channel_graphs(outputs[0], edge_index=first.edge_index, batch=first.batch)
        return Validation(confusion, losses, graphs.cpu().numpy())

    def graph_channels(self, network: nn.Module) -> Sequence[str]:
        return shared_channels(self._validation_batches(network)[0]) or ()

    def pictures(self, role: str) -> dict[str, Figure]:
        from stgraph_kd.drawing.channel_weights import weights_on_head
        from stgraph_kd.drawing.matrices import confusions

        confusion = self.validate(self.student).confusion
        figures = {"confusion matrix": confusions({role: confusion}, self.class_names)}
        batch = self.validation[0].student
        output = _predict(self.student, batch)
        if _has_drawable_graph(output, batch):
            channels = self.graph_channels(self.student)
            weights = channel_weights(output, edge_index=batch.edge_index, batch=batch.batch)
            pos = None if batch.pos is None else batch.pos[: len(channels)].cpu().numpy()
            figures["channel weights"] = weights_on_head(role, channels, pos, weights.cpu().numpy())
        return figures

    def _validation_batches(self, network: nn.Module) -> list[Batch]:
        """Return the validation batches with the channels that `network` reads."""
        return [
            pair.student if network is self.student else pair.teacher for pair in self.validation
        ]


def run_teacher(teacher: nn.Module, batch: GraphPair, *, with_scores: bool) -> Output:
    """Run the teacher on all channels, and cut its nodes and scores to the student's channels."""
    output = run_model(teacher, batch.teacher)
    if batch.student_nodes is None:
        return output
    nodes = output.nodes
    if nodes is not None:
        picked = nodes.flatten(0, -2).index_select(0, batch.student_nodes)
        nodes = picked if nodes.dim() == 2 else picked.unflatten(0, (len(nodes), -1))
    scores = output.scores if with_scores else None
    if scores is not None and scores.dim() == 1:
        # The student has edges that the teacher's graph lacks, so the teacher scores that graph.
        is_training = teacher.training
        scores = run_model(teacher.eval(), batch.student).scores
        teacher.train(is_training)
    elif scores is not None:
        graphs = batch.student.num_graphs
        channels = (batch.student_nodes % scores.size(-1)).view(graphs, -1)
        rows = torch.arange(graphs, device=channels.device)[:, None, None]
        scores = scores.expand(graphs, -1, -1)[rows, channels.unsqueeze(2), channels.unsqueeze(1)]
    return output._replace(nodes=nodes, scores=scores)


def shared_channels(batch: Batch) -> list[str] | None:
    """Return the node names that all graphs of a batch share, or None if the graphs differ."""
    sizes = batch.ptr.diff()
    names = batch.get("channels") or [[str(node) for node in range(sizes[0])]]
    have_same_size = (sizes == sizes[0]).all()
    have_same_names = names.count(names[0]) == len(names)
    return names[0] if have_same_size and have_same_names else None


@torch.no_grad()
def _predict(network: nn.Module, batch: Batch) -> Output:
    return run_model(network.eval(), batch)


def _has_drawable_graph(output: Output, batch: Batch) -> bool:
    """Return whether the output gives a channel graph, on channels that all trials share."""
    has_graph = output.scores is not None or output.nodes is not None
    return has_graph and shared_channels(batch) is not None
