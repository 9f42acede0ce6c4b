import optuna
import pytest

from stgraph_kd.distill import METHODS, Distiller, suggest


@pytest.mark.parametrize("method", METHODS)
def test_a_trials_parameters_are_the_weights_that_its_distiller_gets(method):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(8):
        trial = study.ask()
        chosen = Distiller(**suggest(trial, method)).method
        assert trial.params == {name: getattr(chosen, name) for name in chosen.space()}


def test_a_fixed_weight_is_not_drawn():
    trial = optuna.create_study().ask()
    assert suggest(trial, "mutual", divergence="mmd", gamma=2.0)["gamma"] == 2
    assert set(trial.params) == {"beta", "logit"}
    assert trial.distributions["beta"].high == 10
