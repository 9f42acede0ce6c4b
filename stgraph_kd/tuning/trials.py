"""One trial from its start to its entry in the study, whatever it trains."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from stgraph_kd.errors import InputError, TrainingError
from stgraph_kd.progress import log
from stgraph_kd.training.tensorboard_logger import log_hyperparameters
from stgraph_kd.tuning.storage import STORAGE_ERRORS


def run_trial(
    study: optuna.Study,
    trial: FrozenTrial,
    train: Callable[[], float],
    *,
    name: str,
    searched: Sequence[str],
    logs: Path,
) -> None:
    """Call `train`, and tell its score or its fate to the study, TensorBoard and the user."""
    score = None
    try:
        score = train()
        state = TrialState.COMPLETE
        outcome = f"validation macro-F1 {100 * score:.1f}"
    except optuna.TrialPruned:
        state = TrialState.PRUNED
        outcome = "pruned"
    except (OSError, MemoryError, InputError, *STORAGE_ERRORS):
        raise  # The machine failed and not the trial, which stays to be taken over.
    except Exception as error:
        state = TrialState.FAIL
        outcome = f"failed: {error}"
        _live(study, trial).set_user_attr("cause", f"{type(error).__name__}: {error}")
    values = {key: trial.user_attrs["knobs"][key] for key in searched}
    log_hyperparameters(logs / name, values | {"state": state.name.lower()})
    study.tell(trial.number, score, state)
    shown = [f"{key}={v if isinstance(v, str) else format(v, '.3g')}" for key, v in values.items()]
    log.info(f"{name}: {outcome:<24}  {' '.join(shown)}")


def report_score(study: optuna.Study, trial: FrozenTrial, scores: Sequence[float]) -> None:
    """Store the latest of a trial's scores, unless it was stored before the trial resumed."""
    if len(scores) not in trial.intermediate_values:
        _live(study, trial).report(scores[-1], len(scores))


def best_trial(trials: Sequence[FrozenTrial]) -> FrozenTrial:
    if complete := [trial for trial in trials if trial.state == TrialState.COMPLETE]:
        return max(complete, key=lambda trial: trial.value or 0)
    causes = dict.fromkeys(t.user_attrs["cause"] for t in trials if "cause" in t.user_attrs)
    raise TrainingError(f"All {len(trials)} trials failed. {' '.join(causes)}")


def trial_rows(trials: Sequence[FrozenTrial]) -> list[dict[str, Any]]:
    """As `results.json` holds them."""
    return [
        {
            "number": trial.number,
            "state": trial.state.name.lower(),
            "macro_f1": trial.value if trial.state == TrialState.COMPLETE else None,
            "scores": [score for _, score in sorted(trial.intermediate_values.items())],
            "knobs": trial.user_attrs["knobs"],
        }
        for trial in trials
    ]


def _live(study: optuna.Study, trial: FrozenTrial) -> optuna.Trial:
    return optuna.Trial(study, trial._trial_id)
