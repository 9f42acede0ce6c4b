"""Open all nights that a command is given, check their labels, and identify their subjects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stgraph_kd.cache import file_digest
from stgraph_kd.config import ExternalTeacherSettings, ReadingSettings
from stgraph_kd.errors import InputError, listing, printable
from stgraph_kd.io.cohorts.cohort import Cohort, CohortNight
from stgraph_kd.io.cohorts.discovery import DiscoveredNights, find_sources, notes_on_unnamed
from stgraph_kd.io.cohorts.history import SubjectHistory
from stgraph_kd.io.cohorts.labelling import LabelReader
from stgraph_kd.io.cohorts.source import NightSource, Part
from stgraph_kd.io.cohorts.subjects import identify_subjects
from stgraph_kd.io.external.predictions import ExternalPrediction
from stgraph_kd.io.external.pretrained import Yasa
from stgraph_kd.io.external.teachers import open_external_teachers
from stgraph_kd.io.hypnograms.labels import parse_coding
from stgraph_kd.io.joining import join_companion
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED, W, most_likely

#: Returns the history of the runs that wrote these tables, and the tables whose run is not found.
Tracing = Callable[[Sequence[ExternalPrediction]], tuple[SubjectHistory, list[Path]]]


class OpenedCohorts(NamedTuple):
    """All nights of a command, without copies, and with one name for each person."""

    #: The nights of the data, including those that only a model has staged.
    labelled: Cohort
    #: The nights of `--unlabelled`.
    unlabelled: Cohort
    #: The earlier runs' nights and these, copies included, under the same names.
    history: SubjectHistory
    #: The parts that people had in earlier runs, which a new split must respect.
    inherited: dict[str, Part]
    #: What results call the external teachers. Empty if there are none.
    external_teacher_name: str


def open_cohort(data: DataPaths, reading: ReadingSettings, *, unscored_too: bool = False) -> Cohort:
    """Open the nights of `data` and name their subjects, without regard to earlier runs."""
    return open_inputs(data, reading, unscored_too=unscored_too).labelled


def open_inputs(
    data: DataPaths,
    reading: ReadingSettings,
    *,
    unlabelled: DataPaths = (),
    earlier: SubjectHistory | None = None,
    external: ExternalTeacherSettings | None = None,
    unscored_too: bool = False,
    trace: Tracing | None = None,
) -> OpenedCohorts:
    """Find the nights, read their headers and labels, and identify the subjects of all together.

    Args:
        data: The folders, manifests or recordings to train or test on.
        reading: How they are read.
        unlabelled: Further nights, whose hypnograms are not read.
        earlier: The history of the runs that this command builds on.
        external: The external teachers, given only for training. With any, a night needs no labels.
            If this is None, every night needs labels that a model can be tested against.
        unscored_too: Whether to accept nights without any labels.
        trace: Finds the runs that wrote tables with `stage`, which count among the earlier runs.
    """
    parse_coding(reading.coding)
    earlier = earlier or SubjectHistory()
    is_training = external is not None
    external = external or ExternalTeacherSettings()
    has_stagers = bool(external.teacher_outputs or external.pretrained)
    found = _discover(data, reading, earlier, labelled=not (unscored_too or has_stagers))
    _check_scorer_options(found.sources, reading)
    found_unlabelled = DiscoveredNights()
    if unlabelled:
        found_unlabelled = _discover(unlabelled, reading, earlier, labelled=False)

    recordings = [source.recording for source in found.sources + found_unlabelled.sources]
    with open_external_teachers(
        external.teacher_outputs, external.pretrained, recordings
    ) as stagers:
        labelling = LabelReader(
            stagers.folders, earlier.stager_files, reading.trust_labels, reading.consensus
        )
        scored = _open_discovered(found, reading, labelling.open)
        unscored = _open_discovered(found_unlabelled, reading, labelling.open_unscored)
        if is_training:
            _drop_incidental_predictions(scored)
        nights = scored.nights + unscored.nights
        predictions = [prediction for night in nights for prediction in night.external_predictions]
        files = [file for prediction in predictions for file in prediction.files]
        name = " + ".join(stagers.names) or ("the staged tables" if files else "")
        if not (unscored_too or stagers.yasa):
            if is_training and not name:
                _require_any_labels(scored)
            scored.map_nights(lambda night: _require_labels(night, name, is_training), "checking")
        table_history, untraced = trace(predictions) if trace else (SubjectHistory(), [])
        history, inherited = _resolve_subjects(scored, unscored, earlier, table_history, reading)
        yasa = stagers.yasa
        if yasa:
            for cohort in (scored, unscored):
                cohort.replace_nights(lambda n: _add_yasa_prediction(n, yasa, reading), "teaching")

    history = replace(history, stager_files=history.stager_files | set(map(file_digest, files)))
    scored.nights = [_trim(night, reading) for night in scored.nights]
    unscored.nights = [_trim(n, reading) if n.external_predictions else n for n in unscored.nights]
    if untraced and any(night.is_scored for night in scored.nights):
        scored.notes.append(
            f"The run that wrote {listing((printable(path.name) for path in untraced), 3)} is not "
            "found. If it has seen any of the test subjects, their scores may be too high."
        )
    return OpenedCohorts(scored, unscored, history, inherited, name)


def _check_scorer_options(sources: Sequence[NightSource], reading: ReadingSettings) -> None:
    if reading.scorer != 1 and all(source.layout != "ISRUC" for source in sources):
        raise InputError("--scorer chooses among ISRUC's scorers, and no night is laid out so.")
    if reading.consensus and not any(len(source.scorers) > 1 for source in sources):
        raise InputError(
            "--consensus needs several scorers, and no night has them. List them in a manifest, "
            "under hypnogram and hypnogram2."
        )


def _discover(
    data: DataPaths, reading: ReadingSettings, earlier: SubjectHistory, *, labelled: bool
) -> DiscoveredNights:
    """Find each night's files and subject under `data`, without reading its signals.

    The subject patterns of `earlier` runs apply too. With `labelled`, a recording whose only stages
    are a model's is left out.
    """
    return find_sources(
        data,
        coding=reading.coding,
        subject_pattern=reading.subject_pattern,
        scorer=reading.scorer,
        earlier_patterns=earlier.patterns,
        labelled=labelled,
    )


def _open_discovered(
    found: DiscoveredNights,
    reading: ReadingSettings,
    open_one: Callable[[NightSource], CohortNight],
) -> Cohort:
    """Open the nights, join other devices' files to them, and collect errors in `cohort.faults`."""
    sources = found.sources
    cohort = Cohort(reading.skip_bad, reading.trust_labels)
    cohort.notes += found.notes
    cohort.remarks += found.remarks
    cohort.files = found.files
    for source in sources:
        try:
            cohort.nights.append(open_one(source))
        except InputError as error:
            cohort.faults.append(str(error))
    examples = {night.opened.kind: night.source.recording for night in cohort.nights}
    if len(examples) > 1:
        kinds = [f"{path} has {kind}" for kind, path in examples.items()]
        raise InputError(f"The nights are of different kinds: {listing(kinds)}. Use one kind.")
    if any(source.companions for source in sources):
        cohort.replace_nights(_join_companions, "joining")
    return cohort


def _drop_incidental_predictions(cohort: Cohort) -> None:
    """Drop the predictions that were found beside the recordings, and not named by the user.

    All stay if a scorer has labelled any such night. A manifest's training nights keep theirs.
    """
    for night in cohort.nights:
        is_all_named = all(table.is_named_by_user for table in night.external_predictions)
        if not is_all_named and night.by_scorer.any():
            return
    for index, night in enumerate(cohort.nights):
        if night.source.part != "train":
            named = tuple(table for table in night.external_predictions if table.is_named_by_user)
            cohort.nights[index] = replace(night, external_predictions=named)


def _resolve_subjects(
    scored: Cohort,
    unscored: Cohort,
    earlier: SubjectHistory,
    table_history: SubjectHistory,
    reading: ReadingSettings,
) -> tuple[SubjectHistory, dict[str, Part]]:
    """Name each night's subject and leave out copies, in both cohorts in place.

    Return all subjects seen so far, and the set (train, validation or test) that each must keep.
    `earlier` holds those of the run that gave the weights, and `table_history` those of the runs
    that gave the pseudo-labels.
    """
    earlier = earlier.with_pattern(reading.subject_pattern)
    known = earlier.merged_with(table_history.with_pattern(reading.subject_pattern))
    identities = []
    for cohort in (scored, unscored):
        identities += cohort.map_nights(
            lambda night: replace(night.identity(), unlabelled=not night.is_scored), "checking"
        )
    people = identify_subjects(identities + known.identities)
    subjects = iter(people.subjects)
    recordings = iter(people.recordings)
    used: dict[int, CohortNight] = {}
    for cohort in (scored, unscored):
        cohort.name_subjects(subjects)
        cohort.leave_out_copies(recordings, used)
    scored.notes += notes_on_unnamed([night.source for night in scored.nights])
    history = known.with_nights(identities, people.subjects)
    if any(night.is_scored for night in scored.nights):
        return history, history.parts
    # Agreement with a model's tables is no claim about new people, so anybody may be held out.
    subjects_of_weights = people.subjects[: len(identities) + len(earlier.identities)]
    return history, earlier.with_nights(identities, subjects_of_weights).parts


def _require_any_labels(cohort: Cohort) -> None:
    """Raise one error with advice if no night has a scorer's stages or a file of a model's."""
    has_labels = (n.by_scorer.any() or n.source.model_files for n in cohort.nights)
    if cohort.nights and not cohort.faults and not any(has_labels):
        raise InputError(
            f"Training needs labels, and these {len(cohort.nights)} nights have no scored epoch.\n"
            "  To stage them without training: stgraph-kd stage sleep-edf NIGHTS --out staged\n"
            "  To train without a scorer, add --teacher-outputs staged, or --pretrained yasa.\n"
            "  If they are scored, put each hypnogram beside its recording under the same name, or "
            "pair the two in a manifest."
        )


def _require_labels(night: CohortNight, teacher_name: str, is_training: bool) -> None:
    """Raise `InputError` if a night lacks the labels that training or testing needs."""
    pseudo_labels = night.pseudo_labels
    has_pseudo_labels = pseudo_labels is not None and pseudo_labels.any()
    if night.is_scored or (is_training and (has_pseudo_labels or night.by_scorer.any())):
        return
    source = night.source
    if not is_training and night.by_scorer.any():
        problem = (
            f"has only {night.by_scorer.sum()} scattered epochs from a scorer. Epochs that were "
            "chosen for review are no test set. Have the whole night scored or checked."
        )
    elif source.model_files:
        problem = (
            f"has no scored epoch. {source.model_files[0]} holds a model's stages, which nothing "
            "may be tested against. If a scorer has checked them, mark them in a column 'checked'."
        )
        if is_training:
            problem += " To learn from them, give their folder as --teacher-outputs."
    elif teacher_name and is_training:
        problem = (
            f"has neither a scorer's stages nor any from {teacher_name}. Add its table, or give "
            "the night as --unlabelled."
        )
    else:
        problem = (
            "has no scored epoch. Put a hypnogram of the same name beside it, or pair the two in "
            "a manifest."
        )
        if is_training:
            problem += " Unscored nights need --unlabelled, --pretrained yasa or --teacher-outputs."
    raise InputError(f"{source.recording} {problem}")


def _trim(night: CohortNight, reading: ReadingSettings) -> CohortNight:
    """Return the night with `kept`, the slice of its epochs that is used, narrowed at its ends.

    It leaves out the `--drop-last` epochs, and the wake beyond `--trim-wake` minutes around sleep.
    """
    stages = night.opened.stages
    pseudo_labels = None if night.is_scored else night.pseudo_labels
    if pseudo_labels is not None:
        stages = np.where(stages == UNSCORED, most_likely(pseudo_labels), stages)
    still_to_drop = max(reading.drop_last - night.opened.recording.epochs_cut, 0)
    end = max(len(stages) - still_to_drop, 0)
    minutes = night.source.usual_wake_minutes if reading.trim_wake is None else reading.trim_wake
    asleep = np.flatnonzero(stages[:end] > W)
    if minutes is None or minutes == np.inf or not len(asleep):
        return replace(night, kept=slice(0, end), wake_minutes=None)
    margin = round(minutes * 60 / EPOCH_SECONDS)
    kept = slice(max(int(asleep[0]) - margin, 0), min(int(asleep[-1]) + 1 + margin, end))
    return replace(night, kept=kept, wake_minutes=minutes)


def _join_companions(night: CohortNight) -> CohortNight:
    """Return the night with the signals of other devices' recordings added, on its own clock."""
    opened = night.opened
    for companion in night.source.companions:
        opened = join_companion(opened, companion, night.digests())
    return replace(night, opened=opened)


def _add_yasa_prediction(night: CohortNight, yasa: Yasa, reading: ReadingSettings) -> CohortNight:
    probabilities = yasa.probabilities(night.opened, night.digests(), reading.channels)
    prediction = ExternalPrediction(probabilities, np.full(len(probabilities), UNSCORED))
    return replace(night, external_predictions=(*night.external_predictions, prediction))
