"""When a trial is stopped: only where this study's own trials show that a lag lasts."""

from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState

_FEWEST_TRIALS = 8
# Of ten. Before that, a high rate or a strong term looks bad and may still end best.
_EARLIEST_STEP = 6
# Of ranks. Eight unrelated pairs reach this about once in a hundred times.
_LEAST_CORRELATION = 0.8


def lags(loss: float, step: int, earlier: Sequence[FrozenTrial]) -> bool:
    """Whether a loss is over the median of a step at which losses foretell the final ones."""
    pairs = [
        (trial.intermediate_values[step], trial.value)
        for trial in earlier
        if trial.state == TrialState.COMPLETE and step in trial.intermediate_values
    ]
    if step < _EARLIEST_STEP or len(pairs) < _FEWEST_TRIALS:
        return False
    then, at_the_end = np.array(pairs).T
    return bool(loss > np.median(then) and rank_correlation(then, at_the_end) >= _LEAST_CORRELATION)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's. Zero where either is constant."""
    from scipy.stats import spearmanr

    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0
