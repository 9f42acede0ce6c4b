"""Analysis of a study's trials: the effects of loss terms, importances and the Pareto front."""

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
from stgraph_kd.tuning.trial_records import PARAMS_ATTR

_MIN_TRIALS_FOR_IMPORTANCES = 6


def term_effects(trials: Sequence[FrozenTrial], space: Space) -> list[dict[str, Any]]:
    """Return each term's effect on the log loss, from pairs of trials that differ only in it."""
    scored = [trial.user_attrs for trial in trials if trial.user_attrs.get("log_losses")]
    differences: dict[tuple[str, float], list[Array]] = defaultdict(list)
    for weight in space.start.method.needs():
        for with_term, without_term in permutations(scored, 2):
            value = with_term[PARAMS_ATTR][weight]
            if value and with_term[PARAMS_ATTR] | {weight: 0} == without_term[PARAMS_ATTR]:
                differences[weight, value].append(
                    np.subtract(with_term["log_losses"], without_term["log_losses"])
                )
    keys = sorted(differences)
    terms = space.start.method.term_names()
    tests = paired_differences([np.mean(differences[key], 0) for key in keys])
    return [
        {"term": terms[weight], "weight": weight, "value": value, **test}
        for (weight, value), test in zip(keys, tests, strict=True)
    ]


def paired_differences(by_subject: Sequence[Array]) -> list[dict[str, Any]]:
    """Return the mean, interval and significance of each array of per-subject log loss differences.

    The p-values get Holm's correction. The key `established` says which are significant.
    """
    tests = [mean_difference(differences) for differences in by_subject]
    corrected = holm(np.array([1.0 if p is None else p for _, _, p in tests]))
    return [
        {"log_loss": mean, "interval": interval, "established": bool(p <= SIGNIFICANCE_LEVEL)}
        for (mean, interval, _), p in zip(tests, corrected, strict=True)
    ]


def importances(trials: Sequence[FrozenTrial], space: Space) -> dict[str, Any] | None:
    """Return the PED-ANOVA importances, and whether the trials differ significantly at all.

    Only trials inside the search ranges count. With too few of them, the result is None.
    """
    distributions = space.distributions()
    within = [
        trial.user_attrs
        for trial in trials
        if trial.user_attrs.get("log_losses")
        and all(space.contains(name, trial.user_attrs[PARAMS_ATTR][name]) for name in distributions)
    ]
    if len(within) < _MIN_TRIALS_FOR_IMPORTANCES or not distributions:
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
    """Return whether Friedman's test finds that trials differ, from losses [trial, subject]."""
    from scipy.stats import friedmanchisquare

    if losses.shape[1] < MIN_SUBJECTS or not np.ptp(losses, axis=0).any():
        return False
    return bool(friedmanchisquare(*losses).pvalue <= SIGNIFICANCE_LEVEL)


def pareto_front(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Return the trials that have fewer parameters than every better one, the smallest first.

    `trials` must be sorted with the best first.
    """
    kept: list[FrozenTrial] = []
    for trial in trials:
        if not kept or trial.user_attrs["parameters"] < kept[-1].user_attrs["parameters"]:
            kept.append(trial)
    return kept[::-1]
