"""The classification of any graphs by a user's own PyG models, as the trainer sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from stgraph_kd.distill import Distiller, Output, channel_graphs, run_model
from stgraph_kd.distill.method import Terms
from stgraph_kd.metrics import confusion_matrix
from stgraph_kd.metrics.calibration import log_losses
from stgraph_kd.training.task import Validation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class GraphTask:
    student: nn.Module
    teacher: nn.Module | None
    distiller: Distiller
    training: Sequence[Data]
    #: Collated once, since every validation of every trial reads it.
    validation: Sequence[Batch]
    batch_size: int
    #: The nodes' names, where all graphs have the same. Otherwise no graph is drawn.
    channels: Sequence[str] | None
    device: torch.device

    @property
    def steps(self) -> int:
        return -(-len(self.training) // self.batch_size)

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        # An order from `rng` is the same whatever the networks draw from torch.
        order = rng.permutation(len(self.training)).tolist()
        for batch in DataLoader(self.training, self.batch_size, sampler=order):
            yield batch.to(self.device)

    def terms(self, batch: Batch, progress: float) -> Terms:
        student = run_model(self.student, batch)
        teacher = None
        if self.teacher is not None:
            with torch.set_grad_enabled(self.distiller.trains_teacher):
                teacher = run_model(self.teacher, batch)
        return self.distiller(
            teacher,
            student,
            batch.y,
            edge_index=batch.edge_index,
            batch=batch.batch,
            progress=progress,
        )

    def validate(self, network: nn.Module) -> Validation:
        outputs = [self._run(network, batch) for batch in self.validation]
        logits = torch.cat([output.logits for output in outputs]).cpu()
        labels = torch.cat([batch.y for batch in self.validation]).cpu()
        confusion = confusion_matrix(labels, logits.argmax(-1), logits.size(-1))
        weights = self.distiller.class_weights
        losses = log_losses(
            logits.softmax(-1).numpy(),
            labels.numpy(),
            np.zeros(len(labels)),
            None if weights is None else weights.cpu().numpy(),
        )
        if not self._can_draw(outputs[0]):
            return Validation(confusion, losses, None)
        first = self.validation[0]
        graphs = channel_graphs(outputs[0], edge_index=first.edge_index, batch=first.batch)
        return Validation(confusion, losses, graphs.cpu().numpy())

    def graph_channels(self, network: nn.Module) -> Sequence[str]:
        return self.channels or ()

    def pictures(self, role: str) -> dict[str, "Figure"]:
        from stgraph_kd.drawing.matrices import confusions

        confusion = self.validate(self.student).confusion
        classes = [str(number) for number in range(len(confusion))]
        return {"confusion matrix": confusions({role: confusion}, classes)}

    @torch.no_grad()
    def _run(self, network: nn.Module, batch: Batch) -> Output:
        return run_model(network.eval(), batch)

    def _can_draw(self, output: Output) -> bool:
        return self.channels is not None and (output.scores is not None or output.nodes is not None)
