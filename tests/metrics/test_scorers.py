import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, recall_score

from stgraph_kd.metrics.scorers import compare_with_scorers
from stgraph_kd.sleep import STAGES


def test_the_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    first = rng.integers(5, size=600)
    student, second = np.where(rng.random((2, 600)) < 0.3, rng.integers(5, size=(2, 600)), first)
    rows = compare_with_scorers(student, {"a": first, "b": second}, np.arange(600) // 100, STAGES)
    pairs = [(row["who"], row["against"]) for row in rows]
    assert pairs == [("student", "a"), ("student", "b"), ("student", "consensus"), ("a", "b")]
    row = rows[0]
    assert row["kappa"] == pytest.approx(cohen_kappa_score(first, student))
    assert row["kappa_interval"][0] < row["kappa"] < row["kappa_interval"][1]
    assert row["sensitivity"]["N2"] == pytest.approx(recall_score(first == 2, student == 2))
    assert row["specificity"]["N2"] == pytest.approx(recall_score(first != 2, student != 2))
    assert rows[2]["agreement"] == pytest.approx((row["agreement"] + rows[1]["agreement"]) / 2)
