"""An experiment's nights: prepared for its networks, and split by subject."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stgraph_kd.config import CompareSettings, Settings
from stgraph_kd.data.prepare import PreparedNight, prepare
from stgraph_kd.data.preprocessing import Spectrogram, make_preprocessing
from stgraph_kd.data.splits import Split, split_subjects
from stgraph_kd.errors import InputError, listing
from stgraph_kd.experiment.dry_run import with_pseudo_labels_from
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.io.cohorts.cohort import Cohort
from stgraph_kd.io.cohorts.history import SubjectHistory
from stgraph_kd.io.cohorts.opening import OpenedCohorts

Preparation = Callable[[Cohort], list[PreparedNight]]


@dataclass(frozen=True, kw_only=True)
class ExperimentData:
    paths: list[Path]
    nights: list[PreparedNight]
    unlabelled: list[PreparedNight]
    #: The nights whose labels do not seem to fit their signal. They are used only for testing.
    test_only_nights: list[PreparedNight]
    splits: list[Split]
    #: For each channel, the text by which it was requested.
    requests: Mapping[str, str]
    #: The subjects of these nights and of earlier runs, and the set that each was in before.
    history: SubjectHistory
    #: Warnings about the cohort as a whole. Each night holds its own.
    doubts: tuple[str, ...]
    #: The external teachers' name in the results. It is empty if there are none.
    external_teacher_name: str

    @property
    def reference(self) -> str | None:
        """The external teachers' name if scores are agreement with them, and otherwise None."""
        return None if self.nights[0].is_scored else self.external_teacher_name

    def nights_of(self, subjects: Collection[str]) -> list[PreparedNight]:
        return [night for night in self.nights if night.subject in subjects]

    def test_nights(self, split: Split) -> list[PreparedNight]:
        """Return the test subjects' nights, including those whose labels do not seem to fit.

        Leaving out the nights whose signal carries little information would inflate the score.
        """
        return [
            night for night in self.nights + self.test_only_nights if night.subject in split.test
        ]

    def unlabelled_for(self, train: Collection[str]) -> list[PreparedNight]:
        """Return the unlabelled nights of everyone who is not held out from this training."""
        held_out = {night.subject for night in self.nights + self.test_only_nights} - set(train)
        return [
            night
            for night in self.unlabelled
            if night.subject not in held_out and night.source.part in (None, "train")
        ]

    def training_nights(self, train: Collection[str]) -> list[PreparedNight]:
        return self.nights_of(train) + self.unlabelled_for(train)


def prepare_data(
    paths: Sequence[Path],
    inputs: OpenedCohorts,
    settings: Settings,
    plans: Sequence[NetworkPlan],
    *,
    one_montage: bool,
) -> ExperimentData:
    """Preprocess the nights for all these networks, and split the subjects.

    The first plan is the teacher's. If no night has a scorer's labels throughout, pseudo-labels
    become the stages.
    """
    cohort, unscored, history, inherited, external_teacher_name = inputs
    prepare_nights = _make_preparation(plans)
    prepared = prepare_nights(cohort)
    # The order of files must not change a result.
    prepared.sort(key=lambda night: (night.subject, night.source.recording.name, night.content))
    nights = [night for night in prepared if not night.has_label_mismatch]
    test_only_nights = [night for night in prepared if night.has_label_mismatch and night.is_scored]
    if not nights:
        raise InputError("No night's labels fit its signal. --trust-labels keeps them.")
    unlabelled = _prepare_unlabelled(unscored, cohort, prepare_nights, one_montage)
    if any(night.is_scored for night in nights):
        unlabelled = [night for night in nights if not night.is_scored] + unlabelled
        nights = [night for night in nights if night.is_scored]
    else:
        test_only_nights = []
        if any(night.pseudo_labels is None for night in nights):
            _check_has_stager(nights, plans[0])
            nights = with_pseudo_labels_from(plans[0], nights)
            external_teacher_name = external_teacher_name or "the teacher"
        if any(night.by_scorer.any() for night in nights):
            external_teacher_name += " (as corrected)"
        nights = [night.with_pseudo_labels_as_stages() for night in nights]

    all_nights = nights + test_only_nights
    test_only = {night.subject for night in test_only_nights} - {night.subject for night in nights}
    splits = split_subjects(
        {night.subject: night.source.cohort for night in all_nights},
        seed=settings.seed,
        test_share=settings.test_share,
        validation_share=settings.validation_share,
        folds=settings.folds if isinstance(settings, CompareSettings) else 1,
        listed={night.subject: night.source.part for night in all_nights if night.source.part},
        inherited=inherited,
        test_only=test_only,
    )
    return ExperimentData(
        paths=[path.resolve() for path in paths],
        nights=nights,
        unlabelled=[night for night in unlabelled if not night.has_label_mismatch],
        test_only_nights=test_only_nights,
        splits=splits,
        requests=cohort.requests,
        history=history,
        doubts=tuple(cohort.notes + unscored.notes),
        external_teacher_name=external_teacher_name,
    )


def with_splits(data: ExperimentData, stored: Sequence[Mapping[str, list[str]]]) -> ExperimentData:
    """Return the data with the splits that a run has stored in place of its own."""
    splits = [Split(**{part: tuple(names) for part, names in split.items()}) for split in stored]
    return replace(data, splits=splits)


def _make_preparation(plans: Sequence[NetworkPlan]) -> Preparation:
    """Return a function that gives a cohort's nights every preprocessing these networks read."""
    specs = [plan.spec for plan in plans]
    names = [spec.front for spec in specs]
    names += [Spectrogram.name for spec in specs if spec.detects_artefacts]
    return partial(
        prepare,
        preprocessings=[make_preprocessing(name) for name in dict.fromkeys(names)],
        with_signal_tests=any(spec.screens for spec in specs),
    )


def _prepare_unlabelled(
    cohort: Cohort, labelled: Cohort, prepare_nights: Preparation, one_montage: bool
) -> list[PreparedNight]:
    """Return the unlabelled cohort's nights, preprocessed with the labelled cohort's channels."""
    if cohort.nights and cohort.features != labelled.features:
        raise InputError(
            "The unlabelled nights hold other signals or features than the labelled ones."
        )
    requests = list(labelled.requests.values())
    cohort.choose_channels(requests, one_montage=one_montage, some=len(labelled.channels) > 1)
    return prepare_nights(cohort)


def _check_has_stager(nights: Sequence[PreparedNight], teacher: NetworkPlan) -> None:
    """Raise unless the teacher is pretrained, and so can give pseudo-labels to unscored nights."""
    if not teacher.is_frozen:
        names = (night.source.name for night in nights if night.pseudo_labels is None)
        raise InputError(
            f"{listing(names, 3)}: only scattered epochs are scored, and those are no test set. To "
            "learn from a scorer's corrections, keep them in the stager's whole tables, and give "
            "those as --teacher-outputs. If the epochs were drawn at random, give --trust-labels."
        )
