"""What a study's trials say: which terms matter, which settings, and what size buys."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.trial import FrozenTrial, create_trial

from stgraph_kd.metrics.scores import Array
from stgraph_kd.metrics.uncertainty import MIN_SUBJECTS, SIGNIFICANCE_LEVEL, holm, mean_difference
from stgraph_kd.tuning.space import Space
from stgraph_kd.tuning.storage import quiet_optuna
from stgraph_kd.tuning.trials import PARAMS_ATTR

_FEWEST_FOR_IMPORTANCES = 6


def term_effects(trials: Sequence[FrozenTrial], space: Space) -> list[dict[str, Any]]:
    """What each term adds to the log loss, from trials that differ only in having it."""
    scored = [trial.user_attrs for trial in trials if trial.user_attrs.get("log_losses")]
    gaps: dict[tuple[str, float], list[Array]] = defaultdict(list)
    for weight in space.start.method.needs():
        for having, lacking in permutations(scored, 2):
            value = having[PARAMS_ATTR][weight]
            if value and having[PARAMS_ATTR] | {weight: 0} == lacking[PARAMS_ATTR]:
                gaps[weight, value].append(np.subtract(having["log_losses"], lacking["log_losses"]))
    keys = sorted(gaps)
    terms = space.start.method.term_names()
    judged = paired_differences([np.mean(gaps[key], 0) for key in keys])
    return [
        {"term": terms[weight], "weight": weight, "value": value, **each}
        for (weight, value), each in zip(keys, judged, strict=True)
    ]


def paired_differences(by_subject: Sequence[Array]) -> list[dict[str, Any]]:
    """Of log losses, paired by subject. Their tests are corrected for their number."""
    found = [mean_difference(each) for each in by_subject]
    corrected = holm(np.array([1.0 if p is None else p for _, _, p in found]))
    return [
        {"log_loss": gap, "interval": interval, "established": bool(p <= SIGNIFICANCE_LEVEL)}
        for (gap, interval, _), p in zip(found, corrected, strict=True)
    ]


def importances(trials: Sequence[FrozenTrial], space: Space) -> dict[str, Any] | None:
    """Optuna's PED-ANOVA over the trials within the ranges, and whether those differ at all."""
    distributions = space.distributions()
    within = [
        trial.user_attrs
        for trial in trials
        if trial.user_attrs.get("log_losses")
        and all(space.contains(name, trial.user_attrs[PARAMS_ATTR][name]) for name in distributions)
    ]
    if len(within) < _FEWEST_FOR_IMPORTANCES or not distributions:
        return None
    losses = np.array([trial["log_losses"] for trial in within])
    with quiet_optuna(), warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        study = optuna.create_study()
        for trial, loss in zip(within, losses.mean(1), strict=True):
            params = {name: trial[PARAMS_ATTR][name] for name in distributions}
            study.add_trial(create_trial(params=params, distributions=distributions, value=loss))
        evaluator = PedAnovaImportanceEvaluator(target_quantile=1 / 3)
        shares = get_param_importances(study, evaluator=evaluator)
    return {
        "shares": {name: float(share) for name, share in shares.items()},
        "trials": len(within),
        "established": _trials_differ(losses),
    }


def _trials_differ(losses: Array) -> bool:
    """Friedman's test of [trial, subject]: whether the subjects rank the trials alike."""
    from scipy.stats import friedmanchisquare

    if losses.shape[1] < MIN_SUBJECTS or not np.ptp(losses, axis=0).any():
        return False
    return bool(friedmanchisquare(*losses).pvalue <= SIGNIFICANCE_LEVEL)


def pareto_front(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Of trials from the best down, those that are smaller than every better one; by size."""
    kept: list[FrozenTrial] = []
    for trial in trials:
        if not kept or trial.user_attrs["parameters"] < kept[-1].user_attrs["parameters"]:
            kept.append(trial)
    return kept[::-1]
