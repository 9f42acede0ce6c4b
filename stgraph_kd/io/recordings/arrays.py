"""The readers of recordings that are published as arrays: Dreem's HDF5 and ISRUC's MATLAB files."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram
from stgraph_kd.io.hypnograms.labels import CODINGS
from stgraph_kd.io.limits import check_duration, check_size
from stgraph_kd.io.recordings.recording import Recording, Samples, Signal
from stgraph_kd.sleep import EPOCH_SECONDS

ISRUC_EPOCH_SAMPLES = 6000
ISRUC_EPOCHS_CUT = 30


def open_dreem(path: Path) -> Recording:
    import h5py

    def load(key: str, part: slice) -> Samples:
        with as_input_error(path, "a Dreem recording"), h5py.File(path) as file:
            check_size(path, 1, file[key].size)
            stored = file[key] if file[key].ndim == 1 else np.ravel(file[key])
            return np.asarray(stored[part], np.float32)

    def own_hypnogram(_: str | None) -> Hypnogram | None:
        with as_input_error(path, "a Dreem recording"), h5py.File(path) as file:
            codes = [str(int(code)) for code in file.get("hypnogram", np.empty(0))[:]]
        return Hypnogram.from_labels(str(path), codes, CODINGS["aasm"])

    with as_input_error(path, "a Dreem recording"), h5py.File(path) as file:
        descriptions = json.loads(file.attrs["description"])
        duration = min(file[info["path"]].size / info["fs"] for info in descriptions)
        signals = [
            Signal(Path(info["path"]).name, float(info["fs"]), "uV", partial(load, info["path"]))
            for info in descriptions
        ]
    check_duration(path, duration)
    return Recording(str(path), signals, duration, stage_list=own_hypnogram)


def open_isruc_arrays(path: Path) -> Recording:
    from scipy.io import loadmat, whosmat

    def load(label: str, part: slice) -> Samples:
        with as_input_error(path, "a MATLAB file"):
            epochs = loadmat(path, variable_names=[label])[label]
        return np.asarray(epochs, np.float32).ravel()[part]

    with as_input_error(path, "a MATLAB file"):
        epoch_counts = {
            label: shape[0]
            for label, shape, _ in whosmat(path)
            if shape[1:] == (ISRUC_EPOCH_SAMPLES,)
        }
    if not epoch_counts:
        raise InputError(f"{path} holds no array [epoch, {ISRUC_EPOCH_SAMPLES}], as ISRUC's do.")
    sfreq = ISRUC_EPOCH_SAMPLES / EPOCH_SECONDS
    duration = min(epoch_counts.values()) * EPOCH_SECONDS
    check_duration(path, duration)
    signals = [
        Signal(label, sfreq, "uV", partial(load, label), is_seekable=False)
        for label in epoch_counts
    ]
    return Recording(str(path), signals, duration, epochs_cut=ISRUC_EPOCHS_CUT)
