"""How sure a score is. Subjects are the unit, since a person's epochs are not independent."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stgraph_kd.metrics.scores import SCORES, Array, macro_f1, number, summarise

LEVEL = 0.05
DRAWS = 4000


def _pool(weights: Array, confusions: Array) -> Array:
    return np.tensordot(weights, confusions, 1)


def _interval(draws: Array, subjects: int) -> list[float | None] | None:
    if subjects < 2 or not np.isfinite(draws).any():
        return None
    return [number(end) for end in np.nanquantile(draws, [LEVEL / 2, 1 - LEVEL / 2])]


def swap_test(first: Array, second: Array, rng: np.random.Generator) -> float:
    """The two-sided p-value of a difference in pooled macro-F1.

    If two methods are alike, swapping their results within a subject changes nothing. Unlike
    the bootstrap, this keeps its level with few subjects.
    """
    subjects = len(first)
    if 2**subjects <= DRAWS:
        swaps = np.arange(2**subjects)[:, None] >> np.arange(subjects) & 1
    else:
        swaps = np.vstack([np.zeros(subjects, int), rng.integers(2, size=(DRAWS, subjects))])
    moved = _pool(swaps, second - first)
    differences = np.abs(macro_f1(first.sum(0) + moved) - macro_f1(second.sum(0) - moved))
    return float(np.mean(~(differences < differences[0] - 1e-12)))


def holm(p_values: Array) -> Array:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def compare_methods(
    confusions: Mapping[str, Array], baseline: str, seed: int = 0
) -> dict[str, dict[str, Any]]:
    """Each method's scores with 95 % intervals, and its paired difference from `baseline`.

    Args:
        confusions: For each method [subject, 5, 5], averaged over seeds.
        baseline: The method to compare with. If it is absent, there are no differences.
    """
    rng = np.random.default_rng(seed)
    subjects = len(next(iter(confusions.values())))
    weights = rng.multinomial(subjects, np.full(subjects, 1 / subjects), DRAWS).astype(float)
    resampled = {name: _pool(weights, each) for name, each in confusions.items()}
    rows = {
        name: summarise(each.sum(0))
        | {
            "intervals": {
                key: _interval(score(resampled[name]), subjects) for key, score in SCORES.items()
            }
        }
        for name, each in confusions.items()
    }
    others = [name for name in confusions if name != baseline and baseline in confusions]
    p_values = holm(
        np.array([swap_test(confusions[name], confusions[baseline], rng) for name in others])
    )
    for name, p in zip(others, p_values, strict=True):
        rows[name]["difference"] = {
            "macro_f1": number(
                macro_f1(confusions[name].sum(0)) - macro_f1(confusions[baseline].sum(0))
            ),
            "interval": _interval(
                macro_f1(resampled[name]) - macro_f1(resampled[baseline]), subjects
            ),
            "p": float(p),
            "established": bool(p <= LEVEL),
        }
    return rows
