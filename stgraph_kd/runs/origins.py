"""Finds the run that an exported model or a staged CSV table came from.

These files are passed around, so they name no path or subject. But a test must leave out the
subjects that the run was trained on. So the origin is noted in the cache, and in the ledger of the
folder that `stage` writes.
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

# A table is recognised by the confidence in this many rows, even after a spreadsheet's rounding.
_ROWS_COMPARED = 40
_ROUNDING_TOLERANCE = 0.01
# An installation for staging alone lacks the cache's packages.
_CACHE_ERRORS = (OSError, ImportError)


def note_origin(model: bytes, run: Run) -> None:
    """Record in the cache which run an exported model came from."""
    with suppress(OSError):  # The note only saves the user a flag.
        write_file(_origin_file(digest(model)), os.fsencode(run.path.resolve()), durable=False)


def find_origin(model: Path, trained_in: str | PathLike[str] | None) -> Run:
    """Return a model's run: `trained_in`, or else the model's folder, or else the cache's note."""
    if trained_in is not None:
        return open_run(trained_in)
    with suppress(InputError):
        return open_run(model.parent)
    with suppress(InputError, *_CACHE_ERRORS):
        return open_run(os.fsdecode(_origin_file(digest(model.read_bytes())).read_bytes()))
    raise InputError(
        f"{model} does not say whom it has seen, and they must be left out. Give its run as "
        "--trained-in RUN."
    )


def note_table(probabilities: Samples, run: Run) -> None:
    """Record in the cache which run gave these probabilities, so that their table can be moved."""
    line = json.dumps([str(run.path.resolve()), _sample_confidences(probabilities).tolist()])
    with suppress(*_CACHE_ERRORS):
        path = _origin_file(len(probabilities))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"{line}\n")


def trace_tables(predictions: Sequence[ExternalPrediction]) -> tuple[SubjectHistory, list[Path]]:
    """Return the subjects seen by the runs that wrote these tables, and the untraced tables."""
    histories: dict[Path, SubjectHistory | None] = {}
    untraced = []
    for prediction in predictions:
        if not prediction.is_from_stage_command:
            continue
        paths = {*_runs_in_ledger(prediction.files[0]), *_runs_in_cache(prediction.probabilities)}
        histories |= {path: _try_load_history(path) for path in sorted(paths - histories.keys())}
        if not any(histories[path] for path in paths):
            untraced.append(prediction.files[0])
    history = SubjectHistory()
    for run_history in filter(None, histories.values()):
        history = history.merged_with(run_history)
    return history, untraced


def _try_load_history(path: Path) -> SubjectHistory | None:
    """Return the subjects that the run at `path` has seen, or None if it cannot be opened."""
    try:
        return load_history(open_run(path))
    except InputError:
        return None


def _runs_in_ledger(table: Path) -> Iterator[Path]:
    """Yield the folder of the run whose model staged the night in the file `table`, if known.

    The ledger is an SQLite file in which `stage` lists its outputs, each with a JSON note.
    """
    if (table.parent / LEDGER).exists():
        with suppress(OSError), open_ledger(table.parent) as ledger:
            note = ledger.note_of(f"{table.stem.removesuffix('.predicted')}.csv")
            run = json.loads(note or "{}").get("run")
            if run:
                yield Path(run)


def _runs_in_cache(probabilities: Samples) -> Iterator[Path]:
    """Yield the folder of each run whose model gave these probabilities [epoch, stage].

    The cache keeps a sample of the confidences of each staged night, with its run's folder.
    """
    confidences = _sample_confidences(probabilities)
    with suppress(OSError, ValueError):
        for line in _origin_file(len(probabilities)).read_text().splitlines():
            run, noted = json.loads(line)
            # A scorer may have struck some rows out.
            if np.mean(np.abs(confidences - noted) <= _ROUNDING_TOLERANCE) > 0.8:
                yield Path(run)


def _sample_confidences(probabilities: Samples) -> Samples:
    """Return the largest probability of 40 epochs that are spread evenly over the night."""
    rows = np.linspace(0, len(probabilities) - 1, _ROWS_COMPARED).astype(int)
    return probabilities[rows].max(1).astype(float).round(3)


def _origin_file(key: object) -> Path:
    """Return the path of the cache file that says which run a model or a staged night came from.

    `key` is the hash of an exported model, or a staged night's number of epochs.
    """
    from stgraph_kd import cache

    return cache.entry(key, "origin", suffix=".hash")
