"""`stage` against YASA, whole process against whole process, on simulated nights.

With --quick, YASA does only the single night.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from common import COMMAND, ROOT, WORK, Cost, process, seconds_of, simulated

ELEVEN = {"sfreq": 200, "channels": "6eeg+2eog Chin ECG Flow"}
STATISTICS = """
import numpy as np, yasa
from stgraph_kd.staging import Staging
pairs = dict(TIB="time_in_bed", SPT="sleep_period", TST="total_sleep", SE="efficiency",
    SOL="sleep_latency", WASO="wake_after_onset", Lat_REM="latency_REM",
    N1="minutes_N1", N2="minutes_N2", N3="minutes_N3", REM="minutes_REM")
rng, worst = np.random.default_rng(0), 0
for _ in range(200):
    stages = np.repeat(rng.integers(-1, 5, 60), rng.integers(1, 30, 60))
    ours = Staging(stages, np.eye(5)[stages], (), None, slice(None))
    theirs = yasa.Hypnogram(ours.to_yasa(), freq="30s").sleep_statistics()
    worst = max(worst, *(abs(theirs[a] - ours.statistics[b]) for a, b in pairs.items()))
print(f"sleep statistics of 200 random hypnograms differ from YASA's by at most {worst:.4f}")
"""


def student(name: str, *flags: str) -> Path:
    if not (model := WORK / name / "student.onnx").exists():
        data = simulated("six-channels", subjects=7, hours=4, channels="6eeg")
        process(
            *COMMAND,
            "train",
            data,
            "--out",
            model.parent,
            "--method",
            "scratch",
            "--passes",
            3,
            *flags,
        )
    return model


def race(title: str, models: dict[str, object], files: list[Path], *, peer: bool) -> None:
    """A single night is timed several times, in turns, and the best counts."""
    commands = {name: (*COMMAND, "stage", model, *files, "--out") for name, model in models.items()}
    costs: dict[str, list[Cost]] = defaultdict(list)
    for _ in range(3 if len(files) == 1 else 1):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as out:
                costs[name].append(process(*command, out))
        if peer:
            with tempfile.TemporaryDirectory() as out:
                script = Path(__file__).with_name("with_yasa.py")
                costs["YASA"].append(process(sys.executable, script, out, *files))
    for name, each in costs.items():
        ratio = f", {min(costs['YASA']).seconds / min(each).seconds:.1f} times YASA" if peer else ""
        print(f"{title}, {name}: {min(each)}{ratio}", flush=True)


def main(quick: bool) -> None:
    # pip does this for an installed package, as it has for YASA.
    compileall.compile_dir(ROOT / "stgraph_kd", quiet=1)
    models = {"sleep-edf": "sleep-edf", "six channels": student("six-channel-student")}
    night = simulated("eight-hours", subjects=1, hours=8, **ELEVEN) / "sim0-001.edf"
    race("8 hours", models, [night], peer=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        copies = [Path(shutil.copy(night, f"{folder}/{number}.edf")) for number in range(50)]
        os.sync()  # Otherwise the first command shares the machine with writing the copies.
        race("50 nights", models, copies, peer=not quick)
    three_days = simulated("three-days", subjects=1, hours=72, **ELEVEN) / "sim0-001.edf"
    race("72 hours", models, [three_days], peer=False)

    from stgraph_kd.staging import Stager

    stager = Stager(student("causal-student", "--causal"), threads=1)
    stream = stager.stream()
    epochs = stager.card.reference_input(500)
    print(
        "one streamed epoch on one core: "
        f"{seconds_of(lambda: list(map(stream.push, epochs)), 3) / 500 * 1000:.2f} ms"
    )
    subprocess.run([sys.executable, "-c", STATISTICS], check=True)


if __name__ == "__main__":
    main("--quick" in sys.argv)
