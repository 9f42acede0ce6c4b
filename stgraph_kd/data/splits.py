"""Splits, always by subject."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.cohorts.source import Part


class NoUnseenSubjectsError(InputError):
    """The weights that training starts from have seen those whom it would hold out."""


@dataclass(frozen=True)
class Split:
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]

    @property
    def parts(self) -> dict[str, Part]:
        parts: dict[str, Part] = dict.fromkeys(self.train, "train")
        parts |= dict.fromkeys(self.validation, "validation")
        return parts | dict.fromkeys(self.test, "test")


def split_subjects(
    cohorts: Mapping[str, str],
    *,
    seed: int,
    test_share: float,
    validation_share: float,
    folds: int = 1,
    listed: Mapping[str, Part] | None = None,
    inherited: Mapping[str, Part] | None = None,
    test_only: Collection[str] = (),
) -> list[Split]:
    """One split, or one for each fold.

    Args:
        cohorts: Each subject's cohort.
        seed: Another seed deals the subjects otherwise.
        test_share: Of the subjects, for a single split.
        validation_share: Of the subjects.
        folds: With more than one, every subject is tested once.
        listed: The parts that a manifest gives. A test or validation set that it names is whole.
        inherited: The parts that subjects had for weights which training starts from. They keep
            them as far as can be, and those who were seen are never tested.
        test_only: Subjects who are left out unless they are drawn for the test.
    """
    listed = listed or {}
    inherited = inherited or {}
    order = _dealt(cohorts, seed)
    free = [subject for subject in order if subject not in listed]
    if folds == 1:
        tests = [_single_test(order, test_share, listed, inherited)]
    elif set(listed.values()) - {"train"}:
        raise InputError("The manifest's split names subjects to hold out. Give --folds 1.")
    elif folds > len(free):
        raise InputError(
            f"{folds} folds need as many subjects to test, and have {len(free)}. Lower --folds."
        )
    else:
        tests = [free[len(free) * k // folds : len(free) * (k + 1) // folds] for k in range(folds)]
    splits = []
    for test in tests:
        # Each fold validates on the subjects that follow its own.
        start = order.index(test[0])
        rest = [subject for subject in order[start:] + order[:start] if subject not in test]
        rest = [subject for subject in rest if subject not in test_only]
        wanted = max(1, round(validation_share * len(order)))
        validation = _validation(rest, wanted, listed, inherited)
        train = [subject for subject in rest if subject not in validation]
        if not (train and validation):
            raise InputError(
                f"There are {len(order)} subjects ({listing(sorted(order))}), and {len(test)} "
                "would be tested. Training, validation and test each need their own: add "
                "subjects, or test fewer."
            )
        splits.append(Split(tuple(sorted(train)), tuple(sorted(validation)), tuple(sorted(test))))
    return splits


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


def _single_test(
    order: list[str], share: float, listed: Mapping[str, Part], inherited: Mapping[str, Part]
) -> list[str]:
    unseen = [subject for subject in order if inherited.get(subject, "test") == "test"]
    if named := [subject for subject in order if listed.get(subject) == "test"]:
        if seen := sorted(set(named) - set(unseen)):
            raise NoUnseenSubjectsError(
                f"The manifest would test {listing(seen)}, whom the earlier run has seen."
            )
        return named
    if not unseen:
        raise NoUnseenSubjectsError(
            "The earlier run has seen every one of these subjects, so none is left for a test. "
            "Add subjects, or take the weights or tables from a run that was not refitted."
        )
    tested_before = [each for each in unseen if each in inherited and each not in listed]
    new = [each for each in unseen if each not in inherited and each not in listed]
    if not tested_before and not new:
        raise InputError("The manifest's split leaves nobody to test. Leave some of it blank.")
    return tested_before + new[: max(0, max(1, round(share * len(order))) - len(tested_before))]


def _validation(
    rest: list[str], wanted: int, listed: Mapping[str, Part], inherited: Mapping[str, Part]
) -> list[str]:
    if named := [subject for subject in rest if listed.get(subject) == "validation"]:
        if seen := [subject for subject in named if inherited.get(subject) == "train"]:
            raise NoUnseenSubjectsError(
                f"The manifest would validate on {listing(seen)}, whom the earlier run trained on."
            )
        return named
    free = [subject for subject in rest if subject not in listed]
    before = [subject for subject in free if inherited.get(subject) == "validation"]
    new = [subject for subject in free if inherited.get(subject, "test") == "test"]
    if free and not before + new:
        raise NoUnseenSubjectsError(
            "The earlier run was trained on all of these subjects but those for the test, so none "
            "is left to validate on. Add subjects."
        )
    return (before + new)[: min(max(wanted, len(before)), len(rest) - 1)]
