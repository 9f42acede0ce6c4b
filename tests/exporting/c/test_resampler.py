import numpy as np
import pytest

from stgraph_kd.exporting.c.resampler import design_resampler


@pytest.mark.parametrize("rate", [125, 128, 200, 250, 256, 500, 1000])
def test_the_resampler_is_flat_and_lets_nothing_fold_in(rate):
    up, down, half = design_resampler(rate)
    taps = np.r_[half[:0:-1], half]
    hertz = np.fft.rfftfreq(2**16, 1 / (up * rate))
    decibels = 20 * np.log10(np.abs(np.fft.rfft(taps, 2**16)) / up + 1e-12)
    assert rate * up == 100 * down
    assert np.abs(decibels[hertz <= 40]).max() < 0.1 and decibels[hertz >= 60].max() < -60
