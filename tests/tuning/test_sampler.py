import numpy as np

from stgraph_kd.tuning.analysis import importances
from tests.helpers.studies import MUTUAL_SPACE, simulate_study


def test_the_sampler_closes_in_on_a_planted_weight_and_names_it():
    def loss(knobs):
        return 0.02 * min(np.log((knobs["beta"] + 1e-3) / 1.5) ** 2, 9)

    for seed in range(3):
        found = simulate_study(loss, trials=30, seed=seed)
        assert 0.75 < found.best_params["beta"] < 3
        late = [trial.params["beta"] for trial in found.trials[20:]]
        assert np.median(np.abs(np.log(np.array(late) / 1.5))) < 1
        matter = importances(found.trials, MUTUAL_SPACE)
        assert matter["established"] and next(iter(matter["shares"])) == "beta"
