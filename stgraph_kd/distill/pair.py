"""A teacher's and a student's output for one batch, in the shapes that the losses take."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor, nn

from stgraph_kd.distill.graphs import dense_scores, edge_scores, node_batch
from stgraph_kd.distill.output import Output

# Pairs grow with the square, so of a longer sequence only this many epochs are compared.
_MOST_EPOCHS = 64
# Terms over triples, or over all nodes, compare a stretch of epochs at a time.
_STRETCH_EPOCHS = 8
_MOST_STRETCH_NODES = 256

#: The teacher's features, the student's, and their mask.
Features = tuple[Tensor, Tensor, Tensor | None]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """What a method gets. `Distiller.forward` describes the fields."""

    teacher: Output
    student: Output
    y: Tensor | None
    mask: Tensor | None
    node_mask: Tensor | None
    edge_mask: Tensor | None
    edge_index: Tensor | None
    given_batch: Tensor | None
    progress: float
    cost: Tensor | None
    standardize: bool
    regressor: nn.Module

    @cached_property
    def batch(self) -> Tensor | None:
        """[node], each node's graph. It is worked out only for a term that needs it."""
        if self.edge_index is None or self.given_batch is not None:
            return self.given_batch
        return node_batch(self.student, self.edge_index)

    @property
    def graph_mask(self) -> Tensor | None:
        """`node_mask`, in the form of the graph."""
        if self.node_mask is None or self.edge_index is None:
            return self.node_mask
        return self.node_mask.flatten()

    def scores(self, output: Output) -> Tensor:
        if self.edge_index is None or self.batch is None:
            scores = dense_scores(output, self.node_mask)
            if scores.dim() == 2:  # One learned graph serves the whole batch.
                return scores.expand(*output.logits.shape[:-1], -1, -1)
            return scores
        return edge_scores(output, self.edge_index, self.batch, self.graph_mask)

    def epochs(self) -> Features:
        """[sequence, epoch, width]"""
        teacher = self.teacher.epochs
        student = self.student.epochs
        assert teacher is not None and student is not None
        if student.dim() > 2:
            return teacher, student, self.mask
        return teacher[None], student[None], None if self.mask is None else self.mask[None]

    def spaced_epochs(self) -> Features:
        """Evenly spaced `epochs`, few enough to compare all pairs."""
        teacher, student, mask = self.epochs()
        step = -(-student.size(1) // _MOST_EPOCHS)
        return teacher[:, ::step], student[:, ::step], None if mask is None else mask[:, ::step]

    def epoch_stretches(self) -> Features:
        """[stretch, epoch, width]"""
        return _stretches(self.epochs(), _STRETCH_EPOCHS)

    def graph_nodes(self) -> Features:
        """[..., N, width], or [node, width] for an edge list."""
        teacher = self.teacher.nodes
        student = self.student.nodes
        assert teacher is not None and student is not None
        if self.edge_index is None:
            return teacher, student, self.node_mask
        return teacher.flatten(0, -2), student.flatten(0, -2), self.graph_mask

    def sequence_nodes(self) -> Features:
        """[sequence, node, width]: the channels of all epochs of a sequence."""
        teacher, student, mask = self.graph_nodes()
        sequences = len(self.student.logits) if self.student.logits.dim() > 2 else 1
        if mask is not None:
            mask = mask.expand(student.shape[:-1]).reshape(sequences, -1)
        teacher = teacher.reshape(sequences, -1, teacher.size(-1))
        student = student.reshape(sequences, -1, student.size(-1))
        return teacher, student, mask

    def node_stretches(self) -> Features:
        """[stretch, node, width]"""
        nodes = self.sequence_nodes()
        channels = nodes[0].size(1) // self.student.logits.size(-2)
        return _stretches(nodes, min(_STRETCH_EPOCHS * channels, _MOST_STRETCH_NODES))


def _stretches(features: Features, length: int) -> Features:
    teacher, student, mask = features
    length = min(length, student.size(1))
    whole = student.size(1) // length * length

    def cut(values: Tensor) -> Tensor:
        return values[:, :whole].unflatten(1, (-1, length)).flatten(0, 1)

    return cut(teacher), cut(student), None if mask is None else cut(mask)
