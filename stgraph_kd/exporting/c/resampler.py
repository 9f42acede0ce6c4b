"""Designs the resampling filter from a device's rate to 100 Hz, so that C needs no library."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import firwin, kaiserord

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.sleep import SFREQ

_STOP_BAND_DECIBELS = 66
# Mains hum at 60 Hz would alias onto the edge of the highest band.
_STOP_HERTZ = 59.0


class Resampler(NamedTuple):
    """A polyphase filter that upsamples by `up`, low-pass filters, and downsamples by `down`."""

    up: int
    down: int
    #: Half of the symmetric filter's coefficients, from the middle outwards.
    taps: NDArray[np.float64]

    @property
    def reach(self) -> int:
        """The number of input samples that the filter reads on each side of an output sample."""
        return math.ceil(len(self.taps) / self.up)


def design_resampler(rate: int) -> Resampler:
    """Return a filter that is flat over the student's bands, and lets nothing alias into them."""
    up, down = Fraction(round(SFREQ), rate).as_integer_ratio()
    if rate == SFREQ:
        return Resampler(1, 1, np.ones(1))
    pass_hertz = Spectrogram.EDGES[-1]
    length, beta = kaiserord(_STOP_BAND_DECIBELS, (_STOP_HERTZ - pass_hertz) / (up * rate / 2))
    odd_length = length | 1
    cutoff = (pass_hertz + _STOP_HERTZ) / 2
    taps = firwin(odd_length, cutoff, window=("kaiser", beta), fs=up * rate)
    return Resampler(up, down, up * taps[length // 2 :])
