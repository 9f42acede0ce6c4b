"""The same plan, followed by several processes that share out its jobs."""

import ctypes
import os
import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import loky
import torch

from stgraph_kd.config import Sharing
from stgraph_kd.workflows.experiment import Experiment, choose_device
from stgraph_kd.workflows.jobs import Workshop

_MOST_WORKERS_BY_DEFAULT = 4


def worker_count(experiment: Experiment) -> int:
    settings = experiment.settings
    if not isinstance(settings, Sharing):
        return 1
    on_cpu = choose_device(settings.device).type == "cpu"
    return settings.workers or (min(loky.cpu_count(), _MOST_WORKERS_BY_DEFAULT) if on_cpu else 1)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's memory, which costs a quarter of the step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)


@contextmanager
def computing(experiment: Experiment) -> Iterator[None]:
    """Set torch up for repeatable training, and leave the caller's state as it was."""
    _keep_freed_memory()
    before = torch.get_num_threads()
    torch.set_num_threads(
        experiment.settings.threads or max(1, loky.cpu_count() // worker_count(experiment))
    )
    try:
        with (
            torch.random.fork_rng(devices=range(torch.cuda.device_count())),
            torch.backends.cudnn.flags(enabled=True, deterministic=True),
        ):
            yield
    finally:
        torch.set_num_threads(before)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _help(experiment: Experiment, plan: Callable[[Workshop], None], parent: int) -> None:
    threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    with computing(experiment):
        plan(Workshop(experiment, first=False))


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Processes started here stay so. Their parent stops them, without a traceback from each."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, before)
        yield


def follow(experiment: Experiment, plan: Callable[[Workshop], None]) -> None:
    """Follow `plan` here and in the helpers, until it ends here.

    A plan ends only when all its jobs are done, so what a failed helper leaves is done here.
    """
    helpers = worker_count(experiment) - 1
    pool = loky.ProcessPoolExecutor(helpers) if helpers else None
    try:
        with _deaf_to_ctrl_c():
            for _ in range(helpers):
                assert pool
                pool.submit(_help, experiment, plan, os.getpid())
        plan(Workshop(experiment))
    finally:
        if pool:
            pool.shutdown(kill_workers=True)
