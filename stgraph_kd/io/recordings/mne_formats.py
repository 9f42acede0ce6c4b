"""The readers of FIF, BrainVision, EEGLAB and `mne.io.Raw`, which go through MNE."""

from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.hypnograms.events import Event
from stgraph_kd.io.limits import check_duration
from stgraph_kd.io.recordings.recording import Recording, Samples, Signal, stated_kinds

if TYPE_CHECKING:
    from mne.io import BaseRaw


def open_raw(raw: BaseRaw, name: str = "the Raw object") -> Recording:
    from mne.io import BaseRaw
    from mne.io.constants import FIFF

    if not isinstance(raw, BaseRaw):
        raise InputError(
            f"Give a recording's path or an mne.io.Raw, and not {type(raw).__name__}. For an "
            "array of epochs, there is Stager.probabilities."
        )
    sfreq = raw.info["sfreq"]
    check_duration(name, raw.n_times / sfreq)

    def load(index: int, part: slice) -> Samples:
        start, stop, _ = part.indices(raw.n_times)
        if start >= stop:
            return np.empty(0, np.float32)
        with as_input_error(name, "a recording"):
            samples = raw.get_data([index], start, stop, verbose="error")[0]
        # MNE and other programs may fill a gap with NaN.
        for gap in recording.gaps:
            first, last = (max(round(seconds * sfreq) - start, 0) for seconds in gap)
            np.nan_to_num(samples[first:last], copy=False, posinf=0, neginf=0)
        return np.asarray(samples, np.float32)

    kinds = stated_kinds(raw.get_channel_types())
    signals = [
        Signal(
            channel["ch_name"],
            sfreq,
            "V" if channel["unit"] == FIFF.FIFF_UNIT_V else "",
            partial(load, index),
            kind=kind,
            is_marked_bad=channel["ch_name"] in raw.info["bads"],
        )
        for index, (channel, kind) in enumerate(zip(raw.info["chs"], kinds, strict=True))
    ]
    # Onsets count from the measurement's start, which cropping leaves behind.
    events = [
        Event(float(a["onset"] - raw.first_time), float(a["duration"]), a["description"])
        for a in raw.annotations
    ]
    measured = raw.info["meas_date"]
    recording = Recording(
        name=name,
        signals=signals,
        duration=raw.n_times / sfreq,
        clock=measured and measured.replace(tzinfo=None) + timedelta(seconds=raw.first_time),
        gaps=[(e.onset, e.onset + e.duration) for e in events if e.text == "BAD_ACQ_SKIP"],
        events=lambda: events,
    )
    joints = ("boundary", "BAD boundary", "New Segment")
    if any(event.text.startswith(joints) and event.onset > 1 for event in events):
        recording.note("it was joined from pieces, so times after a joint may be off the clock.")
    return recording


def open_with_mne(path: Path) -> Recording:
    import mne

    with as_input_error(path, "a recording"):
        return open_raw(mne.io.read_raw(path, verbose="error"), str(path))
