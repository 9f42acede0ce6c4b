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

    home = stgraph_kd.simulate(
        folder / "home", subjects=1, hours=2, channels=["F3-M2"], sfreq=256, seed=1
    )
    night = read_night(home / "sim1-001.edf", home / "sim1-001.txt", sfreq=256)
    # The device sends a packet of 64 samples four times a second.
    packets = night.signals.reshape(-1, 1, 64)

    stream = Stager(folder / "run/student.onnx").stream(rate=256)
    epochs = [epoch for packet in packets for epoch in stream.feed(packet)] + stream.close()
    right = [name == STAGES[stage] for (name, _), stage in zip(epochs, night.stages, strict=True)]
    print(f"accuracy of {len(right)} epochs staged live: {sum(right) / len(right):.0%}")
