"""Draw the hypnogram and the signals of one simulated night."""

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
# Each table has a value for W, N1, N2, N3 and REM. The amplitudes are in microvolts RMS.
_BACKGROUND = np.array([8, 10, 13, 16, 9])
_THETA = np.array([2, 6, 5, 5, 6])
_ALPHA = np.array([10, 3.5, 2, 1.5, 2.5])
_MUSCLE = np.array([14, 7, 5, 4.5, 2])
# How far, in head radii, activity is shared between channels.
_COUPLING = np.array([0.4, 0.6, 0.9, 1.8, 0.5])
# These are the mean numbers of events in an epoch.
_SPINDLES = np.array([0, 0.1, 2.5, 0.8, 0])
_SLOW_WAVES = np.array([0, 0.1, 1.2, 10, 0])
_SACCADES = np.array([2.5, 0.2, 0, 0, 4])
_BLINKS = np.array([3, 0.2, 0, 0, 0])
_SLOW_EYE_MOVEMENTS = np.array([0.5, 2.5, 0.1, 0, 0.3])


def draw_stages(epochs: int, rng: np.random.Generator) -> Stages:
    """Return a hypnogram of sleep cycles, with deep sleep early, REM late, and awakenings."""
    cycle = min(_CYCLE_EPOCHS, epochs)
    stages = [W] * round(cycle * rng.uniform(0.08, 0.18))
    while len(stages) < epochs:
        elapsed_share = len(stages) / epochs
        shares = (
            (N1, 0.06),
            (N2, 0.25),
            (N3, 0.25 * (1 - elapsed_share)),
            (N2, 0.1 + 0.1 * elapsed_share),
            (REM, 0.12 + 0.2 * elapsed_share),
            (W, 0.03),
        )
        for stage, share in shares:
            stages += [stage] * max(1, round(0.85 * cycle * share * rng.lognormal(0, 0.25)))
            if stage == N2 and rng.random() < 0.3:
                stages += [W, N1, N1, N2]
    final_wake = max(1, cycle // 30)
    return np.array(stages[: epochs - final_wake] + [W] * final_wake)


def _draw_noise(amplitudes: Array, shapes: Array, rng: np.random.Generator) -> Samples:
    """Return Gaussian noise [..., sample] that is a sum of spectral components.

    They have the power spectra `shapes` [component, frequency] and the RMS `amplitudes` [...,
    component].
    """
    power = np.square(amplitudes) @ (shapes / shapes.sum(1, keepdims=True))
    draws = rng.standard_normal((*power.shape, 2), np.float32).view(np.complex64)[..., 0]
    return irfft(draws * np.sqrt(power, dtype=np.float32) / 2, norm="forward")


def _draw_events(
    rates: Array, wave: Array, sfreq: int, rng: np.random.Generator, *, signed: bool = False
) -> Samples:
    """Return a signal [epoch, 1, sample] with copies of `wave` at random times and sizes.

    `rates` [epoch] is their mean number. With `signed`, their polarity is random too.
    """
    length = EPOCH_SECONDS * sfreq
    track = np.zeros(len(rates) * length + len(wave), np.float32)
    for epoch in np.repeat(np.arange(len(rates)), rng.poisson(rates)):
        size = rng.lognormal(0, 0.3)
        if signed:
            size *= rng.choice([-1, 1])
        onset = epoch * length + rng.integers(length)
        track[onset : onset + len(wave)] += size * wave
    return track[: -len(wave)].reshape(-1, 1, length)


def draw_signals(
    stages: Stages, channels: Sequence[str], sfreq: int, rng: np.random.Generator
) -> Samples:
    """Return one subject's signals [epoch, channel, sample] in microvolts, for these stages."""
    alpha_hz = rng.normal(10, 0.7)
    spindle_hz = rng.normal(13, 0.5)
    gain, slow_wave_gain, muscle_tone = rng.lognormal(0, 0.25, 3)
    kinds = np.array([parse_channel(name).kind for name in channels])
    right, front, _ = channel_positions(channels).T
    eeg_gain = np.select([kinds == "emg", kinds == "eog"], [0.05, 0.4], 1.0)
    eeg_gain = eeg_gain * rng.lognormal(0, 0.1, len(kinds))

    def draw_by_epoch(table: Array, spread: float = 0.25) -> Array:
        # Stages shade into the next, and no two epochs are alike.
        values = table[stages].astype(float)
        values[1:] += rng.uniform(0, 0.4, len(stages) - 1) * (values[:-1] - values[1:])
        return values * rng.lognormal(0, spread, len(stages))

    hertz = rfftfreq(EPOCH_SECONDS * sfreq, 1 / sfreq)
    # The components are the 1/f background, theta, alpha and muscle activity.
    shapes = np.stack(
        [
            (hertz > 0.3) / (1 + hertz**1.7),
            np.exp(-((hertz - 5.5) ** 2) / 3),
            np.exp(-((hertz - alpha_hz) ** 2)),
            hertz > 15,
        ]
    )
    parts = (
        np.outer(draw_by_epoch(_BACKGROUND), eeg_gain),
        np.outer(draw_by_epoch(_THETA), eeg_gain),
        np.outer(draw_by_epoch(_ALPHA, 0.35), eeg_gain * (1 - 0.6 * front)),
        np.outer(muscle_tone * draw_by_epoch(_MUSCLE, 0.35), np.where(kinds == "emg", 1, 0.2)),
    )
    amplitudes = np.stack(parts, -1)
    signals = np.empty((len(stages), len(kinds), EPOCH_SECONDS * sfreq), np.float32)
    # A few epochs at a time stay in the processor's cache.
    step = max(1, _SAMPLES_AT_ONCE // signals[0].size)
    blocks = [slice(first, first + step) for first in range(0, len(stages), step)]
    for block in blocks:
        signals[block] = _draw_noise(amplitudes[block], shapes, rng)
    distances = channel_distances(channels)
    is_eeg = kinds == "eeg"
    is_coupled = np.outer(is_eeg, is_eeg) | np.eye(len(kinds), dtype=bool)
    for stage, reach in enumerate(_COUPLING):
        mixing = np.exp(-2 * distances / reach) * is_coupled
        mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
        signals[stages == stage] = mixing.astype(np.float32) @ signals[stages == stage]

    time = np.arange(4 * sfreq) / sfreq
    spindle_envelope = np.sin(np.pi * time.clip(max=1)) ** 2
    sideways = np.where(kinds == "eog", np.where(right > 0, -1, 1), 0)
    upwards = np.where(kinds == "emg", 0, front.clip(0) ** 3)
    spindle = 30 * spindle_envelope * np.sin(2 * np.pi * spindle_hz * time)
    slow_wave = -50 * slow_wave_gain * np.sin(2 * np.pi * (time / 1.1).clip(max=1))
    saccade = 90 * (time / 0.1).clip(max=1) * np.exp(-2 * time)
    slow_eye_movement = 45 * np.sin(np.pi * time / 4) ** 2
    blink = 120 * np.sin(np.pi * (time / 0.35).clip(max=1)) ** 2
    for rates, wave, weights, signed in (
        (_SPINDLES, spindle, eeg_gain * (1 - 0.5 * front**2), False),
        (_SLOW_WAVES, slow_wave, eeg_gain * (1 + 0.5 * front), False),
        (_SACCADES, saccade, sideways, True),
        (_SLOW_EYE_MOVEMENTS, slow_eye_movement, sideways, True),
        (_BLINKS, blink, upwards, False),
    ):
        events = _draw_events(draw_by_epoch(rates), wave, sfreq, rng, signed=signed)
        for block in blocks:
            signals[block] += events[block] * weights.astype(np.float32)[:, None]
    signals *= np.float32(gain)
    return signals
