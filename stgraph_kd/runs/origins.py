"""The run that an exported file or a staged table came from.

Neither names a path or a subject, since both are passed around. But a test must know whom the run
has seen, and so the cache remembers, as does the ledger of a staged folder.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stgraph_kd.errors import InputError
from stgraph_kd.files import write_file
from stgraph_kd.io.cohorts.history import SubjectHistory
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.ownership import LEDGER, digest, open_ledger
from stgraph_kd.runs.folder import Run, open_run
from stgraph_kd.runs.seen import load_history

if TYPE_CHECKING:
    from stgraph_kd.io.external.predictions import ExternalPrediction

# A table is known again by this many rows, even if a spreadsheet has rounded them.
_ROWS_COMPARED = 40
_ROUNDING = 0.01
# An installation for staging alone lacks the cache's packages.
_NO_CACHE = (OSError, ImportError)


def note_origin(model: bytes, run: Run) -> None:
    with suppress(OSError):  # The note only saves the user a flag.
        write_file(_note(digest(model)), os.fsencode(run.path.resolve()), durable=False)


def find_origin(model: Path, given: str | PathLike[str] | None) -> Run:
    if given is not None:
        return open_run(given)
    with suppress(InputError):
        return open_run(model.parent)
    with suppress(InputError, *_NO_CACHE):
        return open_run(os.fsdecode(_note(digest(model.read_bytes())).read_bytes()))
    raise InputError(
        f"{model} does not say whom it has seen, and they must be left out. Give its run as "
        "--trained-in RUN."
    )


def note_table(probabilities: Samples, run: Run) -> None:
    """Remember that the run staged a night so, wherever its table will be moved."""
    line = json.dumps([str(run.path.resolve()), _some_rows(probabilities).tolist()])
    with suppress(*_NO_CACHE):
        path = _note(len(probabilities))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"{line}\n")


def trace_tables(predictions: Sequence[ExternalPrediction]) -> tuple[SubjectHistory, list[Path]]:
    """Whom the runs that wrote these tables have seen, and the tables whose run is not found."""
    runs: dict[Path, SubjectHistory | None] = {}
    untraced = []
    for prediction in predictions:
        if not prediction.is_from_stage_command:
            continue
        paths = {*_in_ledger(prediction.files[0]), *_in_cache(prediction.probabilities)}
        runs |= {path: _history_of(path) for path in sorted(paths - runs.keys())}
        if not any(runs[path] for path in paths):
            untraced.append(prediction.files[0])
    history = SubjectHistory()
    for each in filter(None, runs.values()):
        history = history.merged_with(each)
    return history, untraced


def _history_of(path: Path) -> SubjectHistory | None:
    try:
        return load_history(open_run(path))
    except InputError:
        return None


def _in_ledger(table: Path) -> Iterator[Path]:
    if (table.parent / LEDGER).exists():
        with suppress(OSError), open_ledger(table.parent) as ledger:
            note = ledger.note_of(f"{table.stem.removesuffix('.predicted')}.csv")
            if run := json.loads(note or "{}").get("run"):
                yield Path(run)


def _in_cache(probabilities: Samples) -> Iterator[Path]:
    own = _some_rows(probabilities)
    with suppress(OSError, ValueError):
        for line in _note(len(probabilities)).read_text().splitlines():
            run, rows = json.loads(line)
            # A scorer may have struck some rows out.
            if np.mean(np.abs(own - rows) <= _ROUNDING) > 0.8:
                yield Path(run)


def _some_rows(probabilities: Samples) -> Samples:
    """The confidence of epochs from all over the night."""
    rows = np.linspace(0, len(probabilities) - 1, _ROWS_COMPARED).astype(int)
    return probabilities[rows].max(1).astype(float).round(3)


def _note(key: object) -> Path:
    from stgraph_kd import cache

    return cache.entry(key, "origin", suffix=".hash")
