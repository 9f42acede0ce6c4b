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
from tests.compilers import each_compiler

each_divergence = pytest.mark.parametrize("divergence", DIVERGENCES)
approx = pytest.approx
BLUR = 0.1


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
@pytest.mark.slow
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


def thinned():
    """A mask of edges for four graphs, and the same as a shuffled edge list."""
    ring = torch.eye(5, dtype=torch.bool).roll(1, 0)
    edge_mask = (torch.rand(4, 5, 5) > 0.4) | ring
    graph, target, source = edge_mask.nonzero()[torch.randperm(int(edge_mask.sum()))].T
    edge_index = torch.stack([source, target]) + 5 * graph
    return edge_mask, (graph, target, source), edge_index


@each_divergence
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("dead", [False, True])
@pytest.mark.parametrize("with_cost", [False, True])
def test_an_edge_list_gives_the_dense_loss_and_gradient(
    graphs, divergence, standardize, dead, with_cost
):
    teacher, student, cost = graphs
    edge_mask, places, edge_index = thinned()
    mask = torch.arange(20).view(4, 5) % 7 > 0 if dead else None
    options = {"cost": cost if with_cost else None, "standardize": standardize}
    student.requires_grad_()
    dense = spatial_loss(teacher, student, divergence, mask=mask, edge_mask=edge_mask, **options)
    listed = spatial_loss(
        teacher[places],
        student[places],
        divergence,
        mask=mask.flatten() if dead else None,
        edge_index=edge_index,
        batch=torch.arange(20) // 5,
        **options,
    )
    assert dense > 0.01 and listed.item() == approx(dense.item(), rel=1e-4)
    gradients = [torch.autograd.grad(loss, student)[0] for loss in (dense, listed)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_an_edge_mask_agrees_with_scipy_and_with_minus_infinity(graphs):
    teacher, student, _ = graphs
    edge_mask = thinned()[0]
    absent = [scores.masked_fill(~edge_mask, -torch.inf) for scores in (teacher, student)]
    counted = (edge_mask & ~torch.eye(5, dtype=torch.bool)).sum(-1).flatten().numpy() >= 2
    expected = rel_entr(*(rows(scores)[counted] for scores in absent)).sum(-1).mean()
    masked = spatial_loss(teacher, student, edge_mask=edge_mask, standardize=False)
    assert masked.item() == approx(expected, rel=1e-5)
    loss = spatial_loss(absent[0], absent[1].requires_grad_())
    assert loss == spatial_loss(teacher, student, edge_mask=edge_mask)
    assert torch.autograd.grad(loss, absent[1])[0].isfinite().all()


def test_batch_names_a_graph_that_falls_into_parts():
    torch.manual_seed(0)
    edge_mask = torch.block_diag(torch.ones(3, 3), torch.ones(3, 3)).bool()
    teacher = torch.randn(6, 6) * torch.arange(1, 7).unsqueeze(1) ** 2
    student = torch.randn(6, 6)
    listed = spatial_loss(
        teacher[edge_mask],
        student[edge_mask],
        edge_index=edge_mask.nonzero().T.flip(0),
        batch=torch.zeros(6, dtype=torch.long),
    )
    assert listed.item() == approx(spatial_loss(teacher, student, edge_mask=edge_mask).item())


def test_edges_in_several_parts_are_not_guessed_to_be_several_graphs():
    edge_index = torch.block_diag(torch.ones(3, 3), torch.ones(3, 3)).nonzero().T
    with pytest.raises(ValueError, match="Give batch"):
        spatial_loss(*torch.randn(2, 18), edge_index=edge_index)


def test_labels_of_any_type_give_one_loss_and_other_targets_are_refused():
    logits, y = torch.randn(6, 3), torch.arange(6) % 3
    for labels in (y.int(), y.float(), y.to(torch.uint8), torch.eye(3)[y]):
        torch.testing.assert_close(
            losses.stage_loss(logits, labels), torch.nn.functional.cross_entropy(logits, y)
        )
    refused = {"regression": [torch.randn(6, 3), torch.ones(6, 3), y + 0.5], "from 0": [y + 1]}
    for reason, targets in refused.items():
        for target in targets:
            with pytest.raises(ValueError, match=reason):
                losses.stage_loss(logits, target)


def test_local_structure_on_an_edge_list_equals_the_dense_form():
    teacher, student = torch.randn(5, 8), torch.randn(5, 3)
    complete = torch.ones(5, 5).nonzero().T
    torch.testing.assert_close(
        losses.local_structure_loss(teacher, student, edge_index=complete),
        losses.local_structure_loss(teacher, student),
    )


@pytest.mark.parametrize("unscored", [-1, -100])
def test_any_negative_label_is_unscored(unscored):
    logits = torch.randn(3, 4)
    expected = torch.nn.functional.cross_entropy(logits[1:], torch.tensor([2, 0]))
    torch.testing.assert_close(losses.stage_loss(logits, torch.tensor([unscored, 2, 0])), expected)


ones = torch.ones
SQUARE = torch.ones(4, 4).nonzero().T


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda: spatial_loss(ones(9), ones(9)), "with edge_index"),
        (lambda: spatial_loss(ones(9, 1), ones(9, 1)), "with edge_index"),
        (lambda: spatial_loss(ones(3, 3), ones(2, 3, 3)), "student must have the shape"),
        (
            lambda: spatial_loss(ones(5), ones(2), edge_index=torch.eye(2).long()),
            "the teacher's scores must be",
        ),
        (lambda: spatial_loss(ones(9), ones(9), edge_index=SQUARE), r"\[16\]"),
        (lambda: spatial_loss(ones(16), ones(16), edge_index=SQUARE.T), "edge_index must"),
        (lambda: spatial_loss(ones(2, 3, 3), ones(2, 3, 3), mask=ones(2, 1).bool()), "mask"),
        (lambda: spatial_loss(ones(3, 3), ones(3, 3), mask=ones(3)), "boolean"),
        (lambda: spatial_loss(ones(3, 3), ones(3, 3), "mmd", cost=ones(3)), "cost"),
        (lambda: spatial_loss(ones(16), ones(16), "mmd", cost=ones(3, 3), edge_index=SQUARE), "3"),
        (lambda: spatial_loss(ones(3, 3), ones(3, 3), "js"), "Choose from kl"),
        (lambda: temporal_loss(ones(8, 1, 4), ones(8, 1, 4)), "one epoch"),
        (lambda: temporal_loss(ones(1, 8, 4), ones(2, 8, 4)), "last axis only"),
        (lambda: losses.logit_loss(ones(8, 1), ones(8, 1)), "two classes"),
        (lambda: losses.logit_loss(ones(8, 1, 2), ones(8, 2)), "student must have the shape"),
        (lambda: losses.logit_loss(ones(8, 2), ones(8, 2), temperature=0), "above zero"),
        (lambda: losses.stage_loss(ones(2, 3, 5), ones(3, 2).long()), "labels"),
        (lambda: losses.decoupled_loss(ones(3, 5), ones(3, 5), ones(1).long()), "labels"),
        (lambda: losses.hint_loss(ones(3, 5), ones(3, 1)), "regressed"),
        (lambda: losses.angle_loss(ones(8, 2, 4), ones(8, 2, 4)), "three epochs"),
        (lambda: losses.selectivity_loss(ones(8, 4), ones(8, 4)), "position"),
    ],
)
def test_a_wrong_shape_is_an_error_and_not_a_number(misuse, reason):
    with pytest.raises(ValueError, match=reason):
        misuse()


def calls():
    torch.manual_seed(0)
    graphs = torch.randn(2, 2, 4, 4)
    features = torch.randn(2, 6, 8), torch.randn(2, 6, 3)
    logits = torch.randn(2, 6, 5), torch.randn(2, 6, 5)
    labels = torch.randint(-1, 5, (2, 6))
    edge_list = {"edge_index": SQUARE, "cost": 1 + torch.eye(4), "mask": ones(4).bool()}
    return [
        (spatial_loss, (*graphs, "kl"), {}),
        (spatial_loss, (*graphs[0].flatten(1), "mmd"), edge_list),
        (temporal_loss, (*features, labels >= 0), {}),
        (losses.angle_loss, features, {}),
        (losses.selectivity_loss, features, {}),
        (losses.local_structure_loss, features, {}),
        (losses.hint_loss, logits, {}),
        (losses.logit_loss, logits, {}),
        (losses.decoupled_loss, (*logits, labels), {}),
        (losses.stage_loss, (logits[0], labels), {}),
    ]


@pytest.mark.parametrize(("loss", "arguments", "options"), calls())
@each_compiler
def test_compiled_losses_give_the_same(compiler, loss, arguments, options):
    torch.testing.assert_close(compiler(loss)(*arguments, **options), loss(*arguments, **options))
