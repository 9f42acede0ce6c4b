"""The default sampler, whose draws do not depend on restarts or on the number of workers."""

import zlib
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from stgraph_kd.training.torch_state import derive_seed

#: This many trials are drawn at random, after the planned ones. Those lie so close together that
#: TPE, given nothing else, would go to the corners of the ranges.
RANDOM_STARTUP_TRIALS = 4


class StatelessTPESampler(BaseSampler):
    """Optuna's TPE, seeded anew for each trial and parameter.

    A study that resumes or has several workers thus draws what one uninterrupted worker would.
    """

    def __init__(self, seed: int, n_startup_trials: int) -> None:
        self._seed = seed
        self._n_startup_trials = n_startup_trials

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        seed = derive_seed(self._seed, trial.number, zlib.crc32(param_name.encode()))
        sampler: BaseSampler = RandomSampler(seed)
        if trial.number >= self._n_startup_trials:
            sampler = TPESampler(
                seed=seed, n_startup_trials=RANDOM_STARTUP_TRIALS, multivariate=False
            )
        return sampler.sample_independent(study, trial, param_name, param_distribution)
