"""The `TrainerFactory` for `tune_models`, which trains a user's PyG models on their graphs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd.distill import Distiller
from stgraph_kd.experiment.jobs import Job, Role
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import StateDict
from stgraph_kd.training.graph_batches import GraphPair, GraphSet
from stgraph_kd.training.graph_task import GraphTask
from stgraph_kd.training.optimisers import FINE_TUNING_RATE_FACTOR, Optimisers, ParameterGroup
from stgraph_kd.training.schedule import MIN_STEPS
from stgraph_kd.training.torch_state import seed_torch
from stgraph_kd.training.trainer import Trainer

_USUAL_PASSES = 20


@dataclass(frozen=True, kw_only=True)
class GraphTrainerFactory:
    #: Every job starts from copies of this teacher and student.
    teacher: nn.Module
    student: nn.Module
    teacher_is_trained: bool
    training: GraphSet
    validation: Sequence[GraphPair]
    class_names: Sequence[str]
    class_weights: Tensor | None
    batch_size: int
    learning_rate: float
    run: Run
    device: torch.device
    workers: int
    threads: int
    draws_pictures: bool = True

    def threads_for(self, job: Job) -> int:
        return self.threads

    def given_weights(self, job: Job) -> StateDict | None:
        is_given = job.role == "teacher" and self.teacher_is_trained
        return self.teacher.state_dict() if is_given else None

    def student_parameters(self, job: Job) -> int:
        return sum(parameter.numel() for parameter in self.student.parameters())

    def build_network(self, job: Job, role: Role) -> nn.Module:
        return copy.deepcopy(self.teacher if role == "teacher" else self.student)

    def build_trainer(self, job: Job, teachers: Sequence[nn.Module] = ()) -> Trainer:
        seed_torch(job.seed, self.device)
        task = self.task(job, teachers)
        rate = job.hyperparameters.rate * self.learning_rate
        groups = [ParameterGroup(task.student, rate), ParameterGroup(task.distiller, rate)]
        if task.teacher is not None and task.distiller.trains_teacher:
            factor = FINE_TUNING_RATE_FACTOR if teachers else 1
            groups.append(ParameterGroup(task.teacher, factor * self.learning_rate))
        return Trainer(
            task=task,
            optimisers=Optimisers(groups),
            passes=job.passes or max(_USUAL_PASSES, MIN_STEPS // task.steps),
            seed=job.seed,
            device=self.device,
        )

    def task(self, job: Job, teachers: Sequence[nn.Module] = ()) -> GraphTask:
        method = job.hyperparameters.method
        teacher = None
        if method.teacher != "none":
            teacher = teachers[0] if teachers else self.build_network(job, "teacher")
        training, validation = self._sets_for(job.role, has_teacher=teacher is not None)
        # A teacher that gives pseudo-labels is frozen, since further training would only overfit.
        has_unlabelled = any(graph.y < 0 for graph in training.graphs)
        distiller = Distiller(
            method,
            freeze_teacher=has_unlabelled and method.teacher != "fresh",
            class_weights=self.class_weights,
            cost=_channel_distances(self.training.for_student().graphs),
        )
        return GraphTask(
            student=self.build_network(job, job.role),
            teacher=teacher,
            distiller=distiller.to(self.device),
            training=training,
            validation=validation,
            batch_size=self.batch_size,
            class_names=self.class_names,
            device=self.device,
        )

    def _sets_for(self, role: Role, *, has_teacher: bool) -> tuple[GraphSet, Sequence[GraphPair]]:
        """Return the training set and validation batches for training the network `role`.

        Without a teacher, the network gets only its own channels and only the labelled graphs.
        """
        if has_teacher:
            return self.training, self.validation
        labelled = self.training.labelled()
        if role == "student":
            return labelled.for_student(), self.validation
        all_channels = [GraphPair(pair.teacher, pair.teacher, None) for pair in self.validation]
        return labelled.for_teacher(), all_channels


def _channel_distances(graphs: Sequence[Data]) -> Tensor | None:
    """Return the distances between the channels' mean positions, as [channel, channel].

    Return None unless all graphs have the same channels, each with a position.
    """
    first = graphs[0]
    for graph in graphs:
        is_placed = graph.pos is not None and graph.pos.any(1).all()
        same_names = graph.get("channels") == first.get("channels")
        if not (is_placed and same_names and graph.num_nodes == first.num_nodes):
            return None
    mean_positions = torch.stack([graph.pos for graph in graphs]).mean(0)
    return torch.cdist(mean_positions, mean_positions)
