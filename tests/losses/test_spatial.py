import numpy as np
import pytest
import torch
from scipy.special import rel_entr

from stgraph_kd.losses import spatial_loss
from tests.helpers.graphs import each_divergence, edge_shares

approx = pytest.approx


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
    expected = rel_entr(*(edge_shares(scores)[counted] for scores in absent)).sum(-1).mean()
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
