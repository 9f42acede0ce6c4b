"""Which knobs a trial gets and when it is stopped, as pure functions of the trials before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from stgraph_kd.losses import DIVERGENCES
from stgraph_kd.training.methods import METHODS
from stgraph_kd.training.terms import Knobs

RANDOM_TRIALS = 4


@dataclass(frozen=True)
class Search:
    method: str
    #: The knobs of a trial that changes nothing.
    knobs: Knobs
    #: Those that the user has set, or that the networks cannot use.
    fixed: frozenset[str]

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        no_graphs = "beta" in self.fixed and not self.knobs.get("beta")
        return {
            name: CategoricalDistribution(span)
            if isinstance(span, list)
            else FloatDistribution(*span, log=True)
            for name, span in METHODS[self.method].space.items()
            if name not in self.fixed and not (name == "divergence" and no_graphs)
        }

    def propose(self, ordinal: int, earlier: Sequence[FrozenTrial], seed: int) -> FrozenTrial:
        """The first trials are the method's own. TPE draws the others."""
        distributions = self.distributions
        first = METHODS[self.method].first_trials
        openings: list[dict[str, Any]] = []
        for change in first:
            if (
                opening := {**self.knobs, **{k: v for k, v in change.items() if k in distributions}}
            ) not in openings:
                openings.append(opening)
        if ordinal < len(openings):
            knobs = openings[ordinal]
            # Zero lies outside a logarithmic range, so the sampler is not told of it.
            params = {name: knobs[name] for name in distributions if knobs[name]}
        else:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(trial for trial in earlier if trial.state.is_finished())
            # Left to chance, a short study would never try some divergences.
            others = [name for name in DIVERGENCES if name != self.knobs.get("divergence")]
            if "divergence" in distributions and (turn := ordinal - len(openings)) < len(others):
                study.enqueue_trial({"divergence": others[turn]})
            params = study.ask(distributions).params
            knobs = {**self.knobs, **params}
            if "beta" in params:
                knobs["beta"] /= DIVERGENCES[knobs["divergence"]].size
        return create_trial(
            state=TrialState.RUNNING,
            params=params,
            distributions={name: distributions[name] for name in params},
            user_attrs={"knobs": knobs},
        )


def lags(scores: Sequence[float], earlier: Sequence[FrozenTrial]) -> bool:
    """Whether a trial is outside the best third of the earlier ones that came this far."""
    pruner = optuna.pruners.PercentilePruner(
        33, n_startup_trials=2, n_warmup_steps=2, interval_steps=3, n_min_trials=2
    )
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.add_trials(
        create_trial(value=0, intermediate_values=each.intermediate_values) for each in earlier
    )
    trial = study.ask()
    for step, score in enumerate(scores, 1):
        trial.report(score, step)
    return trial.should_prune()
