"""The user attributes of trials, their pruning callback, their ranking and their result rows."""

from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from stgraph_kd.errors import TrainingError
from stgraph_kd.runs.results import TrialRow
from stgraph_kd.training.checkpoint import Checkpoint, log_loss
from stgraph_kd.training.trainer import Callback, Trainer

#: The key of a trial's user attribute with all its hyperparameters, searched or not. A trial lacks
#: it until it is drawn.
PARAMS_ATTR = "knobs"
#: The key of a trial's user attribute that is `planned`, `drawn` or `enqueued`.
ORIGIN_ATTR = "origin"


class PruningCallback(Callback):
    """Report each validation but the last to Optuna, and stop where its pruner says so."""

    def __init__(self, trial: optuna.Trial, reported: int, *, may_prune: bool) -> None:
        """`reported` is the last step that Optuna has stored, which is 0 unless a trial resumes."""
        self._trial = trial
        self._reported = reported
        self._may_prune = may_prune

    def on_pass(self, trainer: Trainer, so_far: Checkpoint) -> None:
        record = so_far.history[-1]
        if "student" not in record or len(so_far.history) == trainer.passes:
            return
        step = len(so_far.validations)
        if step > self._reported:
            self._trial.report(log_loss(record), step)
        if self._may_prune and step >= self._reported and self._trial.should_prune():
            raise optuna.TrialPruned


def ranked(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Return the complete trials that meet the sampler's constraints, the lowest loss first."""
    complete = [t for t in trials if t.state == TrialState.COMPLETE and PARAMS_ATTR in t.user_attrs]
    if not complete:
        causes = dict.fromkeys(t.user_attrs["cause"] for t in trials if "cause" in t.user_attrs)
        fate = f"failed. {' '.join(causes)}" if causes else "were pruned. Give a milder pruner."
        raise TrainingError(f"All {len(trials)} trials {fate}")
    feasible = [t for t in complete if all(value <= 0 for value in t.constraints.values())]
    if not feasible:
        raise TrainingError("No trial meets the sampler's constraints. Raise the number of trials.")
    return sorted(feasible, key=lambda trial: trial.values[0])


def trial_row(trial: FrozenTrial) -> TrialRow:
    """Return a trial's row for `results.json`."""
    attributes = trial.user_attrs
    row = TrialRow(
        number=trial.number,
        state=trial.state.name.lower(),
        macro_f1=attributes.get("macro_f1"),
        log_loss=trial.values[0] if trial.state == TrialState.COMPLETE else None,
        scores=[score for _, score in sorted(trial.intermediate_values.items())],
        knobs=attributes.get(PARAMS_ATTR),
    )
    if ORIGIN_ATTR in attributes:
        row["origin"] = attributes[ORIGIN_ATTR]
    if "parameters" in attributes:
        row["parameters"] = attributes["parameters"]
    return row
