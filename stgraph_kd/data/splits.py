"""Subject-wise splits into training, validation and test sets."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.cohorts.source import Part


class NoUnseenSubjectsError(InputError):
    """The weights that training starts from have seen the subjects who would be held out."""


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
    """Split the subjects at random, stratified by cohort, and return a split for each fold.

    Args:
        cohorts: Each subject's cohort.
        seed: The seed of the random order.
        test_share: The share of the subjects to test on, if there is only one fold.
        validation_share: The share of the subjects to validate on.
        folds: The number of folds. With more than one, every unlisted subject is tested once.
        listed: The parts that a manifest gives. If it names any test or validation subjects, nobody
            is added to that set.
        inherited: The parts that subjects had in the run whose weights training starts from. They
            keep them where possible, and subjects whom those weights have seen are never tested.
        test_only: Subjects who are left out unless they are drawn for the test.
    """
    listed = listed or {}
    inherited = inherited or {}
    order = _stratified_order(cohorts, seed)
    unlisted = [subject for subject in order if subject not in listed]
    if folds == 1:
        tests = [_choose_test_subjects(order, test_share, listed, inherited)]
    elif set(listed.values()) - {"train"}:
        raise InputError("The manifest's split names subjects to hold out. Give --folds 1.")
    elif folds > len(unlisted):
        raise InputError(
            f"{folds} folds need as many subjects to test, and have {len(unlisted)}. Lower --folds."
        )
    else:
        bounds = [len(unlisted) * fold // folds for fold in range(folds + 1)]
        tests = [unlisted[start:stop] for start, stop in pairwise(bounds)]
    splits = []
    for test in tests:
        # Each fold validates on the subjects that follow its test subjects.
        start = order.index(test[0])
        remaining = [subject for subject in order[start:] + order[:start] if subject not in test]
        remaining = [subject for subject in remaining if subject not in test_only]
        validation_count = max(1, round(validation_share * len(order)))
        validation = _choose_validation_subjects(remaining, validation_count, listed, inherited)
        train = [subject for subject in remaining if subject not in validation]
        if not (train and validation):
            raise InputError(
                f"There are {len(order)} subjects ({listing(sorted(order))}), and {len(test)} "
                "would be tested. Training, validation and test each need their own: add "
                "subjects, or test fewer."
            )
        splits.append(Split(tuple(sorted(train)), tuple(sorted(validation)), tuple(sorted(test))))
    return splits


def _stratified_order(cohort_by_subject: Mapping[str, str], seed: int) -> list[str]:
    """Return the subjects in a random order, through which each cohort is spread evenly."""
    rng = np.random.default_rng(seed)
    members = defaultdict(list)
    for subject in sorted(cohort_by_subject):
        members[cohort_by_subject[subject]].append(subject)
    places = {
        subject: (rank / len(subjects), rng.random())
        for subjects in members.values()
        for subject, rank in zip(subjects, rng.permutation(len(subjects)), strict=True)
    }
    return sorted(places, key=places.__getitem__)


def _choose_test_subjects(
    shuffled: list[str],
    share: float,
    manifest_parts: Mapping[str, Part],
    earlier_parts: Mapping[str, Part],
) -> list[str]:
    """Return the manifest's test subjects, or else the earlier run's, filled up with new ones."""
    unseen = [subject for subject in shuffled if earlier_parts.get(subject, "test") == "test"]
    named = [subject for subject in shuffled if manifest_parts.get(subject) == "test"]
    if named:
        seen = sorted(set(named) - set(unseen))
        if seen:
            raise NoUnseenSubjectsError(
                f"The manifest would test {listing(seen)}, whom the earlier run has seen."
            )
        return named
    if not unseen:
        raise NoUnseenSubjectsError(
            "The earlier run has seen every one of these subjects, so none is left for a test. "
            "Add subjects, or take the weights or tables from a run that was not refitted."
        )
    candidates = [subject for subject in unseen if subject not in manifest_parts]
    tested_before = [subject for subject in candidates if subject in earlier_parts]
    new = [subject for subject in candidates if subject not in earlier_parts]
    if not candidates:
        raise InputError("The manifest's split leaves nobody to test. Leave some of it blank.")
    test_count = max(1, round(share * len(shuffled)))
    return tested_before + new[: max(0, test_count - len(tested_before))]


def _choose_validation_subjects(
    remaining: list[str],
    count: int,
    manifest_parts: Mapping[str, Part],
    earlier_parts: Mapping[str, Part],
) -> list[str]:
    """Return the manifest's validation subjects, or the earlier run's, filled up to `count`."""
    named = [subject for subject in remaining if manifest_parts.get(subject) == "validation"]
    if named:
        seen = [subject for subject in named if earlier_parts.get(subject) == "train"]
        if seen:
            raise NoUnseenSubjectsError(
                f"The manifest would validate on {listing(seen)}, whom the earlier run trained on."
            )
        return named
    unlisted = [subject for subject in remaining if subject not in manifest_parts]
    validated_before = [
        subject for subject in unlisted if earlier_parts.get(subject) == "validation"
    ]
    new = [subject for subject in unlisted if earlier_parts.get(subject, "test") == "test"]
    candidates = validated_before + new
    if unlisted and not candidates:
        raise NoUnseenSubjectsError(
            "The earlier run was trained on all of these subjects but those for the test, so none "
            "is left to validate on. Add subjects."
        )
    count = max(count, len(validated_before))
    # At least one subject must be left to train on.
    return candidates[: min(count, len(remaining) - 1)]
