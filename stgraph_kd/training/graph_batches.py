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
    """The same trials, with all channels and with the student's."""

    teacher: Batch
    student: Batch
    #: [student's node], its index among the teacher's nodes. None where they are the same.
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
        kept = [index for index, graph in enumerate(self.graphs) if graph.y >= 0]
        picked = self.picked and [self.picked[index] for index in kept]
        return replace(self, graphs=[self.graphs[index] for index in kept], picked=picked)

    def steps(self, batch_size: int) -> int:
        return len(self._split(np.arange(len(self.graphs)), batch_size))

    def batches(
        self, batch_size: int, rng: np.random.Generator | None = None
    ) -> Iterator[GraphPair]:
        """Yield one pass. An order from `rng` is the same whatever the networks draw from torch."""
        order = np.arange(len(self.graphs)) if rng is None else rng.permutation(len(self.graphs))
        return map(self._collate, self._split(order, batch_size))

    @staticmethod
    def _split(order: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """A last single graph joins the batch before it, since batch norm cannot train on one."""
        last_start = len(order) - (batch_size > 1)
        return np.split(order, range(batch_size, last_start, batch_size))

    def _collate(self, indices: np.ndarray) -> GraphPair:
        graphs = [self.graphs[index] for index in indices]
        if self.transform is None:
            whole = Batch.from_data_list(graphs)
        elif _takes_batches(self.transform):
            whole = self.transform(Batch.from_data_list(graphs))
        else:
            whole = Batch.from_data_list([self.transform(copy.deepcopy(each)) for each in graphs])
        if self.picked is None:
            return GraphPair(whole, whole, None)
        parts, nodes = zip(*(self.picked[index] for index in indices), strict=True)
        part = Batch.from_data_list(list(parts))
        student_nodes = (torch.stack(nodes) + whole.ptr[:-1].unsqueeze(1)).flatten()
        if self.transform is not None:
            copy_values(whole, part, student_nodes)
            part.y = whole.y
        return GraphPair(whole, part, student_nodes)


def _takes_batches(transform: Transform) -> bool:
    """Most of PyG's transforms would take a batch for one graph."""
    if isinstance(transform, Compose):
        return all(map(_takes_batches, transform.transforms))
    return getattr(transform, "takes_batches", False)
