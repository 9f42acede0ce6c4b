"""The figures of a clinical sleep report."""

from collections.abc import Sequence

import numpy as np

from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import EPOCH_SECONDS, STAGES, UNSCORED, W

_MINUTES = EPOCH_SECONDS / 60


def sleep_statistics(stages: Array, names: Sequence[str] = STAGES) -> dict[str, float | None]:
    """Minutes, percentages and awakenings, for the stages from lights off to lights on.

    Latencies count from lights off, except `rem_latency`, which counts from sleep onset. What
    did not happen has no latency: it is None, and not zero. `wake_after_onset` ends with the last
    sleep, as YASA's does. `waso_aasm` goes on to lights on, as the AASM's manual has it.

    >>> night = sleep_statistics(np.array([0, 0, 1, 2, 0, 2, 0]))
    >>> night["total_sleep"], night["wake_after_onset"], night["rem_latency"]
    (1.5, 0.5, None)
    >>> night["waso_aasm"], night["awakenings"], round(night["percent_N2"], 1)
    (1.0, 1, 66.7)
    """
    asleep = np.flatnonzero(stages > W)
    period = stages[asleep[0] : asleep[-1] + 1] if len(asleep) else stages[:0]

    def first(found: Array) -> float | None:
        return float(found.argmax() * _MINUTES) if found.any() else None

    def minutes(found: Array) -> float:
        return float(found.sum() * _MINUTES)

    def percent_of_sleep(code: int) -> float | None:
        return float(100 * np.mean(stages[asleep] == code)) if len(asleep) else None

    # An unscored epoch does not part one awakening into two.
    is_awake = period[period != UNSCORED] == W
    return {
        "time_in_bed": len(stages) * _MINUTES,
        "sleep_period": len(period) * _MINUTES,
        "total_sleep": len(asleep) * _MINUTES,
        "efficiency": 100 * len(asleep) / len(stages) if len(stages) else None,
        "sleep_latency": first(stages > W),
        "rem_latency": first(period == names.index("REM")),
        "wake_after_onset": minutes(period == W) if len(period) else None,
        **{f"latency_{name}": first(stages == code) for code, name in enumerate(names) if code},
        **{f"minutes_{name}": minutes(stages == code) for code, name in enumerate(names)},
        "minutes_unscored": minutes(stages == UNSCORED),
        **{f"percent_{name}": percent_of_sleep(code) for code, name in enumerate(names) if code},
        "awakenings": int((is_awake[1:] & ~is_awake[:-1]).sum()) if len(period) else None,
        "waso_aasm": minutes(stages[asleep[0] :] == W) if len(period) else None,
    }
