"""Agreement between a student and several human scorers, and among those scorers."""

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
        student: The student's stages [epoch]. A negative stage is unscored.
        scorings: Each scorer's stages for the same epochs, by the scorer's name.
        subjects: Each epoch's subject.
        stage_names: The names of the stages, in the order of their codes.

    Returns:
        A row of scores for each pair that has an epoch in common, named by `who` and `against`.
    """
    codes = np.arange(len(stage_names))
    student_votes = student[:, None] == codes
    votes = {name: stages[:, None] == codes for name, stages in scorings.items()}
    pairs = [("student", student_votes, name, votes[name]) for name in votes]
    if len(votes) > 1:
        pairs.append(("student", student_votes, "consensus", _consensus(list(votes.values()))))
    pairs += [(one, votes[one], other, votes[other]) for one, other in combinations(votes, 2)]
    if len(votes) > 2:
        for name in votes:
            others = _consensus([votes[other] for other in votes if other != name])
            pairs.append((name, votes[name], "the others' consensus", others))
    return [
        {"who": who, "against": against} | _score_pair(predicted, truth, subjects, stage_names)
        for who, predicted, against, truth in pairs
        if (predicted.any(1) & truth.any(1)).any()
    ]


def _consensus(votes: Sequence[Array]) -> Array:
    """Return the majority of one-hot votes [epoch, stage]. Tied stages share the epoch equally."""
    counts = np.sum(votes, 0)
    has_most_votes = (counts == counts.max(1, keepdims=True)) & (counts > 0)
    return has_most_votes / has_most_votes.sum(1, keepdims=True).clip(1)


def _score_pair(
    predicted: Array, truth: Array, subjects: Array, stage_names: Sequence[str]
) -> dict[str, Any]:
    """Return the scores of `predicted` against `truth`, which are both one-hot [epoch, stage]."""
    subject_masks = (subjects == subject for subject in np.unique(subjects))
    confusions = np.array([truth[mask].T.astype(float) @ predicted[mask] for mask in subject_masks])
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
