from itertools import permutations

import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import cdist, cosine, pdist
from scipy.special import huber, rel_entr, softmax
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from stgraph_kd import losses
from stgraph_kd.losses import DIVERGENCES, spatial_loss, temporal_loss
from stgraph_kd.losses.divergences import BLUR

each_divergence = pytest.mark.parametrize("divergence", DIVERGENCES)
approx = pytest.approx


@pytest.fixture
def graphs():
    torch.manual_seed(0)
    places = torch.randn(5, 3)
    return torch.randn(4, 5, 5), torch.randn(4, 5, 5), torch.cdist(places, places)


def rows(scores):
    return softmax(np.where(np.eye(scores.shape[-1]), -np.inf, np.float64(scores)), -1).reshape(
        -1, scores.shape[-1]
    )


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
def test_divergences_agree_with_scipy_and_pot(graphs, divergence):
    teacher, student, cost = graphs
    scaled = np.float64(cost) / np.median(cost.numpy()[np.triu_indices(5, 1)])
    expected = np.mean(
        [
            REFERENCES[divergence](p, q, scaled)
            for p, q in zip(rows(teacher), rows(student), strict=True)
        ]
    )
    ours = spatial_loss(teacher, student, divergence, cost=cost, standardize=False)
    assert ours.item() == approx(expected, rel=5e-3 if divergence == "wasserstein" else 1e-5)


@each_divergence
@pytest.mark.parametrize("standardize", [True, False])
def test_zero_at_equality_and_gradient_descent_gets_there(graphs, divergence, standardize):
    teacher, student, cost = graphs
    options = {"cost": cost, "standardize": standardize}
    assert spatial_loss(teacher, teacher, divergence, **options).item() == approx(0, abs=1e-5)
    first = spatial_loss(teacher, student, divergence, **options).item()
    optimiser = torch.optim.Adam([student.requires_grad_()], 0.1)
    for _ in range(60):
        optimiser.zero_grad()
        (loss := spatial_loss(teacher, student, divergence, **options)).backward()
        optimiser.step()
    assert first > 0.02
    assert -1e-5 < loss.item() < first / 4


@each_divergence
def test_order_padding_and_batch_mates_do_not_count(graphs, divergence):
    teacher, student, cost = graphs
    whole = spatial_loss(teacher, student, divergence, cost=cost).item()
    order = torch.randperm(5)
    t, s, c = (each[..., order, :][..., order] for each in graphs)
    assert spatial_loss(t, s, divergence, cost=c).item() == approx(whole, rel=1e-4)
    alone = [
        spatial_loss(t, s, divergence, cost=cost) for t, s in zip(teacher, student, strict=True)
    ]
    assert np.mean(alone) == approx(whole, rel=1e-4)
    t, s, c = (torch.nn.functional.pad(each, (0, 2, 0, 2), value=77.0) for each in graphs)
    mask = (torch.arange(7) < 5).expand(4, 7)
    assert spatial_loss(t, s, divergence, cost=c, mask=mask).item() == approx(whole, rel=1e-4)


@each_divergence
@pytest.mark.parametrize("channels", [0, 2, 5])
@pytest.mark.parametrize("scale", [0, 1000])
def test_flat_saturated_and_empty_graphs_stay_finite(graphs, divergence, channels, scale):
    teacher, student, cost = graphs
    student = (scale * student).requires_grad_()
    for standardize in (True, False):
        loss = spatial_loss(
            teacher,
            student,
            divergence,
            cost=cost,
            mask=torch.arange(5) < channels,
            standardize=standardize,
        )
        assert loss.isfinite() and torch.autograd.grad(loss, student)[0].isfinite().all()
        assert (loss == 0) == (channels < 3)


def test_standardised_graphs_cannot_agree_by_fading(graphs):
    teacher, student, _ = graphs
    assert spatial_loss(teacher / 20, student / 20).item() == approx(
        spatial_loss(teacher, student).item(), rel=1e-3
    )


def test_temporal_loss_agrees_with_scipy_and_ignores_padding():
    torch.manual_seed(0)
    teacher, student = torch.randn(2, 40, 8), torch.randn(2, 40, 3) ** 3
    mask = torch.arange(40) < torch.tensor([[40], [6]])
    expected = []
    for t, s, keep in zip(teacher, student, mask, strict=True):
        a, b = pdist(t[keep]), pdist(s[keep])
        expected.append(huber(1, a / a.mean() - b / b.mean()).mean())
    assert temporal_loss(teacher, student, mask).item() == approx(np.mean(expected), rel=1e-4)
    assert temporal_loss(teacher, 3 * teacher + 1).item() == approx(0, abs=1e-8)


@pytest.mark.parametrize(
    "loss", [temporal_loss, losses.angle_loss, losses.selectivity_loss, losses.local_structure_loss]
)
@pytest.mark.parametrize("kept", [0, 1, 30])
def test_identical_epochs_and_short_nights_stay_finite(loss, kept):
    student = torch.ones(2, 30, 3, requires_grad=True)
    value = loss(torch.randn(2, 30, 8), student, (torch.arange(30) < kept).expand(2, 30))
    assert value.isfinite() and torch.autograd.grad(value, student)[0].isfinite().all()


def test_logit_losses_agree_with_scipy_and_with_dkds_identity():
    torch.manual_seed(0)
    teacher, student, stages = (
        3 * torch.randn(6, 1, 5),
        3 * torch.randn(6, 1, 5),
        torch.randint(5, (6, 1)),
    )
    expected = 16 * rel_entr(
        softmax(teacher.numpy() / 4, -1), softmax(student.numpy() / 4, -1)
    ).sum(-1)
    assert losses.logit_loss(teacher, student, temperature=4).item() == approx(
        expected.mean(), rel=1e-5
    )
    for t, s, y, kd in zip(teacher, student, stages, expected, strict=True):
        target, rest = losses.decoupled_loss(t, s, y)
        assert (target + (1 - (t / 4).softmax(-1)[0, y]) * rest).item() == approx(kd[0], rel=1e-4)


def test_an_unscored_batch_costs_nothing():
    logits, unscored = torch.randn(2, 3, 5, requires_grad=True), torch.full((2, 3), -1)
    total = losses.stage_loss(logits, unscored) + sum(
        losses.decoupled_loss(-logits, logits, unscored)
    )
    assert total == 0 and not torch.autograd.grad(total, logits)[0].any()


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

    p, q = (rows(rbf_kernel(nodes, gamma=0.5 / nodes.shape[1])) for nodes in (s, t))
    assert losses.local_structure_loss(teacher, student).item() == approx(
        rel_entr(p, q).sum(-1).mean(), rel=1e-3
    )

    squared = cdist(t[:, :3], s, "sqeuclidean").diagonal().mean() / 3
    assert losses.hint_loss(teacher[..., :3], student).item() == approx(squared, rel=1e-5)
