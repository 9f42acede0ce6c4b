"""Sleep staging, as the trainer sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.distill import Distiller
from stgraph_kd.distill.method import Terms
from stgraph_kd.models import Network
from stgraph_kd.sleep import STAGES
from stgraph_kd.training.batches import BatchPair, TrainingBatches
from stgraph_kd.training.prediction import night_outputs, sum_confusions, validate
from stgraph_kd.training.task import Validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class SleepTask:
    student: Network
    teacher: Network | None
    distiller: Distiller
    training: TrainingBatches
    validation: Sequence[PreparedNight]
    #: A factor on the teacher's logits.
    sharpness: float = 1.0

    @property
    def steps(self) -> int:
        return self.training.schedule.steps

    def batches(self, rng: np.random.Generator) -> Iterator[BatchPair]:
        return self.training.one_pass(rng)

    def terms(self, batch: BatchPair, progress: float) -> Terms:
        sequences = batch.student
        student = self.student(sequences)
        teacher = None
        if self.teacher is not None and batch.teacher is not None:
            with torch.set_grad_enabled(self.distiller.trains_teacher):
                teacher = self.teacher.teach(
                    batch.teacher, sequences, self.training.student_channels
                )
            if self.sharpness != 1:
                teacher = teacher._replace(logits=self.sharpness * teacher.logits)

        counted = sequences.mask
        if sequences.is_context is not None:
            counted = counted & ~sequences.is_context.unsqueeze(-1)
        all_count = bool(counted.all())
        return self.distiller(
            teacher,
            student,
            sequences.y,
            edge_index=sequences.edge_index,
            mask=None if all_count else counted.any(-1),
            node_mask=None if all_count else counted,
            progress=progress,
        )

    def validate(self, network: Network) -> Validation | None:
        return validate(network, self.validation) if self.validation else None

    def pictures(self, role: str) -> dict[str, "Figure"]:
        from stgraph_kd.drawing import graphs, matrices

        night = (self.validation or self.training.labelled)[0]
        networks = {role: self.student} | ({"teacher": self.teacher} if self.teacher else {})
        distances = {}
        adjacencies = {}
        for name, network in networks.items():
            outputs = night_outputs(network, night)
            distances[name] = outputs.distances
            if outputs.adjacency is not None and len(outputs.channels) > 2:
                adjacencies[name] = (outputs.channels, outputs.adjacency.mean(0))
        figures = {
            "epoch_similarities": graphs.similarities(distances, night.stages[outputs.epochs])
        }
        if adjacencies:
            figures["channel_graphs"] = matrices.adjacencies(adjacencies)
        if self.validation:
            confusion = sum_confusions(self.student, self.validation)
            figures["confusion"] = matrices.confusions({role: confusion}, STAGES)
        return figures
