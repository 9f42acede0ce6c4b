"""Simulated `mne.Epochs`."""

import mne
import numpy as np

NAMES = ["F3", "F4", "C3", "C4", "O1", "O2"]
SCALP = ["Fp1", "Fp2", "F7", "Fz", "F8", "T7", "C3", "Cz", "C4", "T8", "P7", "Pz", "P8", "O1", "O2"]


def as_epochs(volts, names, codes=None, types="eeg", sfreq=100, **options):
    codes = np.arange(len(volts)) % 2 + 1 if codes is None else codes
    events = np.column_stack([200 * np.arange(len(volts)), np.zeros(len(volts), int), codes])
    info = mne.create_info(list(names), sfreq, types)
    return mne.EpochsArray(volts, info, events, verbose="error", **options)


def noise(names, trials=4, **options):
    volts = np.random.default_rng(0).normal(0, 1e-5, (trials, len(names), 200))
    return as_epochs(volts, names, **options)


def eyes_closed_or_open(trials=120):
    """Closing the eyes, code 7, brings alpha to the back of the head."""
    rng = np.random.default_rng(0)
    codes = rng.choice([3, 7], trials)
    volts = rng.normal(0, 1e-5, (trials, 8, 200))
    volts[codes == 7, 4:6] += 2e-5 * np.sin(2 * np.pi * 10 * np.arange(200) / 100)
    names, types = [*NAMES, "Pz", "STI"], ["eeg"] * 7 + ["stim"]
    epochs = as_epochs(volts, names, codes, types, event_id={"closed": 7, "open": 3})
    epochs.info["bads"] = ["Pz"]
    return epochs
