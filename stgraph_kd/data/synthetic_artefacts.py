"""Made-up waveforms of what spoils a channel. No real artefact is among them."""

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
_FAULTS = 1500
# From 2 to 23 Hz. A fault's size is given in these bands.
_MIDDLE = slice(3, 20)


def artefact_powers(usual_level: Tensor, chosen: Tensor) -> Tensor:
    """Return the power [..., frame, band] of faults that are as loud as a background.

    Args:
        usual_level: [band], the log power of that background.
        chosen: [...], any integers. Each stands for one fault.
    """
    return _powers()[chosen % _FAULTS] * usual_level[_MIDDLE].mean().exp()


def with_artefacts(spectrograms: Tensor, log_size: Tensor, chosen: Tensor) -> Tensor:
    """Add a fault to each of [epoch, frame, band]. The other arguments are `artefact_powers`'."""
    power = artefact_powers(log_size, chosen)
    added = torch.cat([power.mean(1, keepdim=True), power], 1).log()
    return spectrograms.logaddexp(added.to(spectrograms))


@cache
def _powers() -> Tensor:
    # At this size the spectrogram's floor does not show.
    faults = 1000 * torch.from_numpy(draw_artefacts(_FAULTS, np.random.default_rng(0)))
    spectrograms = Spectrogram()(faults)
    size = spectrograms[:, :1, _MIDDLE].mean(-1, keepdim=True)
    return (spectrograms[:, 1:] - size).exp()


def draw_artefacts(count: int, rng: np.random.Generator) -> Waves:
    """Return [count, sample] of unit variance. Each is noise, and perhaps several other parts."""
    faults = _noise(count, rng) * _log_uniform(rng, 0.01, 1, count)
    for part in (_noise, _bursts, _breathing, _pulses, _pops, _tone):
        chosen = np.flatnonzero(rng.random(count) < _SHARE_OF_EACH_PART)
        faults[chosen] += _unit(part(len(chosen), rng)) * _log_uniform(rng, 0.1, 3, len(chosen))
    is_clipped = rng.random((count, 1)) < _SHARE_CLIPPED
    rail = np.where(is_clipped, _log_uniform(rng, 0.05, 1.5, count), np.inf)
    return _unit(_unit(faults).clip(-rail, rail)).astype(np.float32)


def _log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> Waves:
    return np.exp(rng.uniform(np.log(low), np.log(high), (count, 1))).astype(np.float32)


def _unit(waves: Waves) -> Waves:
    return (waves - waves.mean(1, keepdims=True)) / (waves.std(1, keepdims=True) + 1e-9)


def _filtered(waves: Waves, response: Waves) -> Waves:
    return fft.irfft(fft.rfft(waves) * response)


def _noise(count: int, rng: np.random.Generator) -> Waves:
    """A third is white, as an amplifier's own is. The rest is up to steeper than a random walk."""
    exponent = rng.uniform(-1.5, 3, (count, 1)).clip(0).astype(np.float32)
    white = rng.standard_normal((count, EPOCH_SAMPLES), np.float32)
    return _unit(_filtered(white, _HERTZ ** (-exponent / 2)))


def _bursts(count: int, rng: np.random.Generator) -> Waves:
    """Noise that comes and goes, as from a contact that moves."""
    white = rng.standard_normal((count, EPOCH_SAMPLES), np.float32)
    envelope = _unit(_filtered(white, _log_uniform(rng, 0.15, 1, count) > _HERTZ))
    return _noise(count, rng) * np.exp(envelope)


def _phase(count: int, rng: np.random.Generator, low: float, high: float) -> Waves:
    """In cycles, of a rhythm that wavers a little."""
    wavering = 0.1 * np.sin(_log_uniform(rng, 0.2, 2, count) * _SECONDS)
    start = rng.random((count, 1), np.float32)
    return (_log_uniform(rng, low, high, count) * _SECONDS + wavering + start).astype(np.float32)


def _breathing(count: int, rng: np.random.Generator) -> Waves:
    """A slow swing with overtones, as from sweat or from a head that breathing moves."""
    swing = np.sin(2 * np.pi * _phase(count, rng, 0.1, 0.8))
    return np.exp(_log_uniform(rng, 0.2, 3, count) * swing)


def _pulses(count: int, rng: np.random.Generator) -> Waves:
    """A heartbeat or a pulse, and at higher rates a train of spikes and waves."""
    phase = _phase(count, rng, 0.7, 4)
    spike = np.exp(-(((phase % 1 - 0.5) / _log_uniform(rng, 0.01, 0.15, count)) ** 2))
    return spike + _log_uniform(rng, 0.01, 0.7, count) * np.cos(2 * np.pi * (phase + 0.2))


def _pops(count: int, rng: np.random.Generator) -> Waves:
    """Steps that decay."""
    is_step = rng.random((count, EPOCH_SAMPLES), np.float32) < _log_uniform(rng, 2e-3, 3e-2, count)
    steps = is_step * rng.standard_normal((count, EPOCH_SAMPLES), np.float32)
    return _filtered(steps, 1 / (_log_uniform(rng, 0.1, 5, count) + 1j * _HERTZ))


def _tone(count: int, rng: np.random.Generator) -> Waves:
    """Hum, which a low sampling rate may fold to any frequency."""
    return np.sin(2 * np.pi * _phase(count, rng, 3, 49))
