"""The results of an experiment's jobs, and the locks that say who is training which.

A job's result is one file, written whole. The system frees the lock of a process that is killed.
"""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors.torch import load_file

from stgraph_kd.experiments.design import Role
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import Job
from stgraph_kd.models import Network
from stgraph_kd.training.checkpoint import Checkpoint, State


@dataclass(frozen=True)
class JobStore:
    experiment: Experiment

    def lock(self, name: str) -> FileLock:
        return FileLock(self._path(name, ".lock"))

    def is_taken(self, job: Job) -> bool:
        try:
            with self.lock(job.name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def is_done(self, job: Job) -> bool:
        return self.experiment.design(job.role).is_trained or self._result_path(job).exists()

    def checkpoint_path(self, job: Job) -> Path:
        return self._path(job.name, ".checkpoint")

    def save(self, job: Job, result: Checkpoint) -> None:
        result.save(self._result_path(job))
        self.discard_checkpoint(job)

    def load(self, job: Job) -> Checkpoint:
        design = self.experiment.design(job.role)
        if design.is_trained and (weights := design.weights_of(job.member)):
            return Checkpoint({"student": load_file(weights)})
        return Checkpoint.load(self._result_path(job))

    def network(self, job: Job) -> Network:
        """The one that a finished job is for."""
        return self._network(job, job.role, self.load(job).states["student"])

    def teachers(self, job: Job) -> list[Network]:
        """As a finished job left them."""
        if state := self.load(job).states.get("teacher"):
            return [self._network(job, "teacher", state)]
        return [self.network(teacher) for teacher in job.teachers]

    def discard_checkpoint(self, job: Job) -> None:
        self.checkpoint_path(job).unlink(missing_ok=True)

    def forget(self, job: Job) -> None:
        self._result_path(job).unlink(missing_ok=True)
        self.discard_checkpoint(job)

    def _network(self, job: Job, role: Role, state: State) -> Network:
        experiment = self.experiment.with_student_width(job.hyperparameters.student_width)
        network = experiment.design(role).build()
        network.load_state_dict(state)
        return network.to(self.experiment.device).eval()

    def _result_path(self, job: Job) -> Path:
        return self._path(job.name, ".safetensors")

    def _path(self, name: str, suffix: str) -> Path:
        return self.experiment.run.path / "work" / f"{name}{suffix}"
