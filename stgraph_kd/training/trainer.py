"""The one training loop."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stgraph_kd.distill.method import Terms
from stgraph_kd.errors import TrainingError
from stgraph_kd.metrics import graph_variability, macro_f1
from stgraph_kd.progress import progress_bar
from stgraph_kd.training.checkpoint import Checkpoint, PassRecord, cpu_copy, describe_scores
from stgraph_kd.training.optimisers import Optimisers
from stgraph_kd.training.task import Task
from stgraph_kd.training.torch_state import seed_torch

_VALIDATIONS = 10
# While the learning rate is high, a good validation score is mostly luck.
_ELIGIBLE_FROM = 0.8
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


class Callback:
    """The base class of what watches a training, such as a logger or a pruner."""

    def on_pass(self, trainer: Trainer, so_far: Checkpoint) -> None:
        """Called after each pass. It may raise to stop the training."""

    def on_finish(self, trainer: Trainer) -> None:
        """Called after the last pass."""


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Train a task's student, and its teacher too if the method lets that learn."""

    task: Task
    optimisers: Optimisers
    passes: int
    seed: int
    device: torch.device

    def fit(
        self,
        callbacks: Sequence[Callback] = (),
        *,
        path: Path | None = None,
        label: str | None = None,
    ) -> Checkpoint:
        """Train, and return the weights with the least validation log loss in the last fifth.

        Without a validation set, the last weights are returned.

        Args:
            path: Where checkpoints go. Training resumes from one that is there.
            label: The title of a progress bar. Without one, none is drawn.
        """
        checkpoint = self._resume(path)
        last_saved = time.monotonic()
        with progress_bar(
            self.passes * self.task.steps, label or "", "step", shown=bool(label)
        ) as progress:
            progress.update(len(checkpoint.history) * self.task.steps)
            for index in range(len(checkpoint.history), self.passes):
                record = PassRecord(terms=self._train_pass(index, progress.update), eligible=False)
                checkpoint.history.append(record)
                if self._is_validated(index):
                    self._validate(record, index)
                    self._keep_if_best(checkpoint, record)
                if "student" in record:
                    progress.set_postfix_str(describe_scores(record))
                for callback in callbacks:
                    callback.on_pass(self, checkpoint)
                if path and time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
                    self._save(checkpoint, path)
                    last_saved = time.monotonic()
        for callback in callbacks:
            callback.on_finish(self)
        best = {role: checkpoint.states[f"best {role}"] for role in self.learners}
        return Checkpoint(best, checkpoint.history)

    def _train_pass(self, index: int, on_step: Callable[[], object]) -> dict[str, float]:
        """Train for one pass, and return the mean of each loss term without its weight."""
        # Seeding each pass by itself makes a resumed training the same as an unbroken one.
        rng = np.random.default_rng([self.seed, index])
        seed_torch(int(rng.integers(2**62)), self.device)
        self.set_training_mode()
        steps = self.task.steps
        sums: dict[str, Tensor | float] = defaultdict(float)
        for number, batch in enumerate(self.task.batches(rng)):
            progress = (index * steps + number + 0.5) / (self.passes * steps)
            for name, value in self.step(batch, progress).items():
                sums[name] = sums[name] + value.detach()
            on_step()
        weights = self.task.distiller.weights
        means = {name: float(total) / steps / weights.get(name, 1) for name, total in sums.items()}
        broken = [name for name, mean in means.items() if not np.isfinite(mean)]
        if broken:
            raise TrainingError(
                f"The {broken[0]} loss was not finite in pass {index + 1}. Lower the learning rate."
            )
        return means

    def step(self, batch: Any, progress: float) -> Terms:
        """Train on one batch. One backward pass gives each network the gradient of its own loss."""
        terms = self.task.terms(batch, progress)
        total = sum(terms.values(), torch.zeros((), device=self.device))
        # A batch in which every channel is dead may reach no weight.
        if total.requires_grad:
            total.backward()
        self.optimisers.step(progress)
        return terms

    @property
    def learners(self) -> dict[str, nn.Module]:
        """The networks that change, by role."""
        networks = {"student": self.task.student}
        if self.task.teacher is not None and self.task.distiller.trains_teacher:
            networks["teacher"] = self.task.teacher
        return networks

    def set_training_mode(self) -> None:
        self.task.student.train()
        if self.task.teacher is not None:
            self.task.teacher.train(self.task.distiller.trains_teacher)

    def _is_validated(self, pass_index: int) -> bool:
        """Return whether this pass ends a tenth of the training, and so is validated."""
        return (
            pass_index + 1
        ) * _VALIDATIONS // self.passes > pass_index * _VALIDATIONS // self.passes

    def _validate(self, record: PassRecord, pass_index: int) -> None:
        """Validate each network that learns, and write its scores and mean graph into `record`.

        "liveliness" is how much the learned channel graph varies between epochs.
        """
        record["graphs"] = {}
        record["liveliness"] = {}
        for role, network in self.learners.items():
            validation = self.task.validate(network)
            if validation is None:
                return
            score = float(np.nan_to_num(macro_f1(validation.confusion)))
            if role == "student":
                record["student"] = score
                record["log_losses"] = validation.log_losses
            else:
                record["teacher"] = score
            adjacency = validation.adjacency
            if adjacency is None:
                continue
            variability = graph_variability(adjacency)
            if variability:
                record["liveliness"][role] = variability
                record["graphs"][role] = adjacency.mean(0).astype(float).round(4).tolist()
        record["eligible"] = pass_index + 1 >= _ELIGIBLE_FROM * self.passes

    def _keep_if_best(self, checkpoint: Checkpoint, record: PassRecord) -> None:
        """Copy the current weights into the checkpoint, if `record` is its best pass so far."""
        if checkpoint.kept_pass is record:
            for role, network in self.learners.items():
                checkpoint.states[f"best {role}"] = cpu_copy(network.state_dict())

    @property
    def _stateful_parts(self) -> dict[str, nn.Module | Optimisers]:
        """Return by name the modules and optimisers whose states a checkpoint holds."""
        regressor = self.task.distiller.regressor
        return {**self.learners, "regressor": regressor, "optimisers": self.optimisers}

    def _save(self, checkpoint: Checkpoint, path: Path) -> None:
        """Write the checkpoint with the current states of the networks and optimisers."""
        for name, part in self._stateful_parts.items():
            state = part.state_dict()
            # A regressor whose term is switched off never gets its weights.
            if not any(map(nn.parameter.is_lazy, state.values())):
                checkpoint.states[name] = state
        checkpoint.save(path)

    def _resume(self, path: Path | None) -> Checkpoint:
        """Restore the networks and optimisers from the checkpoint at `path`, or start a new one."""
        checkpoint = Checkpoint.load(path) if path and path.exists() else Checkpoint()
        for name, part in self._stateful_parts.items():
            if name in checkpoint.states:
                part.load_state_dict(checkpoint.states[name])
        return checkpoint
