"""The run that an exported file came from.

The file itself names no path and no subject. So the cache remembers, for `evaluate`, which must
know whom the student has seen.
"""

import os
from contextlib import suppress
from os import PathLike
from pathlib import Path

from stgraph_kd.errors import InputError
from stgraph_kd.files import write_file
from stgraph_kd.ownership import digest
from stgraph_kd.runs.folder import Run, open_run


def note_origin(model: bytes, run: Run) -> None:
    with suppress(OSError):  # The note only saves the user a flag.
        write_file(_note(model), os.fsencode(run.path.resolve()), durable=False)


def find_origin(model: Path, given: str | PathLike[str] | None) -> Run:
    if given is not None:
        return open_run(given)
    with suppress(InputError):
        return open_run(model.parent)
    with suppress(InputError, OSError):
        return open_run(os.fsdecode(_note(model.read_bytes()).read_bytes()))
    raise InputError(
        f"{model} does not say whom it has seen, and they must be left out. Give its run as "
        "--trained-in RUN."
    )


def _note(model: bytes) -> Path:
    from stgraph_kd import cache

    return cache.entry(digest(model), "origin", suffix=".hash")
