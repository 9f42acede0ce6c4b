"""Milliseconds to train on 1,000 simulated epochs on one thread, by model and by loss."""

import tempfile
from dataclasses import replace
from pathlib import Path

from common import WORK, electrodes, simulated

from stgraph_kd.config import TrainSettings
from stgraph_kd.distill import METHODS
from stgraph_kd.experiments.jobs import single_student_job
from stgraph_kd.experiments.opening import estimate_seconds
from stgraph_kd.experiments.planning import open_experiment
from stgraph_kd.losses import DIVERGENCES
from stgraph_kd.models import MODELS


def milliseconds(data: Path, **options: object) -> str:
    settings = TrainSettings(passes=1, threads=1, **options)
    with (
        tempfile.TemporaryDirectory(dir=WORK) as unused,
        open_experiment("train", [data], unused, settings) as experiment,
    ):
        job = replace(single_student_job(experiment, "job"), teachers=())
        epochs = sum(map(len, experiment.nights_of(job.train)))
        return f"{1e6 * estimate_seconds(experiment, job) / epochs:.0f}"


for channels in (3, 8):
    names = " ".join(electrodes(channels))
    data = simulated(f"{channels}-channels", subjects=3, hours=2, channels=names)
    print(f"{channels} channels:")
    for option, choices in (("model", MODELS), ("method", METHODS), ("divergence", DIVERGENCES)):
        times = (f"{name} {milliseconds(data, **{option: name})}" for name in choices)
        print("  ", ", ".join(times), flush=True)
