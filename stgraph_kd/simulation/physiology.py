"""One simulated person's stages and signals."""

from collections.abc import Sequence

import numpy as np
from scipy.fft import irfft, rfftfreq

from stgraph_kd.io.channels import parse_channel
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.positions import channel_distances, channel_positions
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import EPOCH_SECONDS, N1, N2, N3, REM, W

_SAMPLES_AT_ONCE = 2**17
_CYCLE_EPOCHS = 180
# Microvolts RMS in W, N1, N2, N3 and REM.
_BACKGROUND = np.array([8, 10, 13, 16, 9])
_THETA = np.array([2, 6, 5, 5, 6])
_ALPHA = np.array([10, 3.5, 2, 1.5, 2.5])
_MUSCLE = np.array([14, 7, 5, 4.5, 2])
# How far, in head radii, activity is shared between channels.
_COUPLING = np.array([0.4, 0.6, 0.9, 1.8, 0.5])
# Events in an epoch.
_SPINDLES = np.array([0, 0.1, 2.5, 0.8, 0])
_SLOW_WAVES = np.array([0, 0.1, 1.2, 10, 0])
_SACCADES = np.array([2.5, 0.2, 0, 0, 4])
_BLINKS = np.array([3, 0.2, 0, 0, 0])
_SLOW_EYE_MOVEMENTS = np.array([0.5, 2.5, 0.1, 0, 0.3])


def draw_stages(epochs: int, rng: np.random.Generator) -> Stages:
    """Cycles with deep sleep early, REM late, and awakenings. A short night is one cycle."""
    cycle = min(_CYCLE_EPOCHS, epochs)
    stages = [W] * round(cycle * rng.uniform(0.08, 0.18))
    while len(stages) < epochs:
        late = len(stages) / epochs
        shares = (
            (N1, 0.06),
            (N2, 0.25),
            (N3, 0.25 * (1 - late)),
            (N2, 0.1 + 0.1 * late),
            (REM, 0.12 + 0.2 * late),
            (W, 0.03),
        )
        for stage, share in shares:
            stages += [stage] * max(1, round(0.85 * cycle * share * rng.lognormal(0, 0.25)))
            if stage == N2 and rng.random() < 0.3:
                stages += [W, N1, N1, N2]
    return np.array(stages[: epochs - max(1, cycle // 30)] + [W] * max(1, cycle // 30))


def _noise(amplitudes: Array, shapes: Array, rng: np.random.Generator) -> Samples:
    """Noise [..., sample] whose components [component, frequency] have RMS [..., component]."""
    power = np.square(amplitudes) @ (shapes / shapes.sum(1, keepdims=True))
    draws = rng.standard_normal((*power.shape, 2), np.float32).view(np.complex64)[..., 0]
    return irfft(draws * np.sqrt(power, dtype=np.float32) / 2, norm="forward")


def _events(
    rates: Array, wave: Array, sfreq: int, rng: np.random.Generator, *, signed: bool = False
) -> Samples:
    length = EPOCH_SECONDS * sfreq
    track = np.zeros(len(rates) * length + len(wave), np.float32)
    for epoch in np.repeat(np.arange(len(rates)), rng.poisson(rates)):
        size = rng.lognormal(0, 0.3) * (rng.choice([-1, 1]) if signed else 1)
        track[epoch * length + rng.integers(length) :][: len(wave)] += size * wave
    return track[: -len(wave)].reshape(-1, 1, length)


def draw_signals(
    stages: Stages, channels: Sequence[str], sfreq: int, rng: np.random.Generator
) -> Samples:
    """Microvolts [epoch, channel, sample]."""
    alpha_hz = rng.normal(10, 0.7)
    spindle_hz = rng.normal(13, 0.5)
    gain, depth, tone = rng.lognormal(0, 0.25, 3)
    kinds = np.array([parse_channel(name).kind for name in channels])
    right, front, _ = channel_positions(channels).T
    brain = np.select([kinds == "emg", kinds == "eog"], [0.05, 0.4], 1.0) * rng.lognormal(
        0, 0.1, len(kinds)
    )

    def by_stage(table: Array, spread: float = 0.25) -> Array:
        # Stages shade into the next, and no two epochs are alike.
        values = table[stages].astype(float)
        values[1:] += rng.uniform(0, 0.4, len(stages) - 1) * (values[:-1] - values[1:])
        return values * rng.lognormal(0, spread, len(stages))

    hertz = rfftfreq(EPOCH_SECONDS * sfreq, 1 / sfreq)
    shapes = np.stack(
        [
            (hertz > 0.3) / (1 + hertz**1.7),
            np.exp(-((hertz - 5.5) ** 2) / 3),
            np.exp(-((hertz - alpha_hz) ** 2)),
            hertz > 15,
        ]
    )
    parts = (
        np.outer(by_stage(_BACKGROUND), brain),
        np.outer(by_stage(_THETA), brain),
        np.outer(by_stage(_ALPHA, 0.35), brain * (1 - 0.6 * front)),
        np.outer(tone * by_stage(_MUSCLE, 0.35), np.where(kinds == "emg", 1, 0.2)),
    )
    amplitudes = np.stack(parts, -1)
    signals = np.empty((len(stages), len(kinds), EPOCH_SECONDS * sfreq), np.float32)
    # A few epochs at a time stay in the processor's cache.
    step = max(1, _SAMPLES_AT_ONCE // signals[0].size)
    blocks = [slice(first, first + step) for first in range(0, len(stages), step)]
    for block in blocks:
        signals[block] = _noise(amplitudes[block], shapes, rng)
    distances = channel_distances(channels)
    of_eeg = kinds == "eeg"
    for stage, reach in enumerate(_COUPLING):
        mixing = np.exp(-2 * distances / reach) * (
            np.outer(of_eeg, of_eeg) | np.eye(len(kinds), dtype=bool)
        )
        mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
        signals[stages == stage] = mixing.astype(np.float32) @ signals[stages == stage]

    time = np.arange(4 * sfreq) / sfreq
    second = np.sin(np.pi * time.clip(max=1)) ** 2
    sideways = np.where(kinds == "eog", np.where(right > 0, -1, 1), 0)
    upwards = np.where(kinds == "emg", 0, front.clip(0) ** 3)
    for rates, wave, weights, signed in (
        (
            _SPINDLES,
            30 * second * np.sin(2 * np.pi * spindle_hz * time),
            brain * (1 - 0.5 * front**2),
            False,
        ),
        (
            _SLOW_WAVES,
            -50 * depth * np.sin(2 * np.pi * (time / 1.1).clip(max=1)),
            brain * (1 + 0.5 * front),
            False,
        ),
        (_SACCADES, 90 * (time / 0.1).clip(max=1) * np.exp(-2 * time), sideways, True),
        (_SLOW_EYE_MOVEMENTS, 45 * np.sin(np.pi * time / 4) ** 2, sideways, True),
        (_BLINKS, 120 * np.sin(np.pi * (time / 0.35).clip(max=1)) ** 2, upwards, False),
    ):
        events = _events(by_stage(rates), wave, sfreq, rng, signed=signed)
        for block in blocks:
            signals[block] += events[block] * weights.astype(np.float32)[:, None]
    signals *= np.float32(gain)
    return signals
