"""One stored signal, read from front to back in microvolts at another rate."""

from functools import cached_property
from itertools import count, takewhile

import numpy as np

from stgraph_kd.errors import InputError
from stgraph_kd.io.recordings.recording import (
    Recording,
    Samples,
    Signal,
    guess_microvolts,
    microvolts_in,
)
from stgraph_kd.io.recordings.resampling import Resampler

_COARSEST_MICROVOLTS = 4.0
_FEWEST_LEVELS = 32
_UNITS = {1.0: "uV", 1e3: "mV", 1e6: "V"}
_CLIPPED_SHARE = 0.01
# A prime stride sees all phases of any rhythm while it reads few samples.
_STRIDE = 101
_SAMPLES_AT_ONCE = _STRIDE * 2**12


class SignalReader:
    def __init__(self, recording: Recording, signal: Signal, start: float, sfreq: float) -> None:
        self._recording = recording
        self._signal = signal
        self._position = round(start * signal.sfreq)
        self._has_ended = False
        self._ready: Samples = np.empty(0, np.float32)
        self._some_samples: list[Samples] = []
        self._sfreq = sfreq

    def fill(self, epochs: Samples, sign: int, *, add: bool) -> None:
        """Put the next samples into [epoch, sample], or add them. After the end they are zero."""
        parts = [self._ready]
        missing = epochs.size - len(self._ready)
        while missing > 0:
            parts.append(np.zeros(missing, np.float32) if self._has_ended else self._next())
            missing -= len(parts[-1])
        ready = np.concatenate(parts) if parts[1:] else self._ready
        samples = ready[: epochs.size]
        self._ready = ready[epochs.size :]
        factor = np.float32(sign * self._scale)
        if add:
            epochs += factor * samples.reshape(epochs.shape)
        else:
            np.multiply(samples.reshape(epochs.shape), factor, out=epochs)

    def note_doubts(self) -> None:
        """Of all that has been read."""
        signal = self._signal
        some = np.concatenate([np.empty(0), *self._some_samples])
        if signal.rails and len(some):
            low, high = signal.rails
            margin = (high - low) * 1e-5
            share = np.mean((some <= low + margin) | (some >= high - margin))
            if share > _CLIPPED_SHARE:
                self._recording.note(f"{signal.label} is clipped in {share:.0%} of its samples.")
        if (step := signal.step * self._scale) > _COARSEST_MICROVOLTS and len(some):
            levels = 1 + np.ptp(np.percentile(some, [1, 99])) / signal.step
            if levels < _FEWEST_LEVELS:
                self._recording.note(
                    f"{signal.label} is stored in coarse steps of {step:.3g} uV, which leave it "
                    f"about {levels:.0f} levels. Export it with a narrower range."
                )

    def _next(self) -> Samples:
        samples = self._load(self._position)
        self._position += len(samples)
        self._has_ended = len(samples) != _SAMPLES_AT_ONCE
        self._some_samples.append(samples[::_STRIDE].copy())
        if self._signal.sfreq == self._sfreq:
            return samples
        return self._resampler.resample(samples, last=self._has_ended)

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(self._signal.sfreq, self._sfreq, 1, self._scale)

    def _load(self, first: int) -> Samples:
        with np.errstate(over="ignore", invalid="ignore"):
            if self._signal.is_seekable:
                samples = self._signal.load(slice(first, first + _SAMPLES_AT_ONCE))
            else:
                samples = self._whole[first : first + _SAMPLES_AT_ONCE]
            if not np.isfinite(samples.sum()):
                raise InputError(
                    f"{self._recording.name}: {self._signal.label} holds NaN or infinite samples. "
                    "Set them to zero, which marks missing data, or leave the channel out."
                )
        return samples

    @cached_property
    def _whole(self) -> Samples:
        return self._signal.load(slice(None))

    @cached_property
    def _scale(self) -> float:
        signal = self._signal
        if (scale := microvolts_in(signal.unit)) is not None:
            return scale
        pieces = takewhile(len, map(self._load, count(0, _SAMPLES_AT_ONCE)))
        some = np.concatenate([piece[::_STRIDE].copy() for piece in pieces])
        spread = float(np.ptp(np.percentile(some, [5, 95])))
        scale = min(max(guess_microvolts(spread), 1.0), 1e6)
        self._recording.note(
            f"the unit of {signal.label} is {repr(signal.unit) if signal.unit else 'blank'}; "
            f"{_UNITS[scale]} was guessed from its range."
        )
        return scale
