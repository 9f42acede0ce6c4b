import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from scipy.special import huber

from stgraph_kd import losses
from stgraph_kd.losses import temporal_loss

approx = pytest.approx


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
