from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, cosine
from scipy.special import huber, rel_entr
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from stgraph_kd import losses
from tests.helpers.graphs import edge_shares

approx = pytest.approx


def test_feature_losses_agree_with_plain_definitions():
    torch.manual_seed(0)
    teacher, student = torch.randn(1, 6, 8), torch.randn(1, 6, 3)
    t, s = teacher[0].numpy(), student[0].numpy()

    a, b = ((maps / np.linalg.norm(maps, axis=0)).T for maps in (t, s))
    means = [
        polynomial_kernel(x, y, degree=2, gamma=1, coef0=0).mean()
        for x, y in ((a, a), (b, b), (a, b))
    ]
    assert losses.selectivity_loss(teacher, student).item() == approx(
        np.dot(means, [1, 1, -2]), rel=1e-4
    )

    angles = [
        cosine(t[j] - t[i], t[k] - t[i]) - cosine(s[j] - s[i], s[k] - s[i])
        for i, j, k in permutations(range(6), 3)
    ]
    assert losses.angle_loss(teacher, student).item() == approx(
        huber(1, np.array(angles)).mean(), rel=1e-4
    )

    p, q = (edge_shares(rbf_kernel(nodes, gamma=0.5 / nodes.shape[1])) for nodes in (s, t))
    assert losses.local_structure_loss(teacher, student).item() == approx(
        rel_entr(p, q).sum(-1).mean(), rel=1e-3
    )

    squared = cdist(t[:, :3], s, "sqeuclidean").diagonal().mean() / 3
    assert losses.hint_loss(teacher[..., :3], student).item() == approx(squared, rel=1e-5)


def test_local_structure_on_an_edge_list_equals_the_dense_form():
    teacher, student = torch.randn(5, 8), torch.randn(5, 3)
    complete = torch.ones(5, 5).nonzero().T
    torch.testing.assert_close(
        losses.local_structure_loss(teacher, student, edge_index=complete),
        losses.local_structure_loss(teacher, student),
    )
