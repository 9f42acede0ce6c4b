"""What the benchmarks share: their folders, and the timing of whole processes."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("SHARED", ROOT.parent / "shared"))
BANDS = SHARED / "data/sleep-edf-bands"
#: Runs are kept here, so that a benchmark that is stopped goes on. Delete it to measure anew.
WORK = Path(os.environ.get("BENCHMARK_WORK", ROOT / "runs/benchmarks"))
PEERS = ROOT / ".venv-peers/bin/python"
SEEDS = range(int(os.environ.get("SEEDS", "3")))
CORES = int(os.environ.get("CORES", "2"))
COMMAND = (sys.executable, "-m", "stgraph_kd")


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def process(*command: object, **options: Any) -> Cost:
    """The wall time and peak memory of a whole process."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            output.seek(0)
            raise SystemExit(output.read())
    return Cost(seconds, usage.ru_maxrss / 1024)


def seconds_of(action: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def subject_of(path: Path) -> str:
    return path.name[3:5]


SUBJECTS = sorted({subject_of(path) for path in BANDS.glob("SC*.npz")})
ASIDE = SUBJECTS[::4]
DEVELOPMENT = [subject for subject in SUBJECTS if subject not in ASIDE]


def linked(name: str, files: list[Path]) -> Path:
    folder = WORK / name
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path.resolve())
    return folder


def nights_of(name: str, subjects: list[str]) -> Path:
    return linked(name, [path for path in BANDS.glob("SC*.npz") if subject_of(path) in subjects])


def simulated(name: str, **options: object) -> Path:
    """In a process of its own: a child's peak memory starts from that of its parent."""
    if not (WORK / name).exists():
        flags = [
            part for key, value in options.items() for part in (f"--{key}", *str(value).split())
        ]
        process(*COMMAND, "simulate", WORK / name, *flags)
    return WORK / name


def electrodes(count: int) -> list[str]:
    """Names of the 10-05 system, spread over the head."""
    rows = "AF", "AFF", "F", "FFC", "FC", "FCC", "C", "CCP", "CP", "CPP", "P", "PPO", "PO"
    places = "z", *"123456", *(f"{number}h" for number in "123456")
    names = [row + place for row in rows for place in places]
    return [names[index * len(names) // count] for index in range(count)]


def released(commit: str) -> Path:
    """A folder for `PYTHONPATH` that holds the package as it was at a commit."""
    if not (folder := WORK / commit).exists():
        archive = subprocess.check_output(["git", "archive", commit, "stgraph_kd"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def waveforms(name: str, subjects: list[str] | None = None) -> Path:
    """Real waveforms as EDF nights: `sleep-edf-excerpts` or `ucddb-epochs`."""
    if not (folder := WORK / name).exists():
        process(
            sys.executable, SHARED / "tools/waveforms_to_edf.py", SHARED / "data" / name, folder
        )
    if subjects is None:
        return folder
    files = [path for path in folder.iterdir() if subject_of(path) in subjects]
    return linked(f"{name}-of-{len(subjects)}", files)


def trained(name: str, data: Path, *flags: object, commit: str | None = None) -> list[Path]:
    """The runs of `train`, one for each seed, by this code or by that of a commit."""
    source = released(commit) if commit else ROOT
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}

    def run(seed: int) -> Path:
        out = WORK / f"{name}-{seed}".replace(" ", "-")
        if not (out / "results.json").exists():
            own = [str(flag).replace("SEED", str(seed)) for flag in flags]
            command = *COMMAND, "train", data, "--out", out, "--seed", seed, "--threads", 1, *own
            process(*command, env=environment, cwd=source)
        return out

    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(run, SEEDS))


def subjects_in(folder: Path) -> list[str]:
    return sorted({subject_of(path) for path in folder.iterdir()})


def show(title: str, values: Sequence[float], digits: int = 2) -> None:
    each = ", ".join(f"{value:.{digits}f}" for value in values)
    print(f"{title}: {sum(values) / len(values):.{digits}f} ({each})", flush=True)
