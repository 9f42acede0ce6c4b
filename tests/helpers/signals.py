"""Samples that are not EEG, and recordings and montages that exist only in memory."""

import mne
import numpy as np

from stgraph_kd.io.montage import Montage
from stgraph_kd.sleep import most_likely
from tests.helpers.nights import CHANNELS

RNG = np.random.default_rng(0)
SECONDS = np.arange(30_000) / 100
BEATS = np.exp(-((((SECONDS + 0.4) % 0.93 - 0.4) / 0.015) ** 2))
#: Ten epochs of each kind.
NOT_EEG = {
    name: samples.reshape(10, 1, 3000)
    for name, samples in {
        "white noise": RNG.normal(0, 20, 30_000),
        "steady noise": RNG.normal(0, 5, 30_000).cumsum() + RNG.normal(0, 10, 30_000),
        "spikes": 500 * BEATS + RNG.normal(0, 3, 30_000),
        "saturation": 500 * np.sign(np.sin(2 * np.pi * 0.7 * SECONDS)),
        "tone": 100 * np.sin(2 * np.pi * 40 * SECONDS) + RNG.normal(0, 2, 30_000),
    }.items()
}


def as_raw(epochs, rate=100):
    samples = 1e-6 * epochs.swapaxes(0, 1).reshape(len(CHANNELS), -1).astype(float)
    return mne.io.RawArray(samples, mne.create_info(CHANNELS, rate, "eeg"), verbose="error")


def agreement(first, second):
    return np.mean(most_likely(first) == most_likely(second))


def montage(labels, kinds=None):
    return Montage("a", tuple(labels), (100,) * len(labels), tuple(kinds or [""] * len(labels)))


def raw_of(labels, types="eeg"):
    samples = np.random.default_rng(0).normal(0, 2e-5, (len(labels), 3000))
    return mne.io.RawArray(samples, mne.create_info(list(labels), 100, types), verbose="error")
