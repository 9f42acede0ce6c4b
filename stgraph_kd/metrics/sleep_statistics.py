"""The statistics of a clinical sleep report, computed from a hypnogram."""

from collections.abc import Sequence

import numpy as np

from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import EPOCH_SECONDS, STAGES, UNSCORED, W

_MINUTES = EPOCH_SECONDS / 60


def sleep_statistics(stages: Array, names: Sequence[str] = STAGES) -> dict[str, float | None]:
    """Compute total sleep time, sleep efficiency, latencies, WASO and the time in each stage.

    Args:
        stages: The stage codes [epoch] from lights off to lights on. Wake is 0, and unscored is -1.
        names: The names of the stages in the order of their codes, which must include `"REM"`.

    Returns:
        A dict of statistics, with times in minutes. A statistic that is undefined, such as the
        latency of a stage that did not occur, is None.

        - `time_in_bed`, `sleep_period` (from the first sleep to the last) and `total_sleep`
        - `efficiency`, the total sleep as a percentage of the time in bed
        - `sleep_latency` and each `latency_STAGE`, from lights off
        - `rem_latency`, from sleep onset
        - `wake_after_onset`, the wake within the sleep period, as YASA defines WASO
        - `waso_aasm`, the wake from sleep onset to lights on, as the AASM defines WASO
        - `awakenings`, the number of wake bouts of any length within the sleep period
        - each `minutes_STAGE`, `minutes_unscored`, and each `percent_STAGE` of total sleep

    >>> night = sleep_statistics(np.array([0, 0, 1, 2, 0, 2, 0]))
    >>> night["total_sleep"], night["wake_after_onset"], night["rem_latency"]
    (1.5, 0.5, None)
    >>> night["waso_aasm"], night["awakenings"], round(night["percent_N2"], 1)
    (1.0, 1, 66.7)
    """
    asleep = np.flatnonzero(stages > W)
    period = stages[asleep[0] : asleep[-1] + 1] if len(asleep) else stages[:0]

    def latency(mask: Array) -> float | None:
        return float(mask.argmax() * _MINUTES) if mask.any() else None

    def minutes(mask: Array) -> float:
        return float(mask.sum() * _MINUTES)

    def percent_of_sleep(code: int) -> float | None:
        return float(100 * np.mean(stages[asleep] == code)) if len(asleep) else None

    sleep_stages = list(enumerate(names))[1:]
    # An unscored epoch does not split one awakening into two.
    is_awake = period[period != UNSCORED] == W
    return {
        "time_in_bed": len(stages) * _MINUTES,
        "sleep_period": len(period) * _MINUTES,
        "total_sleep": len(asleep) * _MINUTES,
        "efficiency": 100 * len(asleep) / len(stages) if len(stages) else None,
        "sleep_latency": latency(stages > W),
        "rem_latency": latency(period == names.index("REM")),
        "wake_after_onset": minutes(period == W) if len(period) else None,
        **{f"latency_{name}": latency(stages == code) for code, name in sleep_stages},
        **{f"minutes_{name}": minutes(stages == code) for code, name in enumerate(names)},
        "minutes_unscored": minutes(stages == UNSCORED),
        **{f"percent_{name}": percent_of_sleep(code) for code, name in sleep_stages},
        "awakenings": int((is_awake[1:] & ~is_awake[:-1]).sum()) if len(period) else None,
        "waso_aasm": minutes(stages[asleep[0] :] == W) if len(period) else None,
    }
