"""Every command and its Python call, from 2 to 128 channels and from 10 to 1,000 nights.

Simulated two-hour nights of EDF. A command is a whole process. A call runs in a process that has
imported what it needs. Each of the two begins with an empty cache, which `train` then fills.

python benchmarks/commands.py [CHANNELSxNIGHTS ...]
"""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from common import COMMAND, WORK, electrodes, process, seconds_of

import stgraph_kd
from stgraph_kd.config.parsing import flag

HOURS = 2


class Call(NamedTuple):
    command: str
    arguments: tuple[Path, ...]
    options: dict[str, Any]


def calls(folder: Path, channels: int, nights: int, other_run: Path) -> Iterator[Call]:
    data = folder / "nights"
    run = folder / "train"
    size = {"subjects": nights, "hours": HOURS, "channels": electrodes(channels)}
    yield Call("simulate", (data,), size | {"seed": 1})
    yield Call("inspect", (data,), {})
    yield Call("train", (data,), {"out": run, "passes": 2})
    short = {"passes": 1, "student_passes": 1, "teachers": 1}
    yield Call("tune", (data,), short | {"out": folder / "tune", "trials": 4})
    one_method = {"out": folder / "compare", "methods": ["mutual"], "folds": 2, "seeds": 1}
    yield Call("compare", (data,), short | one_method)
    yield Call("evaluate", (other_run / "student.onnx", data), {"out": folder / "evaluate"})
    yield Call("stage", (run, data), {"out": folder / "stage"})
    yield Call("export", (run,), {"out": folder / "student.onnx"})
    yield Call("report", (run,), {})


def as_command(call: Call) -> str:
    flags = []
    for name, value in call.options.items():
        flags += [flag(name), *(value if isinstance(value, list) else [value])]
    return str(process(*COMMAND, call.command, *call.arguments, *flags))


def in_python(call: Call) -> str:
    warnings.simplefilter("ignore", stgraph_kd.InputWarning)
    logging.getLogger("stgraph_kd").setLevel(logging.ERROR)
    function = getattr(stgraph_kd, "study" if call.command == "tune" else call.command)
    function = getattr(function, "write", function)
    return f"{seconds_of(partial(function, *call.arguments, **call.options)):.2f} s"


def measure(scratch: Path, channels: int, nights: int) -> None:
    os.environ["STGRAPH_KD_CACHE"] = str(scratch)
    others = scratch / "others"
    other_run = scratch / "other-run"
    as_command(
        Call("simulate", (others,), {"subjects": 3, "hours": 1, "channels": electrodes(channels)})
    )
    as_command(Call("train", (others,), {"out": other_run, "passes": 1, "method": "scratch"}))
    rows: dict[str, list[str]] = {}
    for interface in (as_command, in_python):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            os.environ["STGRAPH_KD_CACHE"] = folder
            # This process stays small, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as python:
                for call in calls(Path(folder), channels, nights, other_run):
                    timed = python.submit(interface, call).result()
                    rows.setdefault(call.command, []).append(timed)
    print(f"{channels} channels, {nights} nights:")
    for command, (whole, call) in rows.items():
        print(f"  {command}: {whole}; in Python {call}", flush=True)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    print(f"--help: {min(process(*COMMAND, 'tune', '--help') for _ in range(3))}")
    for size in sys.argv[1:] or ("2x10", "128x10", "2x1000"):
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            measure(Path(scratch), *map(int, size.split("x")))
