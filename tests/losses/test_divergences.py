import numpy as np
import ot
import pytest
from scipy.special import rel_entr

from stgraph_kd.losses import spatial_loss
from tests.helpers.graphs import each_divergence, edge_shares

approx = pytest.approx
BLUR = 0.1


def sinkhorn(p, q, cost):
    cost, p, q = cost[p > 0][:, q > 0], p[p > 0], q[q > 0]
    plan = ot.sinkhorn(p, q, cost, BLUR, numItermax=20_000, stopThr=1e-6, warn=False)
    return (plan * cost).sum() + BLUR * rel_entr(plan, np.outer(p, q)).sum()


REFERENCES = {
    "kl": lambda p, q, _: rel_entr(p, q).sum(),
    "tv": lambda p, q, _: np.abs(p - q).sum() / 2,
    "mmd": lambda p, q, c: (p - q) @ np.exp(-(c**2) / 2) @ (p - q),
    "wasserstein": lambda p, q, c: (
        sinkhorn(p, q, c) - sinkhorn(p, p, c) / 2 - sinkhorn(q, q, c) / 2
    ),
}


@each_divergence
@pytest.mark.slow
def test_divergences_agree_with_scipy_and_pot(graphs, divergence):
    teacher, student, cost = graphs
    scaled = np.float64(cost) / np.median(cost.numpy()[np.triu_indices(5, 1)])
    expected = np.mean(
        [
            REFERENCES[divergence](p, q, scaled)
            for p, q in zip(edge_shares(teacher), edge_shares(student), strict=True)
        ]
    )
    ours = spatial_loss(teacher, student, divergence, cost=cost, standardize=False)
    assert ours.item() == approx(expected, rel=5e-3 if divergence == "wasserstein" else 1e-5)
