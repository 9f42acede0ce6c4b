import numpy as np
import pytest
import torch

from stgraph_kd.metrics.calibration import (
    accuracy_after_review,
    fit_temperature,
    log_losses,
    reliability,
)


def test_a_temperature_is_found_and_makes_confidence_true():
    true = torch.randn(40_000, 5, generator=torch.Generator().manual_seed(0)).mul(2)
    rng = np.random.default_rng(0)
    labels = np.array([rng.choice(5, p=row) for row in true.double().softmax(1).numpy()])
    too_sure = (2 * true).softmax(1).numpy()
    assert fit_temperature(too_sure, labels, subjects=500) == pytest.approx(2, rel=0.05)
    assert 1.25 < fit_temperature(too_sure, labels, subjects=1) < 1.6
    assert reliability(true.softmax(1).numpy(), labels).error < 0.015
    assert reliability(too_sure, labels).error > 0.1


def test_a_review_mends_the_least_confident_first():
    probabilities = np.array([[0.9, 0.1], [0.6, 0.4], [0.8, 0.2], [0.7, 0.3], [0, 0]])
    found = accuracy_after_review(
        probabilities, np.array([1, 1, 0, 0, 1]), np.array([0, 0.25, 0.75, 1])
    )
    assert found.tolist() == [0.5, 0.75, 0.75, 1]


def test_the_objective_is_sklearns_log_loss_and_ignores_overconfidence():
    from sklearn.metrics import log_loss

    rng = np.random.default_rng(0)
    true = rng.dirichlet([0.5] * 5, 20_000)
    labels = (true.cumsum(1) < rng.random((len(true), 1))).sum(1)
    subjects = np.arange(len(true)) % 2
    too_sure = true**2 / (true**2).sum(1, keepdims=True)
    expected = [log_loss(labels[subjects == each], true[subjects == each]) for each in (0, 1)]
    assert log_losses(too_sure, labels, subjects) == pytest.approx(expected, abs=2e-3)
