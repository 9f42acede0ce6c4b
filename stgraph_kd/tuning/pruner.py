"""The default pruner: median pruning, at steps whose loss has predicted the final loss."""

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

#: The key of a trial's user attribute: how many of the study's first trials it is compared with.
KNOWN_TRIALS_ATTR = "known_trials"
_FEWEST_TRIALS = 8
# A training has ten validations. Before this one, a high learning rate or a strong term can look
# bad and still end best.
_EARLIEST_STEP = 6
# The least Spearman correlation. Eight unrelated pairs reach it about once in a hundred times.
_LEAST_CORRELATION = 0.8


class CautiousMedianPruner(BasePruner):
    """Prune a trial whose loss is above the median of the complete trials at the same step.

    It does so only if those trials' losses at that step rank them much as their final losses do.
    """

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None or step < _EARLIEST_STEP:
            return False
        known = study.get_trials(deepcopy=False)[: trial.user_attrs.get(KNOWN_TRIALS_ATTR)]
        pairs = [
            (other.intermediate_values[step], other.value)
            for other in known
            if other.state == TrialState.COMPLETE and step in other.intermediate_values
        ]
        if len(pairs) < _FEWEST_TRIALS:
            return False
        at_this_step, at_the_end = np.array(pairs).T
        if trial.intermediate_values[step] <= np.median(at_this_step):
            return False
        return rank_correlation(at_this_step, at_the_end) >= _LEAST_CORRELATION


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's rank correlation, or zero if either array is constant."""
    from scipy.stats import spearmanr

    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0
