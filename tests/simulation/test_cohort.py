import numpy as np
from scipy.signal import periodogram

from stgraph_kd.io import read_night


def test_simulated_sleep_has_its_hallmarks(cohort):
    night = read_night(cohort / "sim0-001.edf", cohort / "sim0-001.txt")
    hertz, power = periodogram(night.signals, 100)

    def by_stage(channel, low, high):
        band = power[:, channel, (hertz >= low) & (hertz < high)].sum(1)
        return np.array([band[night.stages == stage].mean() for stage in range(5)])

    assert [
        by_stage(2, 8, 11).argmax(),
        by_stage(1, 12, 15).argmax(),
        by_stage(0, 0.5, 2).argmax(),
    ] == [0, 2, 3]
    coupling = [
        np.corrcoef(
            night.signals[night.stages == s, 0].ravel(), night.signals[night.stages == s, 2].ravel()
        )[0, 1]
        for s in (0, 3)
    ]
    assert coupling[1] > coupling[0] + 0.3
    assert np.mean(np.diff(night.stages) == 0) > 0.8
