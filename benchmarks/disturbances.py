"""What other amplifiers do to a signal, and signals that are not EEG. All are in microvolts."""

from collections.abc import Callable

import numpy as np
import soxr
from mne.filter import filter_data
from numpy.typing import NDArray
from scipy import signal

Signal = NDArray[np.float64]


def _white(length: int, seed: int = 0) -> Signal:
    return np.random.default_rng([seed, length]).standard_normal(length)


def _coloured(length: int, exponent: float) -> Signal:
    frequencies = np.fft.rfftfreq(length).clip(1e-3)
    noise = np.fft.irfft(np.fft.rfft(_white(length, 1)) / frequencies ** (exponent / 2), length)
    return noise / noise.std()


def _butterworth(order: int, hertz: float, kind: str) -> NDArray[np.float64]:
    return signal.butter(order, hertz, kind, fs=100, output="sos")


def _fir(x: Signal, low: float | None, high: float | None) -> Signal:
    return filter_data(x, 100, low, high, verbose="error")


#: Each takes a signal at 100 Hz, and returns one with its rate.
AMPLIFIERS: dict[str, Callable[[Signal], tuple[Signal, int]]] = {
    "at home": lambda x: (x, 100),
    "a quarter of the gain": lambda x: (x / 4, 100),
    "four times the gain": lambda x: (4 * x, 100),
    "low-pass at 30 Hz": lambda x: (signal.sosfiltfilt(_butterworth(4, 30, "low"), x), 100),
    "high-pass at 1 Hz": lambda x: (signal.sosfiltfilt(_butterworth(4, 1, "high"), x), 100),
    "sampled at 64 Hz": lambda x: (soxr.resample(x, 100, 64), 64),
    "2 uV of noise": lambda x: (x + 2 * _white(len(x)), 100),
    "MNE's filter from 1 to 28 Hz": lambda x: (_fir(x, 1, 28), 100),
    "sampled at 50 Hz": lambda x: (soxr.resample(x, 100, 50), 50),
    "ten times the gain, 0.5 to 35 Hz, 1 uV of noise": lambda x: (
        10 * _fir(x + _white(len(x)), 0.5, 35),
        100,
    ),
}


def _heartbeat(length: int, rate: int, beats_in_a_minute: float) -> Signal:
    beats = np.cumsum(60 / beats_in_a_minute * (1 + 0.04 * _white(3 * length // rate, 2)))
    train = np.zeros(length)
    train[(beats[beats < length / rate] * rate).astype(int)] = 1
    times = np.arange(-rate // 2, rate // 2) / rate
    # The waves P, Q, R, S and T: their height, time and width.
    heights = 0.12, -0.15, 1, -0.25, 0.3
    waves = zip(
        heights, (-0.16, -0.03, 0, 0.03, 0.25), (0.025, 0.01, 0.012, 0.01, 0.05), strict=True
    )
    beat = sum(height * np.exp(-(((times - at) / width) ** 2) / 2) for height, at, width in waves)
    return signal.fftconvolve(train, beat, "same")


def not_eeg(length: int, rate: int) -> dict[str, Signal]:
    times = np.arange(length) / rate
    white = _white(length)
    drift = _coloured(length, 2)

    def hum(hertz: float) -> Signal:
        return 100 * np.sin(2 * np.pi * hertz * times + 1)

    pops = 300 * _white(length, 3) * (np.random.default_rng(4).random(length) < 1 / rate)
    return {
        "white noise": 20 * white,
        "pink noise": 30 * _coloured(length, 1),
        "a loose lead: drift, noise and hum": 200 * drift + 20 * white + hum(50),
        "a loose lead: pops": signal.lfilter([1], [1, 2 / rate - 1], pops) + 3 * white,
        "hum at 50 Hz": hum(50.02) + 2 * white,
        "hum at 60 Hz": hum(60) + 2 * white,
        "saturation: from rail to rail": 500 * np.sign(np.sin(2 * np.pi * 0.7 * times)),
        "saturation: clipped drift": (3000 * drift).clip(-500, 500),
        "a heartbeat of 55": 600 * _heartbeat(length, rate, 55) + 5 * white,
        "a heartbeat of 90": 150 * _heartbeat(length, rate, 90) + 3 * white,
    }
