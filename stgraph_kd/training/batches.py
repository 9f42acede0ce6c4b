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
from stgraph_kd.data.amplifier import AmplifierAugmentation
from stgraph_kd.data.augmentation import Augmentation, drop_channels, drop_one_channel
from stgraph_kd.data.night_context import sample_night_context
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.sequences import NightContext
from stgraph_kd.data.windows import Window, random_windows, with_short_clips
from stgraph_kd.training.schedule import Schedule
from stgraph_kd.training.targets import refined_targets, soft_targets
from stgraph_kd.training.torch_state import derive_seed, seed_torch

# However few the labelled nights, they fill at least a quarter of each batch.
_MOST_UNLABELLED = 0.75


class NetworkInput(NamedTuple):
    """What one network is fed."""

    dataset: SleepDataset
    augmentation: Augmentation | None
    #: Whether it reads the night's background, and so needs each sequence's `NightContext`.
    is_relative: bool = False

    def batch(
        self, graphs: Batch, windows: Sequence[Window], seed: int, device: torch.device
    ) -> Sequences:
        """From the graphs of these windows. One seed gives any network the same night context."""
        batch = to_dense(graphs)
        if self.is_relative:
            around = sample_night_context(
                self.dataset.builder, windows, np.random.default_rng(seed)
            )
            batch = batch._replace(night_context=around)
        batch = batch.to(device)
        return batch._replace(x=self.augmentation(batch.x)) if self.augmentation else batch


class BatchPair(NamedTuple):
    teacher: Sequences | None
    student: Sequences
    #: A class for each epoch or, where an external teacher teaches, probabilities.
    y: Tensor
    #: Probabilities that replace the teacher's, where their row is not zero.
    refined_probabilities: Tensor | None
    #: It identifies the batch, and rises by one with each, so that teachers can take turns.
    seed: int


@dataclass(frozen=True, kw_only=True)
class TrainingBatches:
    labelled: Sequence[PreparedNight]
    unlabelled: Sequence[PreparedNight]
    schedule: Schedule
    #: Epochs to add on each side of a sequence, for a network that reads a fixed window.
    context: int
    student: NetworkInput
    teacher: NetworkInput | None
    #: Whether the student's values are its channels of the teacher's, augmentation and all.
    shares_input: bool
    #: These three disturb the student's input alone.
    amplifiers: AmplifierAugmentation | None
    channel_dropout: float
    dead_channels: float
    device: torch.device

    def one_pass(self, rng: np.random.Generator) -> Iterator[BatchPair]:
        return self.load([self._draw(rng) for _ in range(self.schedule.steps)], rng)

    def _draw(self, rng: np.random.Generator) -> list[Window]:
        size = self.schedule.batch
        free = min(int(self._unlabelled_share * size + rng.random()), size - 1)
        windows = random_windows(self.labelled, size - free, self.schedule.sequence, rng)
        if free:
            windows += random_windows(self.unlabelled, free, self.schedule.sequence, rng)
        if self.student.is_relative:
            windows = with_short_clips(windows, rng)
        return [window._replace(context=self.context) for window in windows]

    def load(
        self, windows: Sequence[Sequence[Window]], rng: np.random.Generator
    ) -> Iterator[BatchPair]:
        """A batch for each list of windows."""
        student_graphs = iter(SleepLoader(self.student.dataset, windows=windows))
        teacher_graphs = iter(
            SleepLoader(self.teacher.dataset, windows=windows) if self.teacher else ()
        )
        first_seed = int(rng.integers(2**62))
        for seed, each in enumerate(windows, first_seed):
            # Whatever the networks draw for dropout, all trainings of one seed get this batch.
            seed_torch(derive_seed(seed), self.device)
            teacher = None
            if self.teacher:
                teacher = self.teacher.batch(next(teacher_graphs), each, seed, self.device)
            if teacher is None or not self.shares_input:
                student = self.student.batch(next(student_graphs), each, seed, self.device)
            elif self._has_same_graph:
                student = teacher
            else:
                student = self._students_part(teacher, next(student_graphs))
            soft = soft_targets(each)
            refined = refined_targets(each)
            yield BatchPair(
                teacher=teacher,
                student=self._disturbed(student),
                y=student.y if soft is None else soft.to(self.device),
                refined_probabilities=None if refined is None else refined.to(self.device),
                seed=seed,
            )

    def _students_part(self, teacher: Sequences, graphs: Batch) -> Sequences:
        """The teacher's values on the student's own graphs."""
        channels = slice(None) if self.student_channels is None else self.student_channels
        around = teacher.night_context
        return (
            to_dense(graphs)
            .to(self.device)
            ._replace(
                x=teacher.x[:, :, channels],
                mask=teacher.mask[:, :, channels],
                night_context=around
                and NightContext._make(part[:, :, channels] for part in around),
            )
        )

    def _disturbed(self, batch: Sequences) -> Sequences:
        if self.amplifiers:
            batch = self.amplifiers(batch)
        if self.channel_dropout:
            return batch._replace(mask=drop_channels(batch.mask, self.channel_dropout))
        if self.dead_channels:
            return batch._replace(mask=drop_one_channel(batch.mask, self.dead_channels))
        return batch

    @cached_property
    def student_channels(self) -> Tensor | None:
        """Their places among the teacher's. None if they are the same."""
        if self.teacher is None:
            return None
        return channels_among(self.student.dataset.channels, self.teacher.dataset.channels)

    @cached_property
    def _has_same_graph(self) -> bool:
        return bool(self.teacher and self.teacher.dataset.builder == self.student.dataset.builder)

    @cached_property
    def _unlabelled_share(self) -> float:
        unlabelled = sum(map(len, self.unlabelled))
        return min(unlabelled / (unlabelled + sum(map(len, self.labelled))), _MOST_UNLABELLED)


def channels_among(student: Sequence[str], teacher: Sequence[str]) -> Tensor | None:
    return None if student == teacher else torch.tensor([teacher.index(name) for name in student])
