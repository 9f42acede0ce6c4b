"""One trial from its start to its entry in the study, whatever it trains."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from stgraph_kd.errors import InputError, TrainingError, warn
from stgraph_kd.progress import log
from stgraph_kd.training.checkpoint import Checkpoint, PassRecord, describe_scores, log_loss
from stgraph_kd.training.tensorboard_logger import Judge, log_trial
from stgraph_kd.tuning.pruning import lags
from stgraph_kd.tuning.search import Proposal, Search
from stgraph_kd.tuning.space import holds
from stgraph_kd.tuning.storage import STORAGE_ERRORS


class Outcome(NamedTuple):
    record: PassRecord
    parameters: int


def begin_trial(study: optuna.Study, search: Search, number: int, seen: int) -> FrozenTrial:
    """Give trial `number` its hyperparameters: a new one, or one that the user has enqueued."""
    trials = study.get_trials(deepcopy=False)
    if number == len(trials):
        proposal = search.propose(study, trials, seen)
        distributions = _distributions(study, search, proposal)
        knobs = proposal.hyperparameters.knobs
        trial = create_trial(
            state=TrialState.RUNNING,
            params={name: knobs[name] for name in distributions},
            distributions=distributions,
            user_attrs={"knobs": knobs, "origin": proposal.origin},
            system_attrs=proposal.notes,
        )
        study.add_trial(trial)
    else:
        _take_up(study, search, trials[: number + 1], seen)
    return study.get_trials(deepcopy=False)[number]


def _take_up(study: optuna.Study, search: Search, trials: Sequence[FrozenTrial], seen: int) -> None:
    """The knobs come last, so that a kill leaves the trial to be taken up again."""
    *earlier, trial = trials
    storage = study._storage
    storage.set_trial_user_attr(trial._trial_id, "origin", "enqueued")
    storage.set_trial_state_values(trial._trial_id, TrialState.RUNNING)
    try:
        proposal = search.complete(study, earlier, seen, trial)
    except (ValueError, TypeError) as error:
        warn(f"The enqueued trial {trial.number} cannot be trained. {error}")
        storage.set_trial_user_attr(trial._trial_id, "cause", str(error))
        study.tell(trial.number, state=TrialState.FAIL)
        return
    knobs = proposal.hyperparameters.knobs
    for name, distribution in _distributions(study, search, proposal).items():
        if name not in trial.params:
            value = distribution.to_internal_repr(knobs[name])
            storage.set_trial_param(trial._trial_id, name, value, distribution)
    storage.set_trial_user_attr(trial._trial_id, "knobs", knobs)


def _distributions(study: optuna.Study, search: Search, proposal: Proposal) -> dict[str, Any]:
    knobs = proposal.hyperparameters.knobs
    distributions = search.space.for_storage(knobs)
    if has_old_objective(study):
        # Optuna lets no range change its scale, and a logarithmic one holds no zero.
        distributions = search.space.for_sampler()
    return {name: each for name, each in distributions.items() if holds(each, knobs[name])}


def has_old_objective(study: optuna.Study) -> bool:
    """A study that was begun in format 1 or 2 goes on maximising macro-F1."""
    return study.directions[0] == StudyDirection.MAXIMIZE


def run_trial(
    study: optuna.Study,
    search: Search,
    trial: FrozenTrial,
    train: Callable[[Judge], Outcome],
    *,
    seen: int,
    name: str,
    logs: Path,
    is_only_study: bool = True,
) -> None:
    """Call `train`, and tell its score or its fate to the study, TensorBoard and the user.

    It is pruned by what the first `seen` trials show. The studies of a comparison share `logs`, and
    search different weights.
    """
    live = optuna.Trial(study, trial._trial_id)
    earlier = study.get_trials(deepcopy=False)[:seen]

    def objective(record: PassRecord) -> float:
        return record["student"] if has_old_objective(study) else log_loss(record)

    def judge(so_far: Checkpoint) -> None:
        if len(study.directions) > 1:
            return
        step = len(so_far.validations)
        score = objective(so_far.history[-1])
        if step not in trial.intermediate_values:  # It may have been stored before a kill.
            live.report(score, step)
        if not search.prune or trial.user_attrs.get("origin") != "drawn":
            return
        if search.pruner:
            if live.should_prune():
                raise optuna.TrialPruned
        elif not has_old_objective(study) and lags(score, step, earlier):
            raise optuna.TrialPruned

    values = None
    try:
        record, parameters = train(judge)
        state = TrialState.COMPLETE
        outcome = describe_scores(record)
        values = [objective(record), parameters][: len(study.directions)]
        live.set_user_attr("macro_f1", record["student"])
        live.set_user_attr("parameters", parameters)
        live.set_user_attr("log_losses", record.get("log_losses"))
    except optuna.TrialPruned:
        state = TrialState.PRUNED
        outcome = "pruned"
    except (OSError, MemoryError, InputError, *STORAGE_ERRORS):
        raise  # The machine failed and not the trial, which stays to be taken over.
    except Exception as error:
        state = TrialState.FAIL
        outcome = f"failed: {error}"
        live.set_user_attr("cause", f"{type(error).__name__}: {error}")
    knobs = {key: trial.user_attrs["knobs"][key] for key in search.space.names}
    log_trial(logs / name, knobs, record if values else state.name.lower(), declare=is_only_study)
    study.tell(trial.number, values, state)
    shown = [f"{key}={v if isinstance(v, str) else format(v, '.3g')}" for key, v in knobs.items()]
    if search.hyperparameters(trial).is_alone:
        shown.append("(the student alone)")
    log.info(f"{name}: {outcome:<40}  {' '.join(shown)}")


def ranked(study: optuna.Study) -> list[FrozenTrial]:
    """The trials that we have trained to their end, the best first."""
    trials = study.get_trials(deepcopy=False)
    complete = [t for t in trials if t.state == TrialState.COMPLETE and "knobs" in t.user_attrs]
    if not complete:
        causes = dict.fromkeys(t.user_attrs["cause"] for t in trials if "cause" in t.user_attrs)
        raise TrainingError(f"All {len(trials)} trials failed. {' '.join(causes)}")
    return sorted(complete, key=lambda trial: trial.values[0], reverse=has_old_objective(study))


def trial_rows(study: optuna.Study) -> list[dict[str, Any]]:
    """As `results.json` holds them."""
    rows = []
    for trial in study.get_trials(deepcopy=False):
        notes = trial.user_attrs
        score = trial.values[0] if trial.state == TrialState.COMPLETE else None
        row = {
            "number": trial.number,
            "state": trial.state.name.lower(),
            "macro_f1": score if has_old_objective(study) else notes.get("macro_f1"),
            "scores": [score for _, score in sorted(trial.intermediate_values.items())],
            "knobs": notes.get("knobs"),
        }
        if not has_old_objective(study):
            row["log_loss"] = score
        rows.append(row | {key: notes[key] for key in ("origin", "parameters") if key in notes})
    return rows
