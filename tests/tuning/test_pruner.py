import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

from stgraph_kd.tuning.pruner import CautiousMedianPruner


def test_a_trial_is_pruned_only_at_a_step_that_has_foretold_the_end():
    rng = np.random.default_rng(0)
    earlier = [
        create_trial(value=end, intermediate_values={2: end, 6: rng.random(), 7: end + 0.1})
        for end in np.linspace(0.4, 0.6, 10)
    ]

    def is_pruned(loss, step, others):
        found = optuna.create_study(pruner=CautiousMedianPruner())
        found.add_trials(others)
        (trial := found.ask()).report(loss, step)
        return trial.should_prune()

    assert is_pruned(0.65, 7, earlier) and not is_pruned(0.55, 7, earlier)
    assert not is_pruned(9, 6, earlier) and not is_pruned(9, 7, earlier[:7])
    assert not is_pruned(9, 7, [create_trial(state=TrialState.FAIL)] * 10)
    # Early on, not even where the others' ranks have held.
    assert not is_pruned(9, 2, earlier)
