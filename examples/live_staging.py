"""Train a causal student for one electrode, and stage a night as it comes. Simulated data."""

import tempfile
from pathlib import Path

import stgraph_kd
from stgraph_kd.io import read_night
from stgraph_kd.sleep import STAGES
from stgraph_kd.staging import Stager

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    lab = stgraph_kd.simulate(folder / "lab", subjects=8, hours=2)
    stgraph_kd.train(lab, folder / "run", student_channels=["F3-M2"], causal=True, passes=30)

    home = stgraph_kd.simulate(folder / "home", subjects=1, hours=2, channels=["F3-M2"], seed=1)
    night = read_night(home / "sim1-001.edf", home / "sim1-001.txt")
    stream = Stager(folder / "run/student.onnx").stream()
    right = [
        stream.push(epoch)[0] == STAGES[stage]
        for epoch, stage in zip(night.signals, night.stages, strict=True)
    ]
    print(f"accuracy of {len(right)} epochs staged live: {sum(right) / len(right):.0%}")
