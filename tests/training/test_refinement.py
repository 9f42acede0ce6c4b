import numpy as np
import pytest
from scipy.special import softmax

from stgraph_kd.training.refinement import recorder_shift, refine


def test_a_nights_own_clusters_mend_a_teacher_whose_boundaries_are_off():
    rng = np.random.default_rng(0)
    stages = np.repeat(rng.integers(5, size=100), 8)
    features = 2 * np.eye(5)[stages] + rng.normal(size=(800, 5))
    biased = softmax(2 * features + [0, 0, 3, 0, -2], 1)
    biased[:10] = 0
    refined = refine(biased, features, 1)
    before, after = (np.mean(each.argmax(1)[10:] == stages[10:]) for each in (biased, refined))
    assert after > before + 0.1 and not refined[:10].any()
    np.testing.assert_array_equal(refine(biased[:100], features[:100], 1), biased[:100])


def test_only_another_recorder_counts_as_a_shift():
    rng = np.random.default_rng(0)
    home, same = rng.normal(size=(2, 30, 20))
    same[:, :5] = np.nan
    assert recorder_shift(home, same) == 0
    assert recorder_shift(home, same + 1.5) == pytest.approx(1.5, abs=0.25)
    assert recorder_shift(home, same[:1] + 9) == 0
