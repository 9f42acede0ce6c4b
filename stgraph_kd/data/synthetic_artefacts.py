"""Synthetic waveforms of artefacts (faults), for training. No real artefact is among them."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from stgraph_kd.data.preprocessing import EPOCH_SAMPLES, Spectrogram
from stgraph_kd.sleep import SFREQ

Waves = NDArray[np.float32]

_SECONDS = np.arange(EPOCH_SAMPLES, dtype=np.float32) / np.float32(SFREQ)
_HERTZ = fft.rfftfreq(EPOCH_SAMPLES, 1 / SFREQ).clip(0.1).astype(np.float32)
_SHARE_OF_EACH_PART = 0.22
_SHARE_CLIPPED = 0.1
_BANK_SIZE = 1500
# A fault's size is measured in these bands, from 2 to 23 Hz.
_MIDDLE_BANDS = slice(3, 20)


def artefact_powers(usual_level: Tensor, artefact_ids: Tensor) -> Tensor:
    """Return the power [..., frame, band] of artefacts that are as loud as a background.

    Args:
        usual_level: The log power [band] of that background.
        artefact_ids: Any integers [...]. Each selects one artefact from a fixed bank.
    """
    return _artefact_bank()[artefact_ids % _BANK_SIZE] * usual_level[_MIDDLE_BANDS].mean().exp()


def with_artefacts(spectrograms: Tensor, level: Tensor, artefact_ids: Tensor) -> Tensor:
    """Return log spectrograms [epoch, frame, band] with `artefact_powers` added to each epoch."""
    power = artefact_powers(level, artefact_ids)
    added = torch.cat([power.mean(1, keepdim=True), power], 1).log()
    return spectrograms.logaddexp(added.to(spectrograms))


@cache
def _artefact_bank() -> Tensor:
    """Return the power [artefact, frame, band] of a fixed set of synthetic artefacts.

    Each is scaled to a mean log power of zero in the middle bands.
    """
    # At this size the spectrogram's floor does not show.
    faults = 1000 * torch.from_numpy(draw_artefacts(_BANK_SIZE, np.random.default_rng(0)))
    spectrograms = Spectrogram()(faults)
    size = spectrograms[:, :1, _MIDDLE_BANDS].mean(-1, keepdim=True)
    return (spectrograms[:, 1:] - size).exp()


def draw_artefacts(count: int, rng: np.random.Generator) -> Waves:
    """Return waveforms [count, sample] of unit variance, each a mix of noise and other faults."""
    faults = _draw_noise(count, rng) * _log_uniform(rng, 0.01, 1, count)
    for draw in (_draw_noise, _draw_bursts, _draw_breathing, _draw_pulses, _draw_pops, _draw_hum):
        chosen = np.flatnonzero(rng.random(count) < _SHARE_OF_EACH_PART)
        waves = _standardise(draw(len(chosen), rng))
        faults[chosen] += waves * _log_uniform(rng, 0.1, 3, len(chosen))
    is_clipped = rng.random((count, 1)) < _SHARE_CLIPPED
    rail = np.where(is_clipped, _log_uniform(rng, 0.05, 1.5, count), np.inf)
    return _standardise(_standardise(faults).clip(-rail, rail)).astype(np.float32)


def _log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> Waves:
    return np.exp(rng.uniform(np.log(low), np.log(high), (count, 1))).astype(np.float32)


def _standardise(waves: Waves) -> Waves:
    return (waves - waves.mean(1, keepdims=True)) / (waves.std(1, keepdims=True) + 1e-9)


def _apply_filter(waves: Waves, response: Waves) -> Waves:
    return fft.irfft(fft.rfft(waves) * response)


def _draw_noise(count: int, rng: np.random.Generator) -> Waves:
    """Return noise [count, sample] of unit variance, from white to steeper than a random walk."""
    # Clipping makes a third of the noise white, as an amplifier's own noise is.
    exponent = rng.uniform(-1.5, 3, (count, 1)).clip(0).astype(np.float32)
    white = rng.standard_normal((count, EPOCH_SAMPLES), np.float32)
    return _standardise(_apply_filter(white, _HERTZ ** (-exponent / 2)))


def _draw_bursts(count: int, rng: np.random.Generator) -> Waves:
    """Return noise [count, sample] that comes and goes, as from a contact that moves."""
    white = rng.standard_normal((count, EPOCH_SAMPLES), np.float32)
    low_pass = _log_uniform(rng, 0.15, 1, count) > _HERTZ
    envelope = _standardise(_apply_filter(white, low_pass))
    return _draw_noise(count, rng) * np.exp(envelope)


def _draw_phase(count: int, rng: np.random.Generator, low: float, high: float) -> Waves:
    """Return the phase [count, sample], in cycles, of wavering rhythms of `low` to `high` Hz."""
    wavering = 0.1 * np.sin(_log_uniform(rng, 0.2, 2, count) * _SECONDS)
    start = rng.random((count, 1), np.float32)
    return (_log_uniform(rng, low, high, count) * _SECONDS + wavering + start).astype(np.float32)


def _draw_breathing(count: int, rng: np.random.Generator) -> Waves:
    """Return slow swings [count, sample] with overtones, as sweat or breathing causes."""
    swing = np.sin(2 * np.pi * _draw_phase(count, rng, 0.1, 0.8))
    return np.exp(_log_uniform(rng, 0.2, 3, count) * swing)


def _draw_pulses(count: int, rng: np.random.Generator) -> Waves:
    """Return heartbeats [count, sample], which at higher rates are trains of spikes and waves."""
    phase = _draw_phase(count, rng, 0.7, 4)
    spike = np.exp(-(((phase % 1 - 0.5) / _log_uniform(rng, 0.01, 0.15, count)) ** 2))
    return spike + _log_uniform(rng, 0.01, 0.7, count) * np.cos(2 * np.pi * (phase + 0.2))


def _draw_pops(count: int, rng: np.random.Generator) -> Waves:
    """Return electrode pops [count, sample], which are random steps that decay."""
    is_step = rng.random((count, EPOCH_SAMPLES), np.float32) < _log_uniform(rng, 2e-3, 3e-2, count)
    steps = is_step * rng.standard_normal((count, EPOCH_SAMPLES), np.float32)
    return _apply_filter(steps, 1 / (_log_uniform(rng, 0.1, 5, count) + 1j * _HERTZ))


def _draw_hum(count: int, rng: np.random.Generator) -> Waves:
    """Return mains hum [count, sample], which a low sampling rate may alias to any frequency."""
    return np.sin(2 * np.pi * _draw_phase(count, rng, 3, 49))
