"""The stretches of a staged night that a scorer's time is best spent on."""

from typing import NamedTuple

import numpy as np

from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS

_DOUBTFUL = 0.6
# A scorer reads on through a short confident gap.
_LONGEST_GAP = 2
_MOST_IN_EIGHT_HOURS = 10
_FEWEST_EXPECTED_ERRORS = 1.0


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
