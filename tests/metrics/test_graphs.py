import numpy as np
import pytest
from scipy.stats import entropy

from stgraph_kd.metrics import graph_variability


def test_flat_and_fixed_graphs_are_told_from_living_ones():
    forwards, backwards = np.roll(np.eye(3), 1, 0), np.roll(np.eye(3), -1, 0)
    assert graph_variability(np.full((4, 3, 3), 1 / 3))["entropy"] == pytest.approx(1)
    assert graph_variability(np.stack([0.9 * forwards + 0.1 * backwards] * 4)) == pytest.approx(
        {"entropy": entropy([0.9, 0.1], base=2), "variance_share": 0}
    )
    assert graph_variability(np.stack([forwards, backwards]))["variance_share"] == pytest.approx(1)


def test_self_edges_count_in_no_statistic_and_two_channels_have_none():
    rng = np.random.default_rng(0)
    others = rng.dirichlet(np.ones(4), (20, 4)) * (1 - np.eye(4))
    with_own = others + np.eye(4) * rng.random((20, 4, 1))
    assert graph_variability(with_own) == pytest.approx(
        graph_variability(others / others.sum(-1, keepdims=True))
    )
    assert graph_variability(rng.dirichlet(np.ones(2), (20, 2))) is None
