"""One plan, followed by several processes that share out its jobs."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

import loky
import torch
from loky.process_executor import ShutdownExecutorError

from stgraph_kd.config import Sharing
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.worker import Worker
from stgraph_kd.progress import log
from stgraph_kd.training.torch_state import training_state

_MOST_WORKERS_BY_DEFAULT = 4


def worker_count(settings: Sharing, device: torch.device) -> int:
    if settings.workers:
        return settings.workers
    return min(loky.cpu_count(), _MOST_WORKERS_BY_DEFAULT) if device.type == "cpu" else 1


def thread_count(experiment: Experiment) -> int:
    if experiment.settings.threads:
        return experiment.settings.threads
    if experiment.teacher.has_large_steps or experiment.student.has_large_steps:
        return max(1, loky.cpu_count() // experiment.workers)
    # More threads do not speed small operations up, and all wait when another program takes a core.
    return 1


def on_all_workers[T](experiment: Experiment, plan: Callable[[Worker], T]) -> T:
    """Follow `plan` here and in helper processes, and return what it returns here.

    A plan ends only when all its jobs are done, so what a failed helper leaves is done here.
    """
    with ExitStack() as stack:
        if helpers := experiment.workers - 1:
            pool = loky.ProcessPoolExecutor(helpers)
            stack.callback(pool.shutdown, kill_workers=True)
            with _deaf_to_ctrl_c():
                for _ in range(helpers):
                    helper = pool.submit(_help, experiment, plan, os.getpid(), log.level)
                    helper.add_done_callback(_tell_of_failure)
        return plan(Worker(experiment))


def _help(
    experiment: Experiment, plan: Callable[[Worker], object], parent: int, level: int
) -> None:
    threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    log.setLevel(level)
    with training_state(experiment.device):
        torch.set_num_threads(thread_count(experiment))
        plan(Worker(experiment, draws_bars=False))


def _tell_of_failure(helper: Future[None]) -> None:
    error = None if helper.cancelled() else helper.exception()
    if error and not isinstance(error, ShutdownExecutorError):
        log.warning(f"A worker stopped, and the others take over. {type(error).__name__}: {error}")


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Processes started here stay so. Their parent stops them, without a traceback from each."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, before)
        yield
