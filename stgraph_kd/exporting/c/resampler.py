"""The filter that takes a device's rate to the student's, so that a firmware needs no library."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import firwin, kaiserord

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.sleep import SFREQ

_STOP_BAND_DECIBELS = 66
# Hum at 60 Hz would fold onto the edge of the highest band.
_STOP_HERTZ = 59.0


class Resampler(NamedTuple):
    """A polyphase filter: `up` times as many samples, of which every `down`th is kept."""

    up: int
    down: int
    #: From the middle outwards, since the filter is symmetric.
    taps: NDArray[np.float64]

    @property
    def reach(self) -> int:
        """The device's samples that it reads on each side of a moment."""
        return -(-len(self.taps) // self.up)


def design_resampler(rate: int) -> Resampler:
    """Flat over all that the student reads, and nothing folds into that."""
    up, down = Fraction(round(SFREQ), rate).as_integer_ratio()
    if rate == SFREQ:
        return Resampler(1, 1, np.ones(1))
    passed = Spectrogram.EDGES[-1]
    length, beta = kaiserord(_STOP_BAND_DECIBELS, (_STOP_HERTZ - passed) / (up * rate / 2))
    taps = firwin(length | 1, (passed + _STOP_HERTZ) / 2, window=("kaiser", beta), fs=up * rate)
    return Resampler(up, down, up * taps[length // 2 :])
