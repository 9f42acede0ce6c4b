"""The causal student as C: its cost on an emulated Cortex-M4, and its stages against Python's.

Needs gcc, gcc-arm-none-eabi and qemu-system-arm.

python benchmarks/microcontroller.py chip | agreement
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from amplifiers import as_edf, aside, confusion, nights_in, score, students
from common import ROOT, WORK, show, simulated, trained
from cyclopts import App
from soxr import resample

import stgraph_kd
from stgraph_kd.sleep import most_likely
from stgraph_kd.staging import Stager

sys.path.insert(0, str(ROOT))
from tests.firmware import compile_here, emulate

app = App()


@app.command
def chip() -> None:
    """Flash, RAM with the stack, and instructions for an epoch. Weights do not change them."""
    data = simulated("two-channels", subjects=4, hours=2, channels="F3-M2 F4-M1")
    two = trained("two channels", data, "--causal", "--method", "scratch")[0]
    for channels, run in ((1, students("causal", "--causal")[0]), (2, two)):
        for rate, int8 in ((256, False), (256, True), (100, False), (500, False)):
            with tempfile.TemporaryDirectory() as folder:
                source, _ = stgraph_kd.export(run, Path(folder, "student.c"), rate=rate, int8=int8)
                print(f"{channels} channels at {rate} Hz{', int8' * int8}: {emulate(source)}")


@app.command
def agreement() -> None:
    """On the real excerpts aside: the percentage of epochs, and what eight bits cost."""
    runs = students("causal", "--causal")
    for rate in (100, 125, 128, 200, 250, 256, 500):
        show(f"C as Python at {rate} Hz", [_agreement(run, rate) for run in runs])
    for name, own in (("causal", runs), ("default", students("default"))):
        costs = []
        for run in own:
            with tempfile.TemporaryDirectory() as folder:
                small, _ = stgraph_kd.export(run, Path(folder, "student.onnx"), int8=True)
                costs.append(_score(Stager(run)) - _score(Stager(small)))
                sizes = [path.stat().st_size / 1000 for path in (run / "student.onnx", small)]
        show(f"{name}, from {sizes[0]:.0f} to {sizes[1]:.0f} kB: macro-F1 that int8 costs", costs)


def _agreement(run: Path, rate: int) -> float:
    same = []
    with tempfile.TemporaryDirectory() as folder:
        in_c = compile_here(stgraph_kd.export(run, Path(folder, "student.c"), rate=rate)[0])
        for path, night in nights_in(aside).items():
            samples = resample(night.signals.ravel().astype(float), 100, rate)
            in_python = Stager(run).stage(as_edf(WORK / f"at-{rate}" / path.name, samples, rate))
            same.append(most_likely(in_c(samples[None])) == in_python.stages)
    return 100 * float(np.concatenate(same).mean())


def _score(stager: Stager) -> float:
    nights = nights_in(aside).values()
    return score(sum(confusion(n.stages, stager.probabilities(n.signals)) for n in nights))


if __name__ == "__main__":
    app()
