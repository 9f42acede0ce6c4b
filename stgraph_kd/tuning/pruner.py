"""When a trial is pruned: only where this study's own trials show that a lag lasts."""

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

#: A trial's attribute: how many of the study's first trials it may know the results of.
KNOWN_TRIALS_ATTR = "known_trials"
_FEWEST_TRIALS = 8
# Of ten. Before that, a high rate or a strong term looks bad and may still end best.
_EARLIEST_STEP = 6
# Of ranks. Eight unrelated pairs reach this about once in a hundred times.
_LEAST_CORRELATION = 0.8


class CautiousMedianPruner(BasePruner):
    """Prune a loss over the median, at a step at which the losses have predicted the final ones."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None or step < _EARLIEST_STEP:
            return False
        known = study.get_trials(deepcopy=False)[: trial.user_attrs.get(KNOWN_TRIALS_ATTR)]
        pairs = [
            (each.intermediate_values[step], each.value)
            for each in known
            if each.state == TrialState.COMPLETE and step in each.intermediate_values
        ]
        if len(pairs) < _FEWEST_TRIALS:
            return False
        at_this_step, at_the_end = np.array(pairs).T
        if trial.intermediate_values[step] <= np.median(at_this_step):
            return False
        return rank_correlation(at_this_step, at_the_end) >= _LEAST_CORRELATION


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's, or zero where either is constant."""
    from scipy.stats import spearmanr

    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0
