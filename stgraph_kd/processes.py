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
    """Yield a pool of `size` processes, started at once. Leaving the block kills them."""
    pool = loky.ProcessPoolExecutor(size, initializer=_watch_parent, initargs=(os.getpid(),))
    try:
        with _ignoring_ctrl_c():
            pool.submit(int)  # The first task starts all processes.
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _watch_parent(parent: int) -> None:
    """Start a thread that ends this process when the process `parent` ends."""
    threading.Thread(target=_wait_for_parent_and_exit, args=[parent], daemon=True).start()


def _wait_for_parent_and_exit(parent: int) -> None:
    # On Windows, `os.getppid` goes on naming a parent that has died.
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Ignore Ctrl-C in the block, so that processes started there never print its traceback."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, previous_handler)
        yield
