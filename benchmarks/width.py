"""Every command, from small to large input, to show where time grows faster than the data.

Whole processes on simulated data, so each time includes imports, export and the report.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import COMMAND, WORK, process, seconds_of

from stgraph_kd.config import TrainSettings
from stgraph_kd.distill import METHODS
from stgraph_kd.experiments.jobs import single_student_job
from stgraph_kd.experiments.opening import estimate_seconds
from stgraph_kd.experiments.planning import open_experiment
from stgraph_kd.losses import DIVERGENCES
from stgraph_kd.models import MODELS
from stgraph_kd.simulation import simulate

ROWS = ("AF", "F", "FC", "C", "CP", "P", "PO")
ELECTRODES = [f"{row}{place}" for place in "3412z56789" for row in ROWS]


def feature_nights(folder: Path, nights: int, first: int = 0) -> Path:
    folder.mkdir()
    for number in range(first, first + nights):
        rng = np.random.default_rng(number)
        stages = np.repeat(rng.integers(5, size=48), 20)
        features = np.eye(10)[stages][:, None] + rng.normal(size=(960, 3, 10))
        names = np.array(["W", "N1", "N2", "N3", "REM"])[stages]
        np.savez(
            folder / f"{number}.npz",
            features=features.astype("f"),
            channels=ELECTRODES[:3],
            stages=names,
            subject=f"s{number}",
        )
    return folder


def commands(scratch: Path) -> None:
    print(f"--help: {min(process(*COMMAND, 'tune', '--help').seconds for _ in range(3)):.2f} s")
    for nights in (10, 1000):
        data = feature_nights(scratch / f"{nights}", nights)
        run = scratch / f"run-{nights}"
        calls = {
            "inspect": ("inspect", data),
            "train, one pass": ("train", data, "--out", run, "--passes", 1, "--threads", 1),
            "evaluate": ("evaluate", run, feature_nights(scratch / f"new-{nights}", nights, 5000)),
            "stage": ("stage", run, data, "--out", scratch / f"staged-{nights}"),
            "export": ("export", run, "--out", scratch / f"{nights}.onnx"),
        }
        print(
            f"{nights} nights:",
            "; ".join(
                f"{name} {process(*COMMAND, *call).seconds:.1f} s" for name, call in calls.items()
            ),
            flush=True,
        )


def steps(scratch: Path) -> None:
    """Milliseconds of training for 1,000 epochs, on one thread."""

    def milliseconds(data: Path, **options: object) -> str:
        settings = TrainSettings(passes=1, threads=1, **options)
        with open_experiment("train", [data], scratch / "unused", settings) as experiment:
            job = replace(single_student_job(experiment, "job"), teacher=None)
            epochs = sum(map(len, experiment.nights_of(job.train)))
            return f"{1e6 * estimate_seconds(experiment, job) / epochs:.0f}"

    for channels in (2, 8, 64):
        data = scratch / f"channels-{channels}"
        seconds = seconds_of(
            lambda data=data, names=ELECTRODES[:channels]: simulate(
                data, subjects=3, hours=2, channels=names
            )
        )
        print(f"{channels} channels, simulated in {seconds:.1f} s; ms for 1,000 epochs:")
        for option, names in (("model", MODELS), ("method", METHODS), ("divergence", DIVERGENCES)):
            print(
                "  ",
                ", ".join(f"{name} {milliseconds(data, **{option: name})}" for name in names),
                flush=True,
            )


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        commands(Path(folder))
        steps(Path(folder))
