"""Finds the low-confidence stretches of a night, and the latencies that depend on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.metrics import sleep_statistics
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

_LOW_CONFIDENCE = 0.6
# Stretches are merged across this many confident epochs, since a scorer would read on through them.
_MAX_GAP_EPOCHS = 2
_MAX_STRETCHES_IN_EIGHT_HOURS = 10
_MIN_EXPECTED_ERRORS = 1.0
# A bout is sure if its confidences sum to this, the number of epochs a scorer should agree with.
_MIN_SURE_EPOCHS = 3.0
_LATENCY_TOLERANCE_MINUTES = 10


class Stretch(NamedTuple):
    """Consecutive epochs that a scorer should review."""

    #: The index of the first epoch, and the index after the last one.
    start: int
    stop: int
    #: How many of its stages a scorer can be expected to change.
    expected_errors: float


def stretches_to_review(confidence: Samples) -> list[Stretch]:
    """Return the stretches of low confidence [epoch], those with the most expected errors first.

    An unscored epoch has a confidence of NaN.

    >>> stretches_to_review(np.array([1, 0.5, 1, 0.25, 1, 1, 1, 0.5, np.nan]))
    [Stretch(start=1, stop=4, expected_errors=1.25)]
    """
    doubtful = np.flatnonzero(confidence < _LOW_CONFIDENCE)
    runs = np.split(doubtful, np.flatnonzero(np.diff(doubtful) > _MAX_GAP_EPOCHS + 1) + 1)
    spans = [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
    stretches = [Stretch(a, b, float(np.nansum(1 - confidence[a:b]))) for a, b in spans]
    stretches = [
        stretch for stretch in stretches if stretch.expected_errors >= _MIN_EXPECTED_ERRORS
    ]
    stretches.sort(key=lambda stretch: -stretch.expected_errors)
    nights = max(1, round(len(confidence) * EPOCH_SECONDS / (8 * 3600)))
    return stretches[: _MAX_STRETCHES_IN_EIGHT_HOURS * nights]


def fragile_latencies(
    stages: Stages, confidence: Samples, names: Sequence[str]
) -> dict[str, float | None]:
    """Return the latencies that change much when short, low-confidence bouts are left out.

    Each is given with its value without those bouts, which is None if the stage no longer occurs.

    >>> stages = np.array([2] * 10 + [4] + [2] * 99 + [4] * 10)
    >>> fragile_latencies(stages, np.full(120, 0.8), ("W", "N1", "N2", "N3", "REM"))
    {'rem_latency': 55.0, 'latency_REM': 55.0}
    """
    bouts = np.cumsum(np.diff(stages, prepend=stages[:1]) != 0)
    is_sure = np.bincount(bouts, np.nan_to_num(confidence))[bouts] >= _MIN_SURE_EPOCHS
    original = sleep_statistics(stages, names)
    sure = sleep_statistics(np.where(is_sure, stages, UNSCORED), names)
    # N1 comes in short bouts by nature.
    latencies = [name for name in original if "latency" in name and name != "latency_N1"]
    return {name: sure[name] for name in latencies if _has_moved(original[name], sure[name])}


def _has_moved(before: float | None, after: float | None) -> bool:
    """Return whether a latency has vanished, or has changed by more than the tolerance."""
    if before is None:
        return False
    return after is None or abs(after - before) > _LATENCY_TOLERANCE_MINUTES
