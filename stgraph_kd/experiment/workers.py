"""Worker processes that share jobs through file locks. Each job is trained once, despite kills."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress

import torch
from filelock import Timeout
from loky.process_executor import ShutdownExecutorError
from torch import nn

from stgraph_kd.experiment.job_store import JobStore, TrainerFactory
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.processes import process_pool
from stgraph_kd.progress import log
from stgraph_kd.training.checkpoint import Checkpoint, describe_scores
from stgraph_kd.training.tensorboard_logger import TensorBoardLogger
from stgraph_kd.training.torch_state import training_state
from stgraph_kd.training.trainer import Callback


class Worker[N: nn.Module]:
    """Trains jobs in this process, and shares them with other workers through a `JobStore`."""

    def __init__(self, trainer_factory: TrainerFactory[N], *, draws_bars: bool = True) -> None:
        self.trainer_factory = trainer_factory
        self.store = JobStore(trainer_factory)
        self.draws_bars = draws_bars

    def ensure_trained(self, *jobs: Job) -> None:
        """Train these jobs and their teachers, or wait for the workers that are training them."""
        self.train_unclaimed(teacher for job in jobs for teacher in job.teachers)
        self.train_unclaimed(jobs)
        for job in jobs:
            if not self.store.is_done(job):
                self.ensure_trained(*job.teachers)
                with self.store.lock(job.name):
                    self._train_and_log(job)

    def train_unclaimed(self, jobs: Iterable[Job]) -> None:
        """Train those jobs that nobody else is training, and that need not wait for a teacher."""
        for job in jobs:
            if self.store.is_done(job) or not all(map(self.store.is_done, job.teachers)):
                continue
            with suppress(Timeout), self.store.lock(job.name).acquire(blocking=False):
                self._train_and_log(job)

    def train(self, job: Job, callbacks: Sequence[Callback] = ()) -> Checkpoint:
        """Train a job whose lock is held and whose teachers are done."""
        if self.store.is_done(job):
            return self.store.load(job)
        torch.set_num_threads(self.trainer_factory.threads_for(job))
        weights = self.trainer_factory.given_weights(job)
        if weights is not None:
            result = Checkpoint({"student": weights})
        else:
            teachers = [self.store.network(teacher) for teacher in job.teachers]
            trainer = self.trainer_factory.build_trainer(job, teachers)
            with self._logger(job) as logger:
                result = trainer.fit(
                    [logger, *callbacks],
                    path=self.store.checkpoint_path(job),
                    label=job.name if self.draws_bars else None,
                )
        self.store.save(job, result)
        return result

    def _logger(self, job: Job) -> TensorBoardLogger:
        """Return a new TensorBoard logger for the training `job`, in a folder of its name."""
        folder = self.trainer_factory.run.path / "tensorboard" / job.name
        pictures = self.trainer_factory.draws_pictures
        return TensorBoardLogger(folder, job.role, is_trial=job.is_trial, pictures=pictures)

    def _train_and_log(self, job: Job) -> None:
        """Train the network of `job`, unless that is done, and log its validation scores."""
        if self.store.is_done(job):  # Another worker finished it while we waited for its lock.
            return
        result = self.train(job)
        outcome = "kept as it is"
        if result.history:
            outcome = describe_scores(result.kept_pass) if result.validations else "trained"
        log.info(f"{job.name}: {outcome}")


@contextmanager
def worker_pool[N: nn.Module](
    trainer_factory: TrainerFactory[N], work: Callable[[Worker[N]], object]
) -> Iterator[Worker[N]]:
    """Yield this process's worker, while helper processes each call `work` with their own.

    The caller must call `work` too. That call returns only when all jobs are done, so it also
    trains whatever a failed helper has left.
    """
    with ExitStack() as stack:
        helpers = trainer_factory.workers - 1
        if helpers:
            pool = stack.enter_context(process_pool(helpers))
            for _ in range(helpers):
                helper = pool.submit(_run_helper, trainer_factory, work, log.level)
                helper.add_done_callback(_log_helper_failure)
        yield Worker(trainer_factory)


def _run_helper[N: nn.Module](
    trainer_factory: TrainerFactory[N], work: Callable[[Worker[N]], object], log_level: int
) -> None:
    """Set up torch and logging in a helper process, and call `work` with a new worker.

    A worker trains those of the run's networks that no other process has claimed.
    """
    log.setLevel(log_level)
    with training_state(trainer_factory.device):
        work(Worker(trainer_factory, draws_bars=False))


def _log_helper_failure(helper: Future[None]) -> None:
    error = None if helper.cancelled() else helper.exception()
    if error and not isinstance(error, ShutdownExecutorError):
        log.warning(f"A worker stopped, and the others take over. {type(error).__name__}: {error}")
