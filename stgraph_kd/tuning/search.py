"""Which hyperparameters a trial gets, as a function of the trials before it.

Our own sampler keeps no state, so a study that resumes, or has several workers, draws what one
worker would.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from stgraph_kd.errors import InputError, listing
from stgraph_kd.training.hyperparameters import WIDTH, Hyperparameters, Knobs
from stgraph_kd.training.torch_state import derive_seed
from stgraph_kd.tuning.space import Plan, Space, holds

_FEWEST_BEFORE_TPE = 5
# Where Optuna keeps the values of `enqueue_trial`.
_ENQUEUED = "fixed_params"


class Proposal(NamedTuple):
    hyperparameters: Hyperparameters
    #: `planned`, `drawn` or `enqueued`.
    origin: str
    #: What the sampler has noted in the trial.
    notes: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Search:
    space: Space
    seed: int
    #: Whether the student alone is one of the trials.
    with_alone: bool = False
    #: The user's, in place of ours.
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None
    prune: bool = True
    _drawn_here: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, kind in (("sampler", BaseSampler), ("pruner", BasePruner)):
            if not isinstance(getattr(self, name), kind | None):
                raise InputError(f"{name} takes one of optuna.{name}s, from Python.")
        if self.pruner and not self.prune:
            raise InputError("A pruner has no effect with --no-prune.")
        if self.pruner and WIDTH in self.space.spans:
            raise InputError(f"With {WIDTH} a study has two objectives, and cannot prune.")

    @property
    def directions(self) -> list[StudyDirection]:
        """Of the log loss and, in a search of widths, of the parameters."""
        return [StudyDirection.MINIMIZE] * (1 + (WIDTH in self.space.spans))

    @property
    def opening(self) -> int:
        """How many trials need none before them."""
        return max(len(self._plans), _FEWEST_BEFORE_TPE)

    def hyperparameters(self, trial: FrozenTrial) -> Hyperparameters:
        return self.space.start.replace(trial.user_attrs["knobs"])

    def propose(self, study: optuna.Study, earlier: Sequence[FrozenTrial], seen: int) -> Proposal:
        """The trial after `earlier`. The sampler gets the results of the first `seen` of those."""
        own = sum(trial.user_attrs.get("origin") != "enqueued" for trial in earlier)
        plan = self._plans[own] if own < len(self._plans) else {}
        return self._filled(study, earlier, seen, plan, "drawn" if not plan else "planned")

    def complete(
        self, study: optuna.Study, earlier: Sequence[FrozenTrial], seen: int, trial: FrozenTrial
    ) -> Proposal:
        """A trial that the user has enqueued, with what it leaves open."""
        given = trial.system_attrs.get(_ENQUEUED, {}) | trial.params
        if foreign := sorted(given.keys() - self.space.spans.keys()):
            raise InputError(f"{foreign[0]} is not searched, and {listing(self.space.names)} are.")
        self.space.start.replace(given)
        return self._filled(study, earlier, seen, given, "enqueued")

    def _filled(
        self,
        study: optuna.Study,
        earlier: Sequence[FrozenTrial],
        seen: int,
        given: Knobs,
        origin: str,
    ) -> Proposal:
        distributions = self.space.for_sampler()
        if not (missing := {name: d for name, d in distributions.items() if name not in given}):
            return Proposal(self.space.start.replace(given), origin, {})
        # The stored ranges are linear, so the sampler works on a copy with logarithmic ones.
        view = optuna.create_study(directions=study.directions, sampler=self._sampler(len(earlier)))
        view.add_trials(self._as_seen(trial, trial.number < seen) for trial in earlier)
        _copy_samplers_notes(study, view)
        drawn = view.ask(missing).params
        _copy_samplers_notes(view, study)
        notes = view.trials[-1].system_attrs
        return Proposal(self.space.start.replace({**given, **drawn}), origin, notes)

    def _sampler(self, number: int) -> BaseSampler:
        if self.sampler is None:
            seed = derive_seed(self.seed, number, 1)
            return TPESampler(
                seed=seed, n_startup_trials=_FEWEST_BEFORE_TPE - 1, constant_liar=False
            )
        # Another worker or an earlier command has drawn from the same seed.
        if max(self._drawn_here, default=len(self._plans) - 1) < number - 1:
            self.sampler.reseed_rng()
        self._drawn_here.append(number)
        return self.sampler

    def _as_seen(self, trial: FrozenTrial, has_result: bool) -> FrozenTrial:
        distributions = self.space.for_sampler()
        knobs = trial.user_attrs.get("knobs", {})
        shown = copy.copy(trial)
        shown.params = {
            n: knobs[n] for n, d in distributions.items() if n in knobs and holds(d, knobs[n])
        }
        shown.distributions = {name: distributions[name] for name in shown.params}
        if not (has_result and trial.state.is_finished()):
            shown.state = TrialState.RUNNING
            shown.values = shown.datetime_complete = None
            shown.intermediate_values = {}
        return shown

    @cached_property
    def _plans(self) -> list[Plan]:
        plans = self.space.plans(with_alone=self.with_alone)
        if self.sampler is None:
            # Left to chance, a short study would never try some divergences.
            tried = {plan.get("divergence") for plan in plans}
            choices = self.space.spans.get("divergence", ())
            plans += [{"divergence": name} for name in choices if name not in tried]
        return plans


def _copy_samplers_notes(source: optuna.Study, target: optuna.Study) -> None:
    """Some samplers keep their state in the study. Optuna gives no public way to it."""
    known = target._storage.get_study_system_attrs(target._study_id)
    for key, value in source._storage.get_study_system_attrs(source._study_id).items():
        if known.get(key) != value:
            target._storage.set_study_system_attr(target._study_id, key, value)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """We tell of the trials ourselves. The caller's verbosity comes back afterwards."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
