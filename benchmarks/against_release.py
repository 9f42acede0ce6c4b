"""`train` with the default model on real band powers, against an earlier commit and a busy core.

python benchmarks/against_release.py [COMMIT]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import COMMAND, DEVELOPMENT, ROOT, nights_of, process, released

REPEATS = 3
data = nights_of("development", DEVELOPMENT)


def seconds(source: Path, *flags: object) -> float:
    """The whole command, with the package in `source`."""
    os.environ["PYTHONPATH"] = str(source)
    with tempfile.TemporaryDirectory() as out:
        return process(*COMMAND, "train", data, "--out", out, "--passes", 10, *flags).seconds


def race(arms: dict[str, tuple[object, ...]]) -> None:
    """In turns, so that a change of the machine's pace hits both."""
    rounds = [[seconds(*arm) for arm in arms.values()] for _ in range(REPEATS)]
    first, second = (min(times) for times in zip(*rounds, strict=True))
    names = list(arms)
    print(f"{names[0]} {first:.1f} s, {names[1]} {second:.1f} s: {first / second:.2f}", flush=True)


commit = sys.argv[1] if len(sys.argv) > 1 else "b8804da"
release = released(commit)
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    race({"now": (ROOT,), commit: (release,)})
    race({"one thread: now": (ROOT, "--threads", 1), commit: (release, "--threads", 1)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            race({"a core busy: default": (ROOT,), "--threads 1": (ROOT, "--threads", 1)})
        finally:
            busy.kill()
