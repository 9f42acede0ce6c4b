"""Simulate a cohort, and write it to disk in the layout of a known data set."""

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

_RANGE_MICROVOLTS = (-1000.0, 1000.0)
_START_FIELDS: dict[str, Any] = {
    "recording": edfio.Recording(startdate=date(2020, 1, 1)),
    "starttime": time(23),
}


def _write_new_file(path: Path, content: str | bytes) -> None:
    write_new(path, content.encode() if isinstance(content, str) else content)


def _stage_lines(labels: Sequence[str], stages: Stages) -> str:
    """Return a hypnogram as text, with each epoch's entry of `labels` on its own line."""
    return "".join(f"{labels[stage]}\n" for stage in stages)


def _write_text_hypnogram(folder: Path, number: int, seed: int, stages: Stages) -> Path:
    """Write a subject's stages by name, and return the path that its recording must have."""
    _write_new_file(folder / f"sim{seed}-{number:03d}.txt", _stage_lines(STAGES, stages))
    return folder / f"sim{seed}-{number:03d}.edf"


def _write_isruc_hypnogram(folder: Path, number: int, _: int, stages: Stages) -> Path:
    """Write a subject's stages as ISRUC does, and return the path that its recording must have."""
    _write_new_file(folder / f"{number}/{number}_1.txt", _stage_lines("01235", stages))
    return folder / f"{number}/{number}.rec"


def _write_mass_hypnogram(folder: Path, number: int, _: int, stages: Stages) -> Path:
    """Write a subject's stages as MASS does, and return the path that its recording must have."""
    annotations = [
        edfio.EdfAnnotation(EPOCH_SECONDS * epoch, EPOCH_SECONDS, f"Sleep stage {'W123R'[stage]}")
        for epoch, stage in enumerate(stages)
    ]
    hypnogram = edfio.Edf([], annotations=annotations, **_START_FIELDS)
    _write_new_file(folder / f"01-03-{number:04d} Base.edf", hypnogram.to_bytes())
    return folder / f"01-03-{number:04d} PSG.edf"


_LAYOUTS = {
    "manifest": _write_text_hypnogram,
    "isruc": _write_isruc_hypnogram,
    "mass": _write_mass_hypnogram,
}


def _as_edf(values: Samples, labels: Sequence[str], sfreq: int) -> edfio.Edf:
    """Return an EDF of microvolts [epoch, channel, sample], clipped to its physical range."""
    signals = [
        edfio.EdfSignal(
            values[:, column].clip(*_RANGE_MICROVOLTS).ravel(),
            sfreq,
            label=label,
            physical_dimension="uV",
            physical_range=_RANGE_MICROVOLTS,
        )
        for column, label in enumerate(labels)
    ]
    return edfio.Edf(signals, **_START_FIELDS)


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
    """Write a simulated cohort, with one EDF recording and one hypnogram for each subject.

    The nights are for trying the commands and for tests. They say nothing about real accuracy.

    Args:
        folder: A new or empty folder.
        subjects: The number of subjects.
        hours: The length of each night, which is at least 0.1 hours.
        channels: The channels' names, or names of montages such as `"6eeg+2eog"`.
        sfreq: The sampling rate in hertz.
        layout: How the files are named and the stages are stored. `"manifest"` writes text
            hypnograms and a `manifest.csv`, and `"isruc"` and `"mass"` imitate those data sets.
        seed: The seed of the simulation. Another seed gives other subjects.

    Returns:
        The path of the folder.
    """
    folder = Path(folder)
    labels = expand_channels(channels)
    write_stages = look_up(_LAYOUTS, layout, "layout")
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Give a new or empty folder.")
    is_valid_rate = MIN_SFREQ <= sfreq <= MAX_SFREQ
    if not (subjects >= 1 and hours >= 0.1 and seed >= 0 and labels and is_valid_rate):
        raise InputError(
            "Give at least one subject, one channel and 0.1 hours, a seed that is not negative, "
            f"and a rate from {MIN_SFREQ:g} to {MAX_SFREQ:g} Hz."
        )
    unfit = [label for label in labels if len(label) > 16 or not label.isascii()]
    if unfit:
        raise InputError(f"EDF cannot hold the label {unfit[0]!r}. Use up to 16 ASCII characters.")
    check_duration("A night", hours * 3600)
    check_size("A night", len(labels), len(labels) * hours * 3600 * sfreq)

    def write_night(number: int) -> Path:
        rng = np.random.default_rng([seed, number])
        stages = draw_stages(round(hours * 3600 / EPOCH_SECONDS), rng)
        recording = _as_edf(draw_signals(stages, labels, sfreq, rng), labels, sfreq)
        path = write_stages(folder, number, seed, stages)
        _write_new_file(path, recording.to_bytes())
        return path

    rows = [["recording", "hypnogram", "subject"]]
    with (
        ThreadPoolExecutor(thread_count()) as pool,
        progress_bar(subjects, "simulating", "night") as progress,
    ):
        for path in pool.map(write_night, range(1, subjects + 1)):
            rows.append([path.name, f"{path.stem}.txt", path.stem])
            progress.update()
    if layout == "manifest":
        _write_new_file(folder / "manifest.csv", as_csv(rows))
    return folder
