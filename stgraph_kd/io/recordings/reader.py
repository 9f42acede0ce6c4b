"""Reading one stored signal from front to back, in microvolts and at another sampling rate."""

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
    """Reads a signal in chunks from `start` seconds on, and resamples it to `sfreq`."""

    def __init__(self, recording: Recording, signal: Signal, start: float, sfreq: float) -> None:
        self._recording = recording
        self._signal = signal
        self._position = round(start * signal.sfreq)
        self._has_ended = False
        self._buffer: Samples = np.empty(0, np.float32)
        self._subsamples: list[Samples] = []
        self._sfreq = sfreq

    def fill(self, epochs: Samples, sign: int, *, add: bool) -> None:
        """Write `sign` times the next samples into `epochs` [epoch, sample], or `add` them to it.

        The samples are in microvolts. After the signal's end they are zero.
        """
        parts = [self._buffer]
        missing = epochs.size - len(self._buffer)
        while missing > 0:
            part = np.zeros(missing, np.float32) if self._has_ended else self._read_next_chunk()
            parts.append(part)
            missing -= len(part)
        ready = np.concatenate(parts) if len(parts) > 1 else self._buffer
        samples = ready[: epochs.size]
        self._buffer = ready[epochs.size :]
        factor = np.float32(sign * self._microvolts_per_unit)
        if add:
            epochs += factor * samples.reshape(epochs.shape)
        else:
            np.multiply(samples.reshape(epochs.shape), factor, out=epochs)

    def note_doubts(self) -> None:
        """Add a note to the recording if the samples read are clipped or coarsely quantised."""
        signal = self._signal
        samples = np.concatenate([np.empty(0), *self._subsamples])
        if signal.rails and len(samples):
            low, high = signal.rails
            margin = (high - low) * 1e-5
            share = np.mean((samples <= low + margin) | (samples >= high - margin))
            if share > _CLIPPED_SHARE:
                self._recording.note(f"{signal.label} is clipped in {share:.0%} of its samples.")
        step = signal.step * self._microvolts_per_unit
        if step > _COARSEST_MICROVOLTS and len(samples):
            levels = 1 + np.ptp(np.percentile(samples, [1, 99])) / signal.step
            if levels < _FEWEST_LEVELS:
                self._recording.note(
                    f"{signal.label} is stored in coarse steps of {step:.3g} uV, which leave it "
                    f"about {levels:.0f} levels. Export it with a narrower range."
                )

    def _read_next_chunk(self) -> Samples:
        """Return the next chunk at the new sampling rate, still in the stored unit."""
        samples = self._load_chunk(self._position)
        self._position += len(samples)
        self._has_ended = len(samples) != _SAMPLES_AT_ONCE
        self._subsamples.append(samples[::_STRIDE].copy())
        if self._signal.sfreq == self._sfreq:
            return samples
        return self._resampler.resample(samples, last=self._has_ended)

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(self._signal.sfreq, self._sfreq, 1, self._microvolts_per_unit)

    def _load_chunk(self, first: int) -> Samples:
        """Return a chunk of stored samples from index `first` on, and refuse NaN or infinity."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self._signal.is_seekable:
                samples = self._signal.load(slice(first, first + _SAMPLES_AT_ONCE))
            else:
                samples = self._whole_signal[first : first + _SAMPLES_AT_ONCE]
            if not np.isfinite(samples.sum()):
                raise InputError(
                    f"{self._recording.name}: {self._signal.label} holds NaN or infinite samples. "
                    "Set them to zero, which marks missing data, or leave the channel out."
                )
        return samples

    @cached_property
    def _whole_signal(self) -> Samples:
        return self._signal.load(slice(None))

    @cached_property
    def _microvolts_per_unit(self) -> float:
        """The factor to microvolts, which is guessed from the samples if the unit is unknown."""
        signal = self._signal
        scale = microvolts_in(signal.unit)
        if scale is not None:
            return scale
        chunks = takewhile(len, map(self._load_chunk, count(0, _SAMPLES_AT_ONCE)))
        samples = np.concatenate([chunk[::_STRIDE].copy() for chunk in chunks])
        spread = float(np.ptp(np.percentile(samples, [5, 95])))
        scale = min(max(guess_microvolts(spread), 1.0), 1e6)
        self._recording.note(
            f"the unit of {signal.label} is {repr(signal.unit) if signal.unit else 'blank'}; "
            f"{_UNITS[scale]} was guessed from its range."
        )
        return scale
