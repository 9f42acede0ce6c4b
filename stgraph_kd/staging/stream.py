"""A night that is staged while it is recorded."""

from collections.abc import Callable
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from stgraph_kd.errors import InputError
from stgraph_kd.io.limits import MAX_SFREQ, MIN_SFREQ
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.recordings.resampling import Resampler
from stgraph_kd.io.recordings.signals import epoch_peak_to_peak
from stgraph_kd.sleep import STAGE_NAMES, UNSCORED, USABLE_QUALITY, most_likely
from stgraph_kd.staging.card import SETTLING_EPOCHS, ModelCard
from stgraph_kd.staging.doubts import LiveDoubts

#: An epoch's stage and its probabilities.
StagedEpoch = tuple[str, Samples]
#: From an epoch and the state, if there is one, to its probabilities and quality, and the next.
Resume = Callable[[Samples, Samples | None], tuple[tuple[Samples, Samples], Samples]]


class Stream:
    """Live staging in constant memory. It gives what staging the whole night gives.

    Attributes:
        quality: For each channel, the chance that it was usable in the last epoch.
        channels_used: The names of those that the last epoch was staged from.
    """

    def __init__(self, resume: Resume, card: ModelCard, rate: float | None) -> None:
        if rate is not None and card.sfreq is None:
            raise InputError("This student reads features, which have no rate. Leave it out.")
        if rate is not None and not MIN_SFREQ <= rate <= MAX_SFREQ:
            raise InputError(f"rate must be from {MIN_SFREQ:g} to {MAX_SFREQ:g} Hz, not {rate}.")
        self.quality: Samples = np.zeros(len(card.channels), np.float32)
        self.channels_used: list[str] = []
        self._card = card
        self._resume = resume
        self._staged = self._gap = 0
        self._doubts = LiveDoubts.start(len(card.channels))
        self._shape = len(card.channels), card.size
        self._state: Samples | None = None
        self._waiting = np.empty((len(card.channels), 0), np.float32)
        self._is_closed = False
        self._resampler = None
        if rate and card.sfreq and rate != card.sfreq:
            self._resampler = Resampler(rate, card.sfreq, len(card.channels))

    @property
    def is_settled(self) -> bool:
        """Whether it has had half an hour of usable signal. As long a gap unsettles it again."""
        return not self._card.relative or self._staged >= SETTLING_EPOCHS

    @property
    def doubts(self) -> list[str]:
        """A sentence for each channel whose amplitude or quality was doubtful in the last hour."""
        return list(self._doubts.describe(self._card))

    def feed(self, samples: ArrayLike) -> list[StagedEpoch]:
        """The epochs that these samples complete. Takes [channel, any length], in microvolts."""
        chunk = self._checked(samples)
        if chunk.ndim != 2 or len(chunk) != self._shape[0]:
            raise InputError(
                f"Samples must be [{self._shape[0]} channels, any length], not {list(chunk.shape)}."
            )
        return self._take(chunk)

    def close(self) -> list[StagedEpoch]:
        """The last epoch, if it is whole and the resampler was still holding its end."""
        staged = [] if self._is_closed else self._take(self._waiting[:, :0], last=True)
        self._is_closed = True
        return staged

    def push(self, epoch: ArrayLike) -> StagedEpoch:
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

    def _take(self, chunk: Samples, *, last: bool = False) -> list[StagedEpoch]:
        if self._resampler is not None:
            chunk = self._resampler.resample(np.ascontiguousarray(chunk.T), last=last).T
        samples = np.concatenate([self._waiting, chunk], 1)
        size = self._shape[1]
        *epochs, self._waiting = np.split(samples, range(size, samples.shape[1] + 1, size), 1)
        return [self._stage(epoch) for epoch in epochs]

    def _stage(self, epoch: Samples) -> StagedEpoch:
        ((probabilities,), (self.quality,)), self._state = self._resume(epoch, self._state)
        amplitude = epoch_peak_to_peak(epoch) if self._card.sfreq else np.ones_like(self.quality)
        self._doubts = self._doubts.updated(self.quality, amplitude)
        stage = int(most_likely(probabilities))
        is_used = (self.quality >= USABLE_QUALITY) & (stage != UNSCORED)
        self.channels_used = list(compress(self._card.channels, is_used))
        self._gap = self._gap + 1 if stage == UNSCORED else 0
        self._staged = 0 if self._gap >= SETTLING_EPOCHS else self._staged + (stage != UNSCORED)
        return STAGE_NAMES[stage], probabilities
