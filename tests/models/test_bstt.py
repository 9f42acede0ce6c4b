import torch
from torch.distributions import Bernoulli, Normal, kl_divergence

from stgraph_kd.data.windows import Window
from tests.helpers.networks import run_network, task_of

close = torch.testing.assert_close


def test_bstt_draws_its_graphs_in_training_only_and_its_prior_has_a_cost(cohort):
    task = task_of(cohort, {"model": "bstt"})
    block, x = task.student.spatial, torch.randn(3, 4, 4)
    edges, prior = block.infer(x), type(block.infer(x)).from_raw(block.prior)
    expected = kl_divergence(Bernoulli(edges.presence), Bernoulli(prior.presence))
    expected = expected + edges.presence * kl_divergence(
        Normal(edges.mean, edges.deviation), Normal(prior.mean, prior.deviation)
    )
    close(edges.divergence_from(prior), expected)
    assert not edges.sample().equal(edges.sample())
    window = Window(task.training.labelled[0], 0, 8)
    assert run_network(task.student, window).logits.equal(run_network(task.student, window).logits)
