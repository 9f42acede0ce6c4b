"""Resampling a signal that arrives in chunks."""

import numpy as np
import soxr

from stgraph_kd.io.recordings.recording import Samples

_LEAST_OFFSET_MICROVOLTS = 1000.0


class Resampler:
    """A soxr stream that takes a large DC offset out before resampling, and puts it back after.

    soxr begins and ends at zero, so a DC-coupled amplifier's offset would ring through its filter.

    Args:
        microvolts: How many microvolts one unit of the samples is.
    """

    def __init__(self, rate: float, new_rate: float, channels: int, microvolts: float = 1) -> None:
        self._stream = soxr.ResampleStream(rate, new_rate, channels)
        self._least_offset = _LEAST_OFFSET_MICROVOLTS / microvolts
        self._offset: Samples | None = None

    def resample(self, samples: Samples, *, last: bool) -> Samples:
        """Take the next chunk, [sample] or [sample, channel], and return the samples now ready."""
        if self._offset is None and len(samples):
            size = np.abs(samples[0]) / self._least_offset
            # Anything far larger than an amplifier's range is damage, and no offset.
            self._offset = np.where((size > 1) & (size < 1e4), samples[0], 0)
        if self._offset is None or not self._offset.any():
            return self._stream.resample_chunk(samples, last=last)
        return self._stream.resample_chunk(samples - self._offset, last=last) + self._offset
