"""Simulated people, written as a cohort on disk."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, time
from os import PathLike
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from stgraph_kd.errors import InputError, look_up
from stgraph_kd.files import as_csv
from stgraph_kd.io.channels import expand_channels
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.limits import MAX_SFREQ, MIN_SFREQ, check_duration, check_size
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.recordings.signals import thread_count
from stgraph_kd.ownership import write_new
from stgraph_kd.progress import progress_bar
from stgraph_kd.simulation.physiology import draw_signals, draw_stages
from stgraph_kd.sleep import EPOCH_SECONDS, STAGES

_RANGE = (-1000.0, 1000.0)
_START: dict[str, Any] = {
    "recording": edfio.Recording(startdate=date(2020, 1, 1)),
    "starttime": time(23),
}


def _write(path: Path, content: str | bytes) -> None:
    write_new(path, content.encode() if isinstance(content, str) else content)


def _lines(labels: Sequence[str], stages: Stages) -> str:
    return "".join(f"{labels[stage]}\n" for stage in stages)


def _manifest(folder: Path, number: int, seed: int, stages: Stages) -> Path:
    _write(folder / f"sim{seed}-{number:03d}.txt", _lines(STAGES, stages))
    return folder / f"sim{seed}-{number:03d}.edf"


def _isruc(folder: Path, number: int, _: int, stages: Stages) -> Path:
    _write(folder / f"{number}/{number}_1.txt", _lines("01235", stages))
    return folder / f"{number}/{number}.rec"


def _mass(folder: Path, number: int, _: int, stages: Stages) -> Path:
    notes = [
        edfio.EdfAnnotation(EPOCH_SECONDS * i, EPOCH_SECONDS, f"Sleep stage {'W123R'[s]}")
        for i, s in enumerate(stages)
    ]
    _write(
        folder / f"01-03-{number:04d} Base.edf",
        edfio.Edf([], annotations=notes, **_START).to_bytes(),
    )
    return folder / f"01-03-{number:04d} PSG.edf"


# Each writes a hypnogram, and says where its recording belongs.
_LAYOUTS = {"manifest": _manifest, "isruc": _isruc, "mass": _mass}


def _as_edf(values: Samples, labels: Sequence[str], sfreq: int) -> edfio.Edf:
    signals = [
        edfio.EdfSignal(
            values[:, column].clip(*_RANGE).ravel(),
            sfreq,
            label=label,
            physical_dimension="uV",
            physical_range=_RANGE,
        )
        for column, label in enumerate(labels)
    ]
    return edfio.Edf(signals, **_START)


def simulate(
    folder: str | PathLike[str],
    *,
    subjects: int = 10,
    hours: float = 4.0,
    channels: Sequence[str] = ("6eeg+2eog", "Chin"),
    sfreq: int = 100,
    layout: str = "manifest",
    seed: int = 0,
) -> Path:
    """Write one night for each of `subjects` simulated people into a new or empty folder."""
    folder = Path(folder)
    labels = expand_channels(channels)
    write_stages = look_up(_LAYOUTS, layout, "layout")
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Give a new or empty folder.")
    if not (
        subjects >= 1 and hours >= 0.1 and seed >= 0 and labels and MIN_SFREQ <= sfreq <= MAX_SFREQ
    ):
        raise InputError(
            f"Give at least one subject and channel, 0.1 hours, {MIN_SFREQ:g} Hz and a seed of 0."
        )
    if unfit := [label for label in labels if len(label) > 16 or not label.isascii()]:
        raise InputError(f"EDF cannot hold the label {unfit[0]!r}. Use up to 16 ASCII characters.")
    check_duration("A night", hours * 3600)
    check_size("A night", len(labels), len(labels) * hours * 3600 * sfreq)

    def write_night(number: int) -> Path:
        rng = np.random.default_rng([seed, number])
        stages = draw_stages(round(hours * 3600 / EPOCH_SECONDS), rng)
        recording = _as_edf(draw_signals(stages, labels, sfreq, rng), labels, sfreq)
        path = write_stages(folder, number, seed, stages)
        _write(path, recording.to_bytes())
        return path

    rows = [["recording", "hypnogram", "subject"]]
    with (
        ThreadPoolExecutor(thread_count()) as pool,
        progress_bar(subjects, "simulating", "night") as shown,
    ):
        for path in pool.map(write_night, range(1, subjects + 1)):
            rows.append([path.name, f"{path.stem}.txt", path.stem])
            shown.update()
    if layout == "manifest":
        _write(folder / "manifest.csv", as_csv(rows))
    return folder
