"""Small recordings whose samples show their alignment: each stage is a sine of its own rate."""

from datetime import datetime

import edfio
import numpy as np

from stgraph_kd.io import find_nights
from stgraph_kd.sleep import STAGE_NAMES

HERTZ = {"W": 10, "N1": 6, "N2": 13, "N3": 2, "REM": 4, "?": 20}
STAGES = ["W", "N1", "N2", "N3", "REM", "N2"]
CLOCK = datetime(2021, 3, 1, 23, 59)
STAGE_LIST = "\n".join(STAGES)


def sines(stages=STAGES, sfreq=100, amplitude=50):
    time = np.arange(30 * sfreq) / sfreq
    return np.concatenate([amplitude * np.sin(2 * np.pi * HERTZ[s] * time) for s in stages])


def write_edf(path, labels=("C3-M2",), stages=STAGES, sfreq=100, clock=CLOCK, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    signals = [
        edfio.EdfSignal(
            sines(stages, sfreq, 50 * (index + 1)),
            sfreq,
            label=label,
            physical_dimension="uV",
            physical_range=(-2000, 2000),
        )
        for index, label in enumerate(labels)
    ]
    dated = {"recording": edfio.Recording(startdate=clock.date()), "starttime": clock.time()}
    edfio.Edf(signals, **dated, **options).write(path)
    return path


def annotations(stages=STAGES):
    return [edfio.EdfAnnotation(30 * i, 30, f"Sleep stage {s}") for i, s in enumerate(stages)]


def write_annotations(path, stages=STAGES):
    edfio.Edf([], annotations=annotations(stages)).write(path)


def names(stages):
    return [STAGE_NAMES[stage] for stage in stages]


def heard(night, channel=0):
    """The stage and amplitude that each epoch's samples show."""
    spectrum = np.abs(np.fft.rfft(night.signals[:, channel])) * 2 / night.signals.shape[-1]
    by_rate = {30 * hertz: stage for stage, hertz in HERTZ.items()}
    return [by_rate.get(peak) for peak in spectrum.argmax(-1)], spectrum.max(-1)


def subjects_of(folder, channels=None, **options):
    """Reads each night, checks its alignment, and returns the subjects."""
    sources = find_nights(folder, **options)
    for source in sources:
        opened = source.open()
        night = opened.read(opened.pick(channels))
        assert names(night.stages) == heard(night)[0] == STAGES
        assert not opened.recording.notes
    return [source.subject for source in sources]


def write_pairs(folder, *stems):
    """Write a recording and a list of its stages for each stem."""
    for stem in stems:
        write_edf(folder / f"{stem}.edf").with_suffix(".txt").write_text(STAGE_LIST)
