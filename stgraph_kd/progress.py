"""The package's logger and progress bars, which write to standard error."""

import logging
import sys
import threading
from typing import Any

from tqdm import tqdm

log = logging.getLogger("stgraph_kd")


class _Bar(tqdm):
    """A tqdm bar with a thread lock. The default lock is a semaphore that a killed worker leaks."""


_Bar.set_lock(threading.RLock())


class _TqdmLogHandler(logging.Handler):
    """Writes log messages above the progress bars, without breaking them."""

    def emit(self, record: logging.LogRecord) -> None:
        _Bar.write(self.format(record), file=sys.stderr)


log.addHandler(_TqdmLogHandler())
if log.level == logging.NOTSET:  # The caller may have chosen a level before this import.
    log.setLevel(logging.INFO)
log.propagate = False


def progress_bar(total: int, label: str, unit: str, *, shown: bool = True) -> Any:
    """Return a tqdm bar that shows only on a terminal, and only if INFO messages are logged."""
    shown = shown and log.isEnabledFor(logging.INFO)
    return _Bar(total=total, desc=label, unit=unit, leave=False, disable=None if shown else True)
