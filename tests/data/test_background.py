import numpy as np
import pytest
import torch

from stgraph_kd.data.background import background, gain_changes
from stgraph_kd.data.running_means import RunningState, exponential_mean, moving_mean
from tests.helpers.signals import agreement


def test_the_background_follows_a_filter_and_hardly_moves_with_added_wake():
    night = torch.randn(1, 900, 2, 24) + torch.randn(1, 900, 1, 1)
    weights = torch.ones(1, 900, 2, 1)
    level = background(night, weights)
    response = torch.linspace(1, -4, 24)
    torch.testing.assert_close(
        background(night + response, weights), level + response, atol=1e-3, rtol=0
    )
    awake = torch.cat([night, 3 + night[:, :450]], 1)
    assert (background(awake, torch.ones(1, 1350, 2, 1)) - level).max() < 0.5


@pytest.mark.parametrize("gain", [0.25, 0.5, 2, 4])
def test_a_step_in_gain_changes_few_stages(stager, night_epochs, gain):
    night = np.concatenate([night_epochs] * 8)
    usual = stager.probabilities(night)
    night[480:] *= gain
    changed = stager.probabilities(night)
    has_stage = changed.any(1)
    assert has_stage.mean() > 0.93 and agreement(changed[has_stage], usual[has_stage]) > 0.97


def test_a_quiet_start_does_not_become_the_background(stager, night_epochs):
    quiet = np.concatenate([night_epochs[:60] / 10, night_epochs])
    assert agreement(stager.probabilities(quiet)[60:], stager.probabilities(night_epochs)) > 0.88


def test_a_night_of_one_gain_is_left_alone_and_steps_are_measured():
    spectra = torch.randn(1, 900, 1, 24) + 0.4 * torch.randn(1, 900, 1, 1)
    weights = torch.ones(1, 900, 1, 1)
    assert gain_changes(spectra, weights).abs().max() < 0.01
    steps = torch.zeros(1, 900, 1, 1)
    steps[:, 200:260] = -4.6
    steps[:, 500:] = 2.8
    errors = gain_changes(spectra + steps, weights) - steps
    assert (errors - errors.median()).abs().quantile(0.95) < 0.25


def test_running_means_go_on_from_call_to_call_and_stay_finite_for_a_week():
    values = torch.randn(1, 20_160, 2, 3)
    weights = (torch.rand(1, 20_160, 2, 1) < 0.9).float()

    def means(epochs, running_state):
        given = values[:, epochs], weights[:, epochs]
        fading = exponential_mean(*given, given[1] / 40, True, running_state)
        return torch.cat([fading, moving_mean(*given, 8, True, running_state)], -1)

    running_state = RunningState(torch.zeros(2, 32))
    parts = []
    for epochs in (slice(0, 1), slice(1, 20_000), slice(20_000, 20_001), slice(20_001, None)):
        parts.append(means(epochs, running_state))
        running_state = RunningState(running_state.next_values())
    whole = means(slice(None), None)
    torch.testing.assert_close(torch.cat(parts, 1), whole, atol=1e-3, rtol=0)
    live = values[0, -8:, 0][weights[0, -8:, 0, 0] > 0]
    torch.testing.assert_close(whole[0, -1, 0, 3:], live.mean(0), atol=1e-3, rtol=0)
