"""The training task of sleep staging."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from stgraph_kd.data import Sequences
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.distill import Distiller, GraphHead, Output
from stgraph_kd.distill.method import Terms
from stgraph_kd.distill.methods import Mutual
from stgraph_kd.models import Network
from stgraph_kd.sleep import STAGES
from stgraph_kd.training.artefact_probe import corrupted_channel_weight
from stgraph_kd.training.batches import BatchPair, TrainingBatches
from stgraph_kd.training.prediction import night_outputs, sum_confusions, validate
from stgraph_kd.training.task import Validation
from stgraph_kd.training.teacher_outputs import TeacherOutputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True, kw_only=True)
class SleepTask:
    """A `Task` with one stage for each epoch of a sequence."""

    student: Network
    teacher: Network | None
    distiller: Distiller
    training: TrainingBatches
    validation: Sequence[PreparedNight]
    #: Frozen teachers, which take turns with the first. Over the steps the student learns from
    #: their mean, for the price of one.
    further_teachers: Sequence[Network] = ()
    #: A factor on the teacher's logits.
    sharpness: float = 1.0
    #: For a student with too few channels to have a graph: it predicts the teacher's.
    head: GraphHead | None = None
    #: Shared with other trainings that have the same frozen teachers and the same batches.
    teacher_outputs: TeacherOutputs | None = None

    @property
    def steps(self) -> int:
        return self.training.schedule.steps

    def batches(self, rng: np.random.Generator) -> Iterator[BatchPair]:
        return self.training.one_pass(rng)

    def terms(self, batch: BatchPair, progress: float) -> Terms:
        teachers = [self.teacher, *self.further_teachers]
        turn = batch.seed % len(teachers)
        distiller = self._without_spatial_term if turn else self.distiller
        teacher = self._teacher_output(teachers[turn], batch)
        student_input = batch.student
        graph_input = batch.student
        student = self.student(student_input)
        if self.head is not None and batch.teacher is not None:
            graph_input = batch.teacher
            student = student._replace(scores=self.head(student.epochs))

        epoch_mask = student_input.mask.any(-1)
        if student_input.is_context is not None:
            epoch_mask = epoch_mask & ~student_input.is_context
        node_mask = graph_input.mask & epoch_mask.unsqueeze(-1)
        terms = distiller(
            teacher,
            student,
            batch.y,
            edge_index=graph_input.edge_index,
            mask=None if epoch_mask.all() else epoch_mask,
            node_mask=None if node_mask.all() else node_mask,
            progress=progress,
        )
        # Only the first teacher's turns have this term, so it is scaled to keep its mean weight.
        if "spatial" in terms:
            terms["spatial"] = len(teachers) * terms["spatial"]
        return terms

    def _teacher_output(self, teacher: Network | None, batch: BatchPair) -> Output | None:
        """Return the teacher's output with its logits times `sharpness`, or None without one.

        Where the batch has probabilities refined by clustering the night, their logarithm is used.
        """
        if teacher is None or batch.teacher is None:
            return None
        run = partial(self._run_teacher, teacher, batch.teacher, batch.student)
        output = self.teacher_outputs.get(batch.seed, run) if self.teacher_outputs else run()
        logits = output.logits if self.sharpness == 1 else self.sharpness * output.logits
        if batch.refined_probabilities is not None:
            is_refined = batch.refined_probabilities.any(-1, keepdim=True)
            refined_logits = (batch.refined_probabilities + _MIN_PROBABILITY).log()
            logits = torch.where(is_refined, refined_logits, logits)
        return output._replace(logits=logits)

    def _run_teacher(self, teacher: Network, batch: Sequences, student_batch: Sequences) -> Output:
        """Return the teacher's output, with edge scores on the student's channel graph.

        If `self.head` predicts the teacher's graph for the student, the teacher keeps its own
        graph.
        """
        with torch.set_grad_enabled(self.distiller.trains_teacher):
            if self.head is not None:
                return teacher(batch)
            return teacher.forward_as_teacher(batch, student_batch, self.training.student_channels)

    @cached_property
    def _without_spatial_term(self) -> Distiller:
        """A copy of the distiller without the loss on channel graphs, whose weight is `beta`.

        It is for every teacher but the first, since their graphs are unrelated to the first's.
        """
        distiller = copy.copy(self.distiller)
        if isinstance(distiller.method, Mutual):
            distiller.method = replace(distiller.method, beta=0.0)
        return distiller

    def validate(self, network: Network) -> Validation | None:
        return validate(network, self.validation) if self.validation else None

    def graph_channels(self, network: Network) -> Sequence[str]:
        return [name for name in network.spec.channels if name in self.validation[0].channels]

    def pictures(self, role: str) -> dict[str, Figure]:
        from stgraph_kd.drawing import graphs, matrices

        night = (self.validation or self.training.labelled)[0]
        networks = {role: self.student} | ({"teacher": self.teacher} if self.teacher else {})
        outputs = {name: night_outputs(network, night) for name, network in networks.items()}
        distances = {name: output.distances for name, output in outputs.items()}
        stages = night.stages[outputs[role].epochs]
        figures = {"epoch similarities": graphs.similarities(distances, stages, columns=1)}
        weights = corrupted_channel_weight(self.student, night)
        if weights is not None:
            corrupted = {role: (self.student.spec.channels[0], weights)}
            figures["a spoilt channel"] = graphs.weight_during_artefact(corrupted, columns=1)
        if self.validation:
            confusion = sum_confusions(self.student, self.validation)
            figures["confusion matrix"] = matrices.confusions({role: confusion}, STAGES)
        return figures
