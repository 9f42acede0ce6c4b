"""Where the results of jobs are stored, and the locks that show which jobs are being trained.

A job's result is one file, written atomically. The system frees the lock of a killed process.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from filelock import FileLock
from torch import nn

from stgraph_kd.experiment.jobs import Job, Role
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import Checkpoint, StateDict
from stgraph_kd.training.trainer import Trainer


class TrainerFactory[N: nn.Module](Protocol):
    """Builds the networks and trainer of a job, for sleep staging or for a user's models."""

    @property
    def run(self) -> Run: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def workers(self) -> int: ...

    @property
    def draws_pictures(self) -> bool: ...

    def threads_for(self, job: Job) -> int: ...

    def given_weights(self, job: Job) -> StateDict | None:
        """Return the weights of a job whose network is trained already, or None."""

    def student_parameters(self, job: Job) -> int: ...

    def build_network(self, job: Job, role: Role) -> N: ...

    def build_trainer(self, job: Job, teachers: Sequence[N] = ()) -> Trainer:
        """Return a job's trainer. `teachers` are the trained networks of `job.teachers`."""


@dataclass(frozen=True)
class JobStore[N: nn.Module]:
    """The checkpoints, results and locks of jobs, in the folder `work` of a run."""

    trainer_factory: TrainerFactory[N]

    def lock(self, name: str) -> FileLock:
        return FileLock(self._path(name, ".lock"))

    def is_done(self, job: Job) -> bool:
        return self._result_path(job).exists()

    def checkpoint_path(self, job: Job) -> Path:
        return self._path(job.name, ".checkpoint")

    def save(self, job: Job, result: Checkpoint) -> None:
        result.save(self._result_path(job))
        self.discard_checkpoint(job)

    def load(self, job: Job) -> Checkpoint:
        return Checkpoint.load(self._result_path(job))

    def network(self, job: Job) -> N:
        """Return the network that a finished job has trained, in evaluation mode."""
        return self._restore_network(job, job.role, self.load(job).states["student"])

    def teachers(self, job: Job) -> list[N]:
        """Return the teachers as a finished job left them."""
        state = self.load(job).states.get("teacher")
        if state:
            return [self._restore_network(job, "teacher", state)]
        return [self.network(teacher) for teacher in job.teachers]

    def discard_checkpoint(self, job: Job) -> None:
        self.checkpoint_path(job).unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        """Delete the weights of the job `name`, and of its repeats, such as `refit-name`."""
        for suffix in (".safetensors", ".checkpoint"):
            own = self._path(name, suffix)
            for path in (own, *own.parent.glob(f"*-{own.name}")):
                path.unlink(missing_ok=True)

    def _restore_network(self, job: Job, role: Role, state: StateDict) -> N:
        """Build the teacher or student of a training, load `state`, and return it in eval mode."""
        network = self.trainer_factory.build_network(job, role)
        network.load_state_dict(state)
        return network.to(self.trainer_factory.device).eval()

    def _result_path(self, job: Job) -> Path:
        """Return the path of the file that holds the weights of the finished training `job`."""
        return self._path(job.name, ".safetensors")

    def _path(self, name: str, suffix: str) -> Path:
        """Return a path in the run's folder `work`, which holds checkpoints and trained weights."""
        return self.trainer_factory.run.path / "work" / f"{name}{suffix}"
