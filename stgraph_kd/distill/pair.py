"""A teacher's and a student's output for one batch, in the shapes that the losses take."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor, nn

from stgraph_kd.distill.graphs import dense_scores, edge_scores, node_batch
from stgraph_kd.distill.output import Output

# The number of pairs grows with the square, so a longer sequence is subsampled to this many epochs.
_MAX_COMPARED_EPOCHS = 64
# Terms over triples, or over all nodes, compare a stretch of epochs at a time.
_STRETCH_EPOCHS = 8
_MAX_STRETCH_NODES = 256

#: The teacher's features, the student's, and their mask.
Features = tuple[Tensor, Tensor, Tensor | None]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """Both networks' outputs for one batch, as `Distiller` hands them to `Method.terms`.

    Its methods return the features in the shapes that the losses take.

    Attributes:
        teacher: The teacher's output. It is detached unless the teacher learns.
        student: The student's output.
        y: Each item's class, negative for no label. Soft labels arrive as their likeliest class.
        mask: [item] or [sequence, epoch], false for padding.
        node_mask: [..., N] or [node], false for a channel that is dead or padding.
        edge_mask: [..., N, N] or [edge], false for an edge that is absent.
        edge_index: The edges [2, edge], or None for dense graphs.
        given_batch: The `batch` that the caller gave, if any. Read the property `batch` instead.
        progress: The share of the training that is done, from 0 to 1.
        cost: Distances [N, N] between channels, for the divergences `mmd` and `wasserstein`.
        standardize: Whether the spatial loss standardises the edge scores.
        regressor: If the method sets `needs_regressor`, a learned linear map that is called as
            `regressor(features, width)`.
    """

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
        """Each node's graph [node]. For an edge list, it is inferred if the caller gave none."""
        if self.edge_index is None or self.given_batch is not None:
            return self.given_batch
        return node_batch(self.student, self.edge_index)

    @property
    def graph_mask(self) -> Tensor | None:
        """The node mask, as [..., N] for dense graphs and flattened to [node] for an edge list."""
        if self.node_mask is None or self.edge_index is None:
            return self.node_mask
        return self.node_mask.flatten()

    def scores(self, output: Output) -> Tensor:
        """Get a network's edge scores, or derive them from its node features if it has none.

        Args:
            output: `pair.teacher` or `pair.student`.

        Returns:
            Scores [..., N, N] for dense graphs, or [edge] for an edge list.
        """
        if self.edge_index is None or self.batch is None:
            scores = dense_scores(output, self.node_mask)
            if scores.dim() == 2:  # One learned graph serves the whole batch.
                return scores.expand(*output.logits.shape[:-1], -1, -1)
            return scores
        return edge_scores(output, self.edge_index, self.batch, self.graph_mask)

    def epochs(self) -> Features:
        """Get both networks' features of each epoch. A flat batch counts as one sequence.

        Returns:
            The teacher's and the student's features [sequence, epoch, width], and their mask
            [sequence, epoch] or None.
        """
        teacher = self.teacher.epochs
        student = self.student.epochs
        assert teacher is not None and student is not None
        if student.dim() > 2:
            return teacher, student, self.mask
        return teacher[None], student[None], None if self.mask is None else self.mask[None]

    def spaced_epochs(self) -> Features:
        """Get at most 64 evenly spaced epochs of each sequence, few enough to compare all pairs.

        Returns:
            The teacher's and the student's features [sequence, epoch, width], and their mask
            [sequence, epoch] or None.
        """
        teacher, student, mask = self.epochs()
        step = math.ceil(student.size(1) / _MAX_COMPARED_EPOCHS)
        return teacher[:, ::step], student[:, ::step], None if mask is None else mask[:, ::step]

    def epoch_stretches(self) -> Features:
        """Get the epochs' features in stretches of at most 8 epochs, without the remainder.

        Returns:
            The teacher's and the student's features [stretch, epoch, width], and their mask
            [stretch, epoch] or None.
        """
        return _cut_into_stretches(self.epochs(), _STRETCH_EPOCHS)

    def graph_nodes(self) -> Features:
        """Get both networks' node features, in the form of the graph.

        Returns:
            The teacher's and the student's features, as [..., N, width] for dense graphs or
            [node, width] for an edge list, and `graph_mask`.
        """
        teacher = self.teacher.nodes
        student = self.student.nodes
        assert teacher is not None and student is not None
        if self.edge_index is None:
            return teacher, student, self.node_mask
        return teacher.flatten(0, -2), student.flatten(0, -2), self.graph_mask

    def sequence_nodes(self) -> Features:
        """Get the node features with all channels of all epochs of a sequence on one axis.

        Returns:
            The teacher's and the student's features [sequence, node, width], and their mask
            [sequence, node] or None.
        """
        teacher, student, mask = self.graph_nodes()
        sequences = len(self.student.logits) if self.student.logits.dim() > 2 else 1
        if mask is not None:
            mask = mask.expand(student.shape[:-1]).reshape(sequences, -1)
        teacher = teacher.reshape(sequences, -1, teacher.size(-1))
        student = student.reshape(sequences, -1, student.size(-1))
        return teacher, student, mask

    def node_stretches(self) -> Features:
        """Get the node features in stretches of at most 8 epochs and 256 nodes.

        Returns:
            The teacher's and the student's features [stretch, node, width], and their mask
            [stretch, node] or None. Nodes that do not fill a last stretch are dropped.
        """
        teacher, student, mask = self.sequence_nodes()
        channels = teacher.size(1) // self.student.logits.size(-2)
        length = min(_STRETCH_EPOCHS * channels, _MAX_STRETCH_NODES)
        return _cut_into_stretches((teacher, student, mask), length)


def _cut_into_stretches(features: Features, length: int) -> Features:
    """Cut both networks' features and their mask into stretches, and drop the remainder.

    Each goes from [sequence, item, ...] to [stretch, at most `length`, ...].
    """
    teacher, student, mask = features
    length = min(length, student.size(1))
    covered = student.size(1) // length * length

    def cut(values: Tensor) -> Tensor:
        return values[:, :covered].unflatten(1, (-1, length)).flatten(0, 1)

    return cut(teacher), cut(student), None if mask is None else cut(mask)
