"""Splits, always by subject."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from stgraph_kd.errors import InputError, listing


@dataclass(frozen=True)
class Split:
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


def _dealt(cohorts: Mapping[str, str], seed: int) -> list[str]:
    """The subjects at random, with each cohort spread evenly, so that any run of them is fair."""
    rng = np.random.default_rng(seed)
    members = defaultdict(list)
    for subject in sorted(cohorts):
        members[cohorts[subject]].append(subject)
    places = {
        subject: (rank / len(subjects), rng.random())
        for subjects in members.values()
        for subject, rank in zip(subjects, rng.permutation(len(subjects)), strict=True)
    }
    return sorted(places, key=places.__getitem__)


def _split(
    order: list[str], test: list[str], validation_share: float, seen: Collection[str]
) -> Split:
    # Subjects that inherited weights have not seen judge them more fairly, so they come first.
    rest = sorted((subject for subject in order if subject not in test), key=seen.__contains__)
    if len(rest) < 2:
        raise InputError(
            f"There are {len(order)} subjects ({listing(sorted(order))}), and {len(test)} would be "
            "tested. Training, validation and test each need their own: add subjects, or test "
            "fewer."
        )
    count = min(max(1, round(validation_share * len(order))), len(rest) - 1)
    return Split(*(tuple(sorted(part)) for part in (rest[count:], rest[:count], test)))


def split_subjects(
    cohorts: Mapping[str, str],
    *,
    seed: int,
    test_share: float,
    validation_share: float,
    folds: int = 1,
    seen: Collection[str] = (),
) -> list[Split]:
    """One split, or one for each fold.

    Args:
        cohorts: Each subject's cohort.
        seen: Subjects that inherited weights were trained on. They are never tested.
    """
    order = _dealt(cohorts, seed)
    unseen = [subject for subject in order if subject not in seen]
    if not unseen:
        raise InputError(
            "The earlier run has seen every one of these subjects, so none is left for a test. "
            "Add subjects, or start from a run that was not refitted."
        )
    if folds > len(order):
        raise InputError(
            f"{folds} folds need as many subjects, and there are {len(order)}. Lower --folds."
        )
    if folds == 1:
        tests = [unseen[: max(1, round(test_share * len(order)))]]
    else:
        tests = [
            order[len(order) * k // folds : len(order) * (k + 1) // folds] for k in range(folds)
        ]
    # Each fold validates on the subjects that follow its own.
    starts = [order.index(test[0]) for test in tests]
    return [
        _split(order[start:] + order[:start], test, validation_share, seen)
        for start, test in zip(starts, tests, strict=True)
    ]
