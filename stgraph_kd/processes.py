"""Helper processes that never outlive the process that started them."""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress

import loky
import psutil


@contextmanager
def process_pool(size: int) -> Iterator[Executor]:
    """Yield a pool that is starting already. Leaving the block kills whatever still runs."""
    pool = loky.ProcessPoolExecutor(size, initializer=_watch_parent, initargs=(os.getpid(),))
    try:
        with _ignoring_ctrl_c():
            pool.submit(int)  # The first task starts all processes.
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _watch_parent(parent: int) -> None:
    threading.Thread(target=_exit_after, args=[parent], daemon=True).start()


def _exit_after(parent: int) -> None:
    # On Windows, `os.getppid` goes on naming a parent that has died.
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Processes started here go on ignoring it, so that they print no traceback each."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, before)
        yield
