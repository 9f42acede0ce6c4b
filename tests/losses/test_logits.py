import pytest
import torch
from scipy.special import log_softmax, rel_entr, softmax

from stgraph_kd import losses
from stgraph_kd.distill import Distiller, Output
from stgraph_kd.losses import stage_loss
from tests.helpers.hypnograms import PROBABILITIES

approx = pytest.approx


def test_probabilities_as_labels_give_the_cross_entropy_and_train_every_method():
    logits = torch.randn(6, 5, requires_grad=True)
    targets = torch.tensor(PROBABILITIES).float() * torch.tensor([1, 1, 1, 1, 0, 0]).unsqueeze(1)
    expected = -(PROBABILITIES[:4] * log_softmax(logits[:4].detach().numpy(), 1)).sum(1).mean()
    assert stage_loss(logits, targets).item() == pytest.approx(expected, rel=1e-3)
    hard = torch.tensor([0, 1, 2, 3, -1, -1])
    teacher = Output(torch.randn(6, 5))
    mask = torch.arange(6) > 0
    one_hot = (hard.unsqueeze(1) == torch.arange(5)).float()
    torch.testing.assert_close(
        Distiller("dkd")(teacher, Output(logits), one_hot, mask=mask),
        Distiller("dkd")(teacher, Output(logits), hard, mask=mask),
    )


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


@pytest.mark.parametrize("unscored", [-1, -100])
def test_any_negative_label_is_unscored(unscored):
    logits = torch.randn(3, 4)
    expected = torch.nn.functional.cross_entropy(logits[1:], torch.tensor([2, 0]))
    torch.testing.assert_close(losses.stage_loss(logits, torch.tensor([unscored, 2, 0])), expected)
