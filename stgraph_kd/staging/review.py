"""What a scorer's time is best spent on: unsure stretches, and figures that rest on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.metrics import sleep_statistics
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

_DOUBTFUL = 0.6
# A scorer reads on through a short confident gap.
_LONGEST_GAP = 2
_MOST_IN_EIGHT_HOURS = 10
_FEWEST_EXPECTED_ERRORS = 1.0
# A bout is sure once a scorer can be expected to share this many of its epochs.
_FEWEST_SURE_EPOCHS = 3.0
_LATENCY_TOLERANCE_MINUTES = 10


class Stretch(NamedTuple):
    #: Epochs, the last one not included.
    start: int
    stop: int
    #: How many of its stages a scorer can be expected to change.
    expected_errors: float


def stretches_to_review(confidence: Samples) -> list[Stretch]:
    """Runs of doubtful epochs, those with the most expected errors first. NaN is unscored.

    >>> stretches_to_review(np.array([1, 0.5, 1, 0.25, 1, 1, 1, 0.5, np.nan]))
    [Stretch(start=1, stop=4, expected_errors=1.25)]
    """
    doubtful = np.flatnonzero(confidence < _DOUBTFUL)
    runs = np.split(doubtful, np.flatnonzero(np.diff(doubtful) > _LONGEST_GAP + 1) + 1)
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
    stretches = [Stretch(a, b, float(np.nansum(1 - confidence[a:b]))) for a, b in spans]
    worthy = [each for each in stretches if each.expected_errors >= _FEWEST_EXPECTED_ERRORS]
    nights = max(1, round(len(confidence) * EPOCH_SECONDS / (8 * 3600)))
    return sorted(worthy, key=lambda each: -each.expected_errors)[: _MOST_IN_EIGHT_HOURS * nights]


def fragile_latencies(
    stages: Stages, confidence: Samples, names: Sequence[str]
) -> dict[str, float | None]:
    """Return the latencies that change much without the short unsure bouts, as they are then.

    >>> stages = np.array([2] * 10 + [4] + [2] * 99 + [4] * 10)
    >>> fragile_latencies(stages, np.full(120, 0.8), ("W", "N1", "N2", "N3", "REM"))
    {'rem_latency': 55.0, 'latency_REM': 55.0}
    """
    bouts = np.cumsum(np.diff(stages, prepend=stages[:1]) != 0)
    is_sure = np.bincount(bouts, np.nan_to_num(confidence))[bouts] >= _FEWEST_SURE_EPOCHS
    given = sleep_statistics(stages, names)
    sure = sleep_statistics(np.where(is_sure, stages, UNSCORED), names)
    # N1 comes in short bouts by nature.
    latencies = [name for name in given if "latency" in name and name != "latency_N1"]
    return {
        name: sure[name]
        for name in latencies
        if (value := given[name]) is not None
        and ((other := sure[name]) is None or abs(other - value) > _LATENCY_TOLERANCE_MINUTES)
    }
