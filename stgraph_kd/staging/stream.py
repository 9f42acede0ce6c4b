"""A night that is staged while it is recorded."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import ArrayLike

from stgraph_kd.errors import InputError
from stgraph_kd.io.limits import MAX_SFREQ, MIN_SFREQ
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import STAGE_NAMES, most_likely
from stgraph_kd.staging.card import INPUT, STATE, Card

#: An epoch's stage and its probabilities.
Staged = tuple[str, Samples]


class Stream:
    """Live staging in constant memory. It gives what staging the whole night gives."""

    def __init__(self, session: Any, card: Card, rate: float | None) -> None:
        if rate is not None and card.sfreq is None:
            raise InputError("This student reads features, which have no rate. Leave it out.")
        if rate is not None and not MIN_SFREQ <= rate <= MAX_SFREQ:
            raise InputError(f"rate must be from {MIN_SFREQ:g} to {MAX_SFREQ:g} Hz, not {rate}.")
        self._session = session
        self._shape = len(card.channels), card.size
        self._state: dict[str, Samples] = {}
        self._waiting = np.empty((len(card.channels), 0), np.float32)
        self._is_closed = False
        self._resampler = None
        if rate not in (None, card.sfreq):
            self._resampler = soxr.ResampleStream(rate, card.sfreq, len(card.channels))

    def feed(self, samples: ArrayLike) -> list[Staged]:
        """The epochs that these samples complete. Takes [channel, any length], in microvolts."""
        chunk = self._checked(samples)
        if chunk.ndim != 2 or len(chunk) != self._shape[0]:
            raise InputError(
                f"Samples must be [{self._shape[0]} channels, any length], not {list(chunk.shape)}."
            )
        return self._take(chunk)

    def close(self) -> list[Staged]:
        """The last epoch, if it is whole and the resampler was still holding its end."""
        staged = [] if self._is_closed else self._take(self._waiting[:, :0], last=True)
        self._is_closed = True
        return staged

    def push(self, epoch: ArrayLike) -> Staged:
        """Stage one whole epoch [channel, sample or feature], at the student's own rate."""
        signals = self._checked(epoch)
        if self._resampler is not None or self._waiting.size:
            raise InputError("push takes whole epochs at the student's own rate. Use feed.")
        if signals.shape != self._shape:
            raise InputError(f"An epoch must have the shape {self._shape}, not {signals.shape}.")
        return self._stage(signals)

    def _checked(self, values: ArrayLike) -> Samples:
        if self._is_closed:
            raise InputError("This stream is closed. Begin another for the next night.")
        samples = np.asarray(values, np.float32)
        if not np.isfinite(samples).all():
            raise InputError("There are NaN or infinite values. Give zeros for a lost channel.")
        return samples

    def _take(self, chunk: Samples, *, last: bool = False) -> list[Staged]:
        if self._resampler is not None:
            chunk = self._resampler.resample_chunk(np.ascontiguousarray(chunk.T), last=last).T
        samples = np.concatenate([self._waiting, chunk], 1)
        size = self._shape[1]
        *epochs, self._waiting = np.split(samples, range(size, samples.shape[1] + 1, size), 1)
        return [self._stage(epoch) for epoch in epochs]

    def _stage(self, epoch: Samples) -> Staged:
        feed = {INPUT: np.ascontiguousarray(epoch[None]), **self._state}
        (probabilities,), state = self._session.run(None, feed)
        self._state = {STATE: state}
        return STAGE_NAMES[int(most_likely(probabilities))], probabilities
