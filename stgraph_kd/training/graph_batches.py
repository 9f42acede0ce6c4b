"""Batches of a user's graphs, as the teacher and the student each see them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import Compose

from stgraph_kd.data.transforms import PickChannels, copy_values

Transform = Callable[[Data], Data]


class GraphPair(NamedTuple):
    """One batch of trials, with all channels for the teacher and picked ones for the student."""

    teacher: Batch
    student: Batch
    #: The index of each student node among the teacher's nodes, or None if both have the same.
    student_nodes: Tensor | None

    def to(self, device: torch.device) -> GraphPair:
        nodes = None if self.student_nodes is None else self.student_nodes.to(device)
        return GraphPair(self.teacher.to(device), self.student.to(device), nodes)


@dataclass(frozen=True)
class GraphSet:
    """A training or validation set."""

    graphs: Sequence[Data]
    #: Each graph with the student's channels alone, and their indices among its nodes.
    picked: Sequence[tuple[Data, Tensor]] | None = None
    transform: Transform | None = None

    def with_student_channels(self, pick: PickChannels) -> GraphSet:
        return replace(self, picked=[(pick(graph), pick.nodes_in(graph)) for graph in self.graphs])

    def for_teacher(self) -> GraphSet:
        return replace(self, picked=None)

    def for_student(self) -> GraphSet:
        if self.picked is None:
            return self
        return replace(self, graphs=[graph for graph, _ in self.picked], picked=None)

    def labelled(self) -> GraphSet:
        """Return the set without its unlabelled graphs."""
        labelled = [index for index, graph in enumerate(self.graphs) if graph.y >= 0]
        picked = None if self.picked is None else [self.picked[index] for index in labelled]
        return replace(self, graphs=[self.graphs[index] for index in labelled], picked=picked)

    def steps(self, batch_size: int) -> int:
        return len(self._split_into_batches(np.arange(len(self.graphs)), batch_size))

    def batches(
        self, batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[GraphPair]:
        """Yield the batches of one pass, shuffled by `rng` and never by torch's generator."""
        order = np.arange(len(self.graphs)) if rng is None else rng.permutation(len(self.graphs))
        return map(self._collate, self._split_into_batches(order, batch_size))

    @staticmethod
    def _split_into_batches(order: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """Split the graph indices in `order` into batches, without leaving a last single graph."""
        # A last single graph joins the batch before it, since batch norm cannot train on one.
        stop = len(order) - 1 if batch_size > 1 else len(order)
        return np.split(order, range(batch_size, stop, batch_size))

    def _collate(self, indices: np.ndarray) -> GraphPair:
        """Batch and transform the graphs at `indices`, and pick the student's channels."""
        graphs = [self.graphs[index] for index in indices]
        if self.transform is None:
            teacher = Batch.from_data_list(graphs)
        elif _takes_batches(self.transform):
            teacher = self.transform(Batch.from_data_list(graphs))
        else:
            transformed = [self.transform(copy.deepcopy(graph)) for graph in graphs]
            teacher = Batch.from_data_list(transformed)
        if self.picked is None:
            return GraphPair(teacher, teacher, None)
        student_graphs, nodes = zip(*(self.picked[index] for index in indices), strict=True)
        student = Batch.from_data_list(list(student_graphs))
        student_nodes = (torch.stack(nodes) + teacher.ptr[:-1].unsqueeze(1)).flatten()
        if self.transform is not None:
            copy_values(teacher, student, student_nodes)
            student.y = teacher.y
        return GraphPair(teacher, student, student_nodes)


def _takes_batches(transform: Transform) -> bool:
    """Return whether a transform declares that it keeps the graphs of a batch apart.

    Most of PyG's transforms would treat a batch as one graph.
    """
    if isinstance(transform, Compose):
        return all(map(_takes_batches, transform.transforms))
    return getattr(transform, "takes_batches", False)
