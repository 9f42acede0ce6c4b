"""The page of `inspect --picture`, which shows each night's spectrogram under its hypnogram."""

import base64
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from stgraph_kd.drawing import as_png
from stgraph_kd.drawing.nights import HIGHEST_HERTZ, labelled_night
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.label_check import live_eeg_first
from stgraph_kd.io.night import Night
from stgraph_kd.ownership import write_new
from stgraph_kd.progress import progress_bar
from stgraph_kd.report.page import render

_FRAME_SECONDS = 3


class Panel(NamedTuple):
    """What the page shows of one night. `channel` and `image` come from `spectrogram`."""

    title: str
    stages: Stages
    channel: str
    image: NDArray[np.float16]
    is_spectrum: bool
    label_mismatch: str | None
    doubts: list[str]


def spectrogram(night: Night) -> tuple[str, NDArray[np.float16]]:
    """Return one channel's name, and its decibels [epoch, frequency] or standardised features."""
    column = live_eeg_first(night)[0]
    values = night.signals[:, column]
    if night.sfreq is None:
        image = (values - values.mean(0)) / (values.std(0) + 1e-9)
    else:
        frames = values.reshape(len(values), -1, round(_FRAME_SECONDS * night.sfreq))
        frames = frames - frames.mean(-1, keepdims=True)
        spectra = fft.rfft(frames * np.hanning(frames.shape[-1]).astype(np.float32))
        power = (np.abs(spectra[..., : HIGHEST_HERTZ * _FRAME_SECONDS + 1]) ** 2).mean(1)
        image = 10 * np.log10(power + 1e-6)
    return night.channels[column], image.astype(np.float16)


def write_page(panels: Sequence[Panel], path: Path | None) -> Path:
    """Write the page to `path`, or else to a free name in this folder, and return its path."""
    nights = []
    with progress_bar(len(panels), "drawing", "night") as progress:
        for panel in sorted(panels, key=lambda panel: (not panel.label_mismatch, not panel.doubts)):
            figure = labelled_night(panel.stages, panel.image, panel.channel, panel.is_spectrum)
            nights.append((panel, base64.b64encode(as_png(figure, 135)).decode()))
            progress.update()
    page = render("inspection.html.jinja", nights=nights).encode()
    if path:
        write_new(path, page)
        return path
    names = chain(["inspection.html"], (f"inspection-{number}.html" for number in count(2)))
    free = next(p for p in map(Path, names) if not p.exists() or p.read_bytes() == page)
    write_new(free, page)
    return free
