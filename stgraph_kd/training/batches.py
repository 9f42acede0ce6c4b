"""A pass over a cohort: the same random sequences, as the teacher and the student each see them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from stgraph_kd.data import Sequences, SleepDataset, SleepLoader, to_dense
from stgraph_kd.data.augmentation import Augmentation, drop_channels
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.windows import Window, random_windows
from stgraph_kd.training.schedule import Schedule

# However few the labelled nights, they fill at least a quarter of each batch.
_MOST_UNLABELLED = 0.75


class Input(NamedTuple):
    """What one network is fed."""

    dataset: SleepDataset
    augmentation: Augmentation | None


class BatchPair(NamedTuple):
    teacher: Sequences | None
    student: Sequences


@dataclass(frozen=True, kw_only=True)
class TrainingBatches:
    labelled: Sequence[PreparedNight]
    unlabelled: Sequence[PreparedNight]
    schedule: Schedule
    #: Epochs to add on each side of a sequence, for a network that reads a fixed window.
    context: int
    student: Input
    teacher: Input | None
    #: Whether the student's values are its channels of the teacher's, augmentation and all.
    shares_input: bool
    channel_dropout: float
    device: torch.device

    def one_pass(self, rng: np.random.Generator) -> Iterator[BatchPair]:
        return self.load([self._draw(rng) for _ in range(self.schedule.steps)])

    def _draw(self, rng: np.random.Generator) -> list[Window]:
        size = self.schedule.batch
        free = min(int(self._unlabelled_share * size + rng.random()), size - 1)
        windows = random_windows(self.labelled, size - free, self.schedule.sequence, rng)
        if free:
            windows += random_windows(self.unlabelled, free, self.schedule.sequence, rng)
        return [window._replace(context=self.context) for window in windows]

    def load(self, windows: Sequence[Sequence[Window]]) -> Iterator[BatchPair]:
        """A batch for each list of windows."""
        for_student = SleepLoader(self.student.dataset, windows=windows)
        if self.teacher is None:
            for graphs in for_student:
                yield self._pair(None, self._augmented(graphs, self.student))
        elif self.shares_input and self.teacher.dataset.builder == self.student.dataset.builder:
            for graphs in for_student:
                batch = self._augmented(graphs, self.teacher)
                yield self._pair(batch, batch)
        else:
            for_teacher = SleepLoader(self.teacher.dataset, windows=windows)
            for teacher_graphs, graphs in zip(for_teacher, for_student, strict=True):
                teacher_batch = self._augmented(teacher_graphs, self.teacher)
                batch = self._augmented(graphs, self.student)
                if self.shares_input:
                    x = self._students_part(teacher_batch.x)
                    batch = batch._replace(x=x, mask=self._students_part(teacher_batch.mask))
                yield self._pair(teacher_batch, batch)

    def _augmented(self, graphs: Batch, network_input: Input) -> Sequences:
        batch = to_dense(graphs).to(self.device)
        augment = network_input.augmentation
        return batch._replace(x=augment(batch.x)) if augment else batch

    def _pair(self, teacher: Sequences | None, student: Sequences) -> BatchPair:
        if self.channel_dropout:
            student = student._replace(mask=drop_channels(student.mask, self.channel_dropout))
        return BatchPair(teacher, student)

    def _students_part(self, x: Tensor) -> Tensor:
        return x if self.student_channels is None else x[:, :, self.student_channels]

    @cached_property
    def student_channels(self) -> Tensor | None:
        """Their places among the teacher's. None if they are the same."""
        if self.teacher is None:
            return None
        return channels_among(self.student.dataset.channels, self.teacher.dataset.channels)

    @cached_property
    def _unlabelled_share(self) -> float:
        unlabelled = sum(map(len, self.unlabelled))
        return min(unlabelled / (unlabelled + sum(map(len, self.labelled))), _MOST_UNLABELLED)


def channels_among(student: Sequence[str], teacher: Sequence[str]) -> Tensor | None:
    return None if student == teacher else torch.tensor([teacher.index(name) for name in student])
