import numpy as np
import pytest
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score

from stgraph_kd.metrics import confusion_matrix, summarise


def test_scores_agree_with_scikit_learn_on_a_night_without_rem():
    rng = np.random.default_rng(0)
    scored = rng.integers(-1, 4, 500)
    predicted = np.where(rng.random(500) < 0.6, scored.clip(0), rng.integers(4, size=500))
    scores, pair = (
        summarise(confusion_matrix(scored, predicted)),
        (scored[scored >= 0], predicted[scored >= 0]),
    )
    assert scores["accuracy"] == pytest.approx(accuracy_score(*pair))
    assert scores["macro_f1"] == pytest.approx(f1_score(*pair, average="macro"))
    assert scores["kappa"] == pytest.approx(cohen_kappa_score(*pair))
    assert scores["f1"]["REM"] is None


@pytest.mark.parametrize(("scored", "predicted"), [([0], [5]), ([0, 1], [0]), ([0.5], [0])])
def test_a_confusion_matrix_counts_nothing_that_is_no_class(scored, predicted):
    with pytest.raises(ValueError, match=r"classes|fit"):
        confusion_matrix(scored, predicted)
