"""Which hyperparameters a trial gets and when it is pruned, as functions of the trials before it.

They keep no state, so a study that resumes, or has several workers, draws what one worker would.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from stgraph_kd.distill import suggest
from stgraph_kd.distill.method import Value
from stgraph_kd.losses import DIVERGENCES
from stgraph_kd.training.hyperparameters import Hyperparameters

_RANDOM_TRIALS = 4
_RATES = (0.4, 2.5)
#: About what pruning leaves of an average trial.
PRUNED_SHARE = 0.55


@dataclass(frozen=True)
class Search:
    #: Those of a trial that changes nothing.
    start: Hyperparameters
    #: The names of those that the user has set, or that the networks cannot use.
    fixed: frozenset[str]

    @property
    def names(self) -> list[str]:
        """Of the hyperparameters that are searched."""
        fixed = set(self.fixed)
        if "beta" in fixed and not self.start.knobs.get("beta"):
            fixed.add("divergence")
        return [name for name in (*self.start.method.space(), "rate") if name not in fixed]

    def propose(self, number: int, earlier: Sequence[FrozenTrial], seed: int) -> FrozenTrial:
        """A running trial. The first ones are the method's own, and TPE draws the others."""
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(trial for trial in earlier if trial.state.is_finished())
        plans = self._planned_trials()
        plan = plans[number] if number < len(plans) else {}
        # Zero lies outside a logarithmic range, so the sampler is not told of it.
        study.enqueue_trial({name: value for name, value in plan.items() if value})
        held: dict[str, Value] = {name: value for name, value in plan.items() if not value}
        held |= {name: value for name, value in self.start.knobs.items() if name not in self.names}

        trial = study.ask()
        rate = held.pop("rate", None)
        weights = suggest(trial, self.start.method.name, **held)
        del weights["method"]
        weights["rate"] = rate or trial.suggest_float("rate", *_RATES, log=True)
        return create_trial(
            state=TrialState.RUNNING,
            params=trial.params,
            distributions=trial.distributions,
            user_attrs={"knobs": self.start.replace(weights).knobs},
        )

    def hyperparameters(self, trial: FrozenTrial) -> Hyperparameters:
        return self.start.replace(trial.user_attrs["knobs"])

    def _planned_trials(self) -> list[dict[str, Value]]:
        plans: list[dict[str, Value]] = []
        for changes in self.start.method.first_trials:
            knobs = self.start.replace(changes).knobs
            if (plan := {name: knobs[name] for name in self.names}) not in plans:
                plans.append(plan)
        if "divergence" in self.names:
            # Left to chance, a short study would never try some divergences.
            others = [name for name in DIVERGENCES if name != self.start.knobs["divergence"]]
            plans += [{"divergence": name} for name in others]
        return plans


def should_prune(scores: Sequence[float], earlier: Sequence[FrozenTrial]) -> bool:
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


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """We tell of the trials ourselves. The caller's verbosity comes back afterwards."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
