"""`Stream`, which stages a night while it is recorded."""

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
#: Maps an epoch and the state (None at first) to ((probabilities, quality), next state).
StageNextEpoch = Callable[[Samples, Samples | None], tuple[tuple[Samples, Samples], Samples]]


class Stream:
    """Stages a night while it is recorded, in constant memory.

    Get one from `Stager.stream`. It gives the same probabilities as staging the whole night at
    once, and may go on through several nights.

    Attributes:
        quality: For each channel, the probability that it was usable in the last epoch.
        channels_used: The names of the channels that the last epoch was staged from.
    """

    def __init__(
        self, stage_next_epoch: StageNextEpoch, card: ModelCard, rate: float | None
    ) -> None:
        if rate is not None and card.sfreq is None:
            raise InputError("This student reads features, which have no rate. Leave it out.")
        if rate is not None and not MIN_SFREQ <= rate <= MAX_SFREQ:
            raise InputError(f"rate must be from {MIN_SFREQ:g} to {MAX_SFREQ:g} Hz, not {rate}.")
        self.quality: Samples = np.zeros(len(card.channels), np.float32)
        self.channels_used: list[str] = []
        self._card = card
        self._stage_next_epoch = stage_next_epoch
        self._epochs_staged = 0
        self._epochs_in_gap = 0
        self._doubts = LiveDoubts.start(len(card.channels))
        self._shape = len(card.channels), card.size
        self._state: Samples | None = None
        self._buffer = np.empty((len(card.channels), 0), np.float32)
        self._is_closed = False
        self._resampler = None
        if rate and card.sfreq and rate != card.sfreq:
            self._resampler = Resampler(rate, card.sfreq, len(card.channels))

    @property
    def is_settled(self) -> bool:
        """Whether the student has had the half hour of usable signal that it needs.

        It takes that long to estimate the background spectrum, and half an hour without usable
        signal starts the count again. A student that reads absolute power is always settled.
        """
        return not self._card.relative or self._epochs_staged >= SETTLING_EPOCHS

    @property
    def doubts(self) -> list[str]:
        """A sentence for each channel whose amplitude or quality was doubtful in the last hour."""
        return list(self._doubts.describe(self._card))

    def feed(self, samples: ArrayLike) -> list[StagedEpoch]:
        """Take the next samples, and stage each epoch that they complete.

        Args:
            samples: Microvolts [channel, any length] at the stream's rate. Give zeros for a lost
                channel, since NaN is refused.

        Returns:
            The stage's name and the probabilities [stage] of each completed epoch, if any. An epoch
            that cannot be staged has the name `"?"` and probabilities of zero.
        """
        chunk = self._validate_samples(samples)
        if chunk.ndim != 2 or len(chunk) != self._shape[0]:
            raise InputError(
                f"Samples must be [{self._shape[0]} channels, any length], not {list(chunk.shape)}."
            )
        return self._buffer_and_stage(chunk)

    def close(self) -> list[StagedEpoch]:
        """End the stream, and flush the few seconds of signal that the resampler holds back.

        Returns:
            The last epoch, as from `feed`, if those samples complete it. Otherwise the list is
            empty.
        """
        staged = [] if self._is_closed else self._buffer_and_stage(self._buffer[:, :0], last=True)
        self._is_closed = True
        return staged

    def push(self, epoch: ArrayLike) -> StagedEpoch:
        """Stage one whole epoch, in a stream that does not resample.

        Args:
            epoch: Microvolts [channel, 3000] at 100 Hz, or [channel, feature].

        Returns:
            The stage's name and the probabilities [stage].
        """
        signals = self._validate_samples(epoch)
        if self._resampler is not None or self._buffer.size:
            raise InputError("push takes whole epochs at the student's own rate. Use feed.")
        if signals.shape != self._shape:
            raise InputError(f"An epoch must have the shape {self._shape}, not {signals.shape}.")
        return self._stage_epoch(signals)

    def _validate_samples(self, values: ArrayLike) -> Samples:
        """Return the values as float32, refusing them if any is not finite or the stream closed."""
        if self._is_closed:
            raise InputError("This stream is closed. Begin another for the next night.")
        samples = np.asarray(values, np.float32)
        if not np.isfinite(samples).all():
            raise InputError("There are NaN or infinite values. Give zeros for a lost channel.")
        return samples

    def _buffer_and_stage(self, chunk: Samples, *, last: bool = False) -> list[StagedEpoch]:
        """Resample a chunk, append it to the buffer, and stage each complete epoch there."""
        if self._resampler is not None:
            chunk = self._resampler.resample(np.ascontiguousarray(chunk.T), last=last).T
        samples = np.concatenate([self._buffer, chunk], 1)
        size = self._shape[1]
        *epochs, self._buffer = np.split(samples, range(size, samples.shape[1] + 1, size), 1)
        return [self._stage_epoch(epoch) for epoch in epochs]

    def _stage_epoch(self, epoch: Samples) -> StagedEpoch:
        """Stage one epoch, and return the stage's name and the probabilities of all stages.

        Also update the channels' quality, the warnings about them, and the count for `is_settled`.
        """
        output, self._state = self._stage_next_epoch(epoch, self._state)
        (probabilities,), (self.quality,) = output
        amplitude = epoch_peak_to_peak(epoch) if self._card.sfreq else np.ones_like(self.quality)
        self._doubts = self._doubts.updated(self.quality, amplitude)
        stage = int(most_likely(probabilities))
        is_used = (self.quality >= USABLE_QUALITY) & (stage != UNSCORED)
        self.channels_used = list(compress(self._card.channels, is_used))
        if stage == UNSCORED:
            self._epochs_in_gap += 1
        else:
            self._epochs_in_gap = 0
            self._epochs_staged += 1
        if self._epochs_in_gap >= SETTLING_EPOCHS:
            self._epochs_staged = 0
        return STAGE_NAMES[stage], probabilities
