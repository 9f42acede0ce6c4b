import numpy as np

from stgraph_kd.tuning.analysis import term_effects
from tests.helpers.studies import MUTUAL_SPACE, simulate_study


def test_effects_are_found_where_they_are_planted_and_seldom_elsewhere():
    found = simulate_study(lambda knobs: -0.03 * bool(knobs["gamma"]), trials=6)
    (effect,) = (
        each for each in term_effects(found.trials, MUTUAL_SPACE) if each["term"] == "temporal"
    )
    assert effect["established"] and effect["interval"][0] < -0.03 < effect["interval"][1]
    of_nothing = [simulate_study(lambda _: 0, trials=6, seed=seed).trials for seed in range(60)]
    claims = [
        any(each["established"] for each in term_effects(t, MUTUAL_SPACE)) for t in of_nothing
    ]
    assert np.mean(claims) <= 0.1
