"""Reading against MNE, and how preparation and training grow with the cohort. Simulated nights."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mne
from common import COMMAND, WORK, linked, seconds_of, simulated

from stgraph_kd.io import read_night
from stgraph_kd.io.channels import CHANNEL_SETS

PREPARE = """
import sys, time
from stgraph_kd.config import ReadingSettings
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.prepare import prepare
from stgraph_kd.io.cohorts.opening import open_cohort
began = time.perf_counter()
cohort = open_cohort(sys.argv[1], ReadingSettings(subject_pattern="(.+)"))
cohort.choose_channels(())
prepare(cohort, [Spectrogram()])
print(time.perf_counter() - began)
"""


def against_mne() -> None:
    folder = simulated(
        "eight-hours", subjects=1, hours=8, sfreq=200, channels="6eeg+2eog Chin ECG Flow"
    )
    path = folder / "sim0-001.edf"
    channels = list(CHANNEL_SETS["6eeg+2eog"])

    def with_mne() -> None:
        mne.io.read_raw_edf(path, include=channels, preload=True, verbose="error").resample(
            100, verbose="error"
        )

    theirs = seconds_of(with_mne, 3)
    ours = seconds_of(lambda: read_night(path, channels=channels), 3)
    print(
        f"8 channels of 8 hours, 200 to 100 Hz: MNE {theirs:.2f} s, ours {ours:.3f} s, "
        f"{theirs / ours:.1f} times as fast"
    )


def anonymous_megabytes(*command: object) -> float:
    """The peak of a process's memory without its mapped files. Linux only."""
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0
    while child.poll() is None:
        lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.02)
    if child.returncode:
        raise SystemExit("training failed")
    return peak / 1024


def growth() -> None:
    files = sorted(
        simulated("hundred", subjects=100, hours=4, channels="F3-M2 C3-M2 E1-M2").glob("sim*")
    )
    for nights in (10, 100):
        data = linked(f"first-{nights}", files[: 2 * nights])
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            os.environ["STGRAPH_KD_CACHE"] = scratch
            cold, warm = (
                float(subprocess.check_output([sys.executable, "-c", PREPARE, data]))
                for _ in range(2)
            )
            memory = anonymous_megabytes(
                *COMMAND,
                "train",
                data,
                "--out",
                f"{scratch}/run",
                "--passes",
                2,
                "--subject-pattern",
                "(.+)",
            )
        print(
            f"{nights} nights: prepared in {cold:.2f} s, from the cache in {warm:.2f} s; "
            f"training peaks at {memory:.0f} MB"
        )


if __name__ == "__main__":
    against_mne()
    growth()
