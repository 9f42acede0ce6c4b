"""A student among several scorers: how far it agrees with them, and they with each other."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from stgraph_kd.metrics.scores import Array, json_float, sensitivity, specificity
from stgraph_kd.metrics.uncertainty import compare_methods


def compare_with_scorers(
    student: Array, scorings: Mapping[str, Array], subjects: Array, stage_names: Sequence[str]
) -> list[dict[str, Any]]:
    """Score the student against each scorer and their consensus, and the scorers in pairs.

    With three scorers or more, each is also scored against the consensus of the others.

    Args:
        student: Its stage for each epoch. Here and below, a negative stage is unscored.
        scorings: By their names, the scorers' stages for the same epochs.
        subjects: Each epoch's subject.
        stage_names: In the order of their codes.
    """
    codes = np.arange(len(stage_names))
    ours = student[:, None] == codes
    votes = {name: stages[:, None] == codes for name, stages in scorings.items()}
    pairs = [("student", ours, name, own) for name, own in votes.items()]
    if len(votes) > 1:
        pairs.append(("student", ours, "consensus", _consensus(list(votes.values()))))
    pairs += [(one, votes[one], other, votes[other]) for one, other in combinations(votes, 2)]
    for name in votes if len(votes) > 2 else ():
        others = _consensus([own for other, own in votes.items() if other != name])
        pairs.append((name, votes[name], "the others' consensus", others))
    return [
        {"who": who, "against": against} | _agreement(given, truth, subjects, stage_names)
        for who, given, against, truth in pairs
        if (given.any(1) & truth.any(1)).any()
    ]


def _consensus(votes: Sequence[Array]) -> Array:
    """[epoch, stage]. Stages that tie share the epoch, so that no scorer is preferred."""
    counts = np.sum(votes, 0)
    is_first = (counts == counts.max(1, keepdims=True)) & (counts > 0)
    return is_first / is_first.sum(1, keepdims=True).clip(1)


def _agreement(
    given: Array, truth: Array, subjects: Array, stage_names: Sequence[str]
) -> dict[str, Any]:
    of_subjects = (subjects == subject for subject in np.unique(subjects))
    confusions = np.array([truth[own].T.astype(float) @ given[own] for own in of_subjects])
    (scores,) = compare_methods({"pair": confusions}, baseline="").values()
    confusion = confusions.sum(0)

    def by_stage(shares: Array) -> dict[str, float | None]:
        return dict(zip(stage_names, map(json_float, shares), strict=True))

    return {
        "epochs": round(confusion.sum()),
        "agreement": scores["accuracy"],
        "macro_f1": scores["macro_f1"],
        "kappa": scores["kappa"],
        "kappa_interval": scores["intervals"]["kappa"],
        "sensitivity": by_stage(sensitivity(confusion)),
        "specificity": by_stage(specificity(confusion)),
    }
