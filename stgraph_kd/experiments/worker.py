"""One process's share of the jobs. Each is trained once, however many ask and however they die."""

from collections.abc import Iterable
from contextlib import suppress

from filelock import Timeout

from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import Job
from stgraph_kd.experiments.store import JobStore
from stgraph_kd.experiments.trainers import build_trainer
from stgraph_kd.progress import log
from stgraph_kd.training.checkpoint import Checkpoint, describe_scores
from stgraph_kd.training.tensorboard_logger import Judge, fit_with_logs


class Worker:
    def __init__(self, experiment: Experiment, *, draws_bars: bool = True) -> None:
        self.experiment = experiment
        self.store = JobStore(experiment)
        self.draws_bars = draws_bars

    def complete(self, *jobs: Job) -> None:
        """Train these jobs and their teachers, or wait for the workers that are training them."""
        for job in jobs:
            if self.store.is_done(job):
                continue
            self.train_unclaimed(job.teachers)
            self.complete(*job.teachers)
            with self.store.lock(job.name):
                self._train_and_tell(job)

    def train_unclaimed(self, jobs: Iterable[Job]) -> None:
        """Train those jobs that nobody else is training, and that need not wait for a teacher."""
        for job in jobs:
            if self.store.is_done(job) or not all(map(self.store.is_done, job.teachers)):
                continue
            with suppress(Timeout), self.store.lock(job.name).acquire(blocking=False):
                self._train_and_tell(job)

    def train(self, job: Job, judge: Judge | None = None) -> Checkpoint:
        """Train a job whose lock is held and whose teachers are done. See `fit_with_logs`."""
        if self.store.is_done(job):
            return self.store.load(job)
        if self.experiment.design(job.role).is_frozen:
            network = build_trainer(self.experiment, job).task.student
            self.store.save(job, result := Checkpoint({"student": network.state_dict()}))
            return result
        teachers = [self.store.network(teacher) for teacher in job.teachers]
        result = fit_with_logs(
            build_trainer(self.experiment, job, teachers),
            self.experiment.run.path / "tensorboard" / job.name,
            role=job.role,
            judge=judge,
            pictures=self.experiment.settings.report and self.experiment.command != "compare",
            checkpoint=self.store.checkpoint_path(job),
            label=job.name if self.draws_bars else None,
        )
        self.store.save(job, result)
        return result

    def _train_and_tell(self, job: Job) -> None:
        if self.store.is_done(job):  # Another worker finished it while we waited for its lock.
            return
        result = self.train(job)
        outcome = "kept as it is"
        if result.history:
            outcome = describe_scores(result.kept) if job.validation else "trained"
        log.info(f"{job.name}: {outcome}")
