"""What the package says while it works. Results are returned; this goes to standard error."""

import logging
import sys
import threading
from typing import Any

from tqdm import tqdm

log = logging.getLogger("stgraph_kd")


class _Bar(tqdm):
    """With a lock for threads only: tqdm's own is a semaphore, which a killed worker leaks."""


_Bar.set_lock(threading.RLock())


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _Bar.write(self.format(record), file=sys.stderr)


log.addHandler(_AboveBars())
if log.level == logging.NOTSET:  # The caller may have chosen a level before this import.
    log.setLevel(logging.INFO)
log.propagate = False


def progress_bar(total: int, label: str, unit: str, *, shown: bool = True) -> Any:
    """A progress bar, on a terminal only. Setting the logger to WARNING hides it."""
    shown = shown and log.isEnabledFor(logging.INFO)
    return _Bar(total=total, desc=label, unit=unit, leave=False, disable=None if shown else True)
