"""The batches of sleep training: the same random sequences for the teacher and the student."""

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
_MAX_UNLABELLED_SHARE = 0.75


class NetworkInput(NamedTuple):
    """The dataset and the augmentation from which one network's batches are made."""

    dataset: SleepDataset
    augmentation: Augmentation | None
    #: Whether it reads the night's background, and so needs each sequence's `NightContext`.
    is_relative: bool = False

    def batch(
        self, graphs: Batch, windows: Sequence[Window], seed: int, device: torch.device
    ) -> Sequences:
        """Return the windows' `graphs` as an augmented dense batch on `device`.

        The same `seed` gives every network the same night context.
        """
        batch = to_dense(graphs)
        if self.is_relative:
            rng = np.random.default_rng(seed)
            context = sample_night_context(self.dataset.builder, windows, rng)
            batch = batch._replace(night_context=context)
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
        """Yield the batches of one pass, whose sequences lie at random offsets."""
        return self.load([self._draw_windows(rng) for _ in range(self.schedule.steps)], rng)

    def _draw_windows(self, rng: np.random.Generator) -> list[Window]:
        """Return the random windows of one batch, from labelled and unlabelled nights.

        A window is a range of epochs in a night. `context` adds epochs that are read but not
        trained on.
        """
        size = self.schedule.batch
        length = self.schedule.sequence
        # Rounding at random gives the right share on average.
        unlabelled_count = min(int(self._unlabelled_share * size + rng.random()), size - 1)
        windows = random_windows(self.labelled, size - unlabelled_count, length, rng)
        if unlabelled_count:
            windows += random_windows(self.unlabelled, unlabelled_count, length, rng)
        if self.student.is_relative:
            windows = with_short_clips(windows, rng)
        return [window._replace(context=self.context) for window in windows]

    def load(
        self, windows: Sequence[Sequence[Window]], rng: np.random.Generator
    ) -> Iterator[BatchPair]:
        """Yield a batch for each list of windows. This reseeds torch's generator for each."""
        student_graphs = iter(SleepLoader(self.student.dataset, windows=windows))
        teacher_graphs = iter(
            SleepLoader(self.teacher.dataset, windows=windows) if self.teacher else ()
        )
        first_seed = int(rng.integers(2**62))
        for seed, batch_windows in enumerate(windows, first_seed):
            # Whatever the networks draw for dropout, all trainings of one seed get this batch.
            seed_torch(derive_seed(seed), self.device)
            teacher = None
            if self.teacher:
                teacher = self.teacher.batch(next(teacher_graphs), batch_windows, seed, self.device)
            if teacher is None or not self.shares_input:
                student = self.student.batch(next(student_graphs), batch_windows, seed, self.device)
            elif self._has_same_graph:
                student = teacher
            else:
                student = self._select_student_channels(teacher, next(student_graphs))
            soft = soft_targets(batch_windows)
            refined = refined_targets(batch_windows)
            yield BatchPair(
                teacher=teacher,
                student=self._augment_student(student),
                y=student.y if soft is None else soft.to(self.device),
                refined_probabilities=None if refined is None else refined.to(self.device),
                seed=seed,
            )

    def _select_student_channels(self, teacher: Sequences, graphs: Batch) -> Sequences:
        """Return the student's `graphs`, filled with its channels of the teacher's values."""
        channels = slice(None) if self.student_channels is None else self.student_channels
        context = teacher.night_context
        if context is not None:
            context = NightContext(context.spectra[:, :, channels], context.weights[:, :, channels])
        student = to_dense(graphs).to(self.device)
        return student._replace(
            x=teacher.x[:, :, channels], mask=teacher.mask[:, :, channels], night_context=context
        )

    def _augment_student(self, batch: Sequences) -> Sequences:
        """Return the student's batch with random amplifier filters, noise and lost channels."""
        if self.amplifiers:
            batch = self.amplifiers(batch)
        if self.channel_dropout:
            return batch._replace(mask=drop_channels(batch.mask, self.channel_dropout))
        if self.dead_channels:
            return batch._replace(mask=drop_one_channel(batch.mask, self.dead_channels))
        return batch

    @cached_property
    def student_channels(self) -> Tensor | None:
        """The indices of the student's channels among the teacher's, or None if they are equal."""
        if self.teacher is None:
            return None
        return channels_among(self.student.dataset.channels, self.teacher.dataset.channels)

    @cached_property
    def _has_same_graph(self) -> bool:
        """Return whether there is a teacher with the student's preprocessing and channel graph."""
        return bool(self.teacher and self.teacher.dataset.builder == self.student.dataset.builder)

    @cached_property
    def _unlabelled_share(self) -> float:
        """The share of a batch to draw from unlabelled nights: their share of epochs, capped."""
        unlabelled = sum(map(len, self.unlabelled))
        return min(unlabelled / (unlabelled + sum(map(len, self.labelled))), _MAX_UNLABELLED_SHARE)


def channels_among(student: Sequence[str], teacher: Sequence[str]) -> Tensor | None:
    """Return the indices of the student's channels among the teacher's, or None if equal."""
    return None if student == teacher else torch.tensor([teacher.index(name) for name in student])
