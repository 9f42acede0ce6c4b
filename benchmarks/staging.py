"""`stage` against YASA, whole process against whole process, on simulated nights.

Needs benchmarks/peers.sh. With --quick, YASA does only the single night.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import COMMAND, PEERS, WORK, process, seconds_of, simulated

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


def race(title: str, model: Path, files: list[Path], repeats: int, *, peer: bool) -> None:
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        we = min(
            process(*COMMAND, "stage", model, *files, "--out", ours) for _ in range(repeats + 1)
        )
        print(f"{title}: ours {we}", end="", flush=True)
        if peer:
            they = min(
                process(PEERS, Path(__file__).with_name("with_yasa.py"), theirs, *files)
                for _ in range(repeats)
            )
            print(
                f"; YASA {they}; {they.seconds / we.seconds:.1f} times as fast in "
                f"{we.megabytes / they.megabytes:.0%} of the memory",
                end="",
            )
    print(flush=True)


def main(quick: bool) -> None:
    model = student("six-channel-student")
    night = simulated("eight-hours", subjects=1, hours=8, **ELEVEN) / "sim0-001.edf"
    print(f"student.onnx: {model.stat().st_size / 1000:.0f} kB")
    race("8 hours", model, [night], 3, peer=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        copies = [Path(shutil.copy(night, f"{folder}/{number}.edf")) for number in range(50)]
        race("50 nights", model, copies, 1, peer=not quick)
    race(
        "72 hours",
        model,
        [simulated("three-days", subjects=1, hours=72, **ELEVEN) / "sim0-001.edf"],
        1,
        peer=not quick,
    )

    from stgraph_kd.staging import Stager

    stager = Stager(student("causal-student", "--causal"), threads=1)
    stream = stager.stream()
    epochs = stager.card.reference_input(500)
    print(
        "one streamed epoch on one core: "
        f"{seconds_of(lambda: list(map(stream.push, epochs)), 3) / 500 * 1000:.2f} ms"
    )
    subprocess.run([PEERS, "-c", STATISTICS], check=True)


if __name__ == "__main__":
    main("--quick" in sys.argv)
