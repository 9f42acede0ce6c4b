"""From what a command is given to its cohorts: scored and unscored, and with who is who."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stgraph_kd.config import OutsideSettings, Reading
from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.cohorts.cohort import Cohort, CohortNight
from stgraph_kd.io.cohorts.discovery import (
    Data,
    Found,
    find_sources,
    notes_on_left_out,
    notes_on_unnamed,
)
from stgraph_kd.io.cohorts.history import History
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.cohorts.subjects import identify
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.hypnograms.labels import parse_coding
from stgraph_kd.io.joining import join
from stgraph_kd.io.outside.stagers import OutsideStagers, open_stagers
from stgraph_kd.sleep import EPOCH_SECONDS, W, most_likely


class Inputs(NamedTuple):
    """All nights of a command, without copies, and with one name for each person."""

    #: With `unscored_too`, it also holds those of the data that have no scorer's labels.
    labelled: Cohort
    unlabelled: Cohort
    #: The earlier runs' nights and these, copies included, under the same names.
    history: History
    #: What results call the outside stagers. Empty if there are none.
    outside_name: str


def open_cohort(data: Data, reading: Reading, *, unscored_too: bool = False) -> Cohort:
    """Find the nights and their subjects. For nights that must be kept apart from no others."""
    return open_inputs(data, reading, unscored_too=unscored_too).labelled


def open_inputs(
    data: Data,
    reading: Reading,
    *,
    unlabelled: Data = (),
    earlier: History | None = None,
    outside: OutsideSettings | None = None,
    unscored_too: bool = False,
) -> Inputs:
    """Find the nights, read their headers and labels, and settle who is who among all of them.

    Args:
        outside: The stagers whose opinions the nights get. With any, a night needs no labels.
        unscored_too: A night needs no labels, even without those.
    """
    parse_coding(reading.coding)
    earlier = (earlier or History()).with_pattern(reading.subject_pattern)
    outside = outside or OutsideSettings()
    needs_labels = not (unscored_too or outside.teacher_outputs or outside.pretrained)
    found = _find(data, reading, earlier, labelled=needs_labels)
    if reading.scorer != 1 and all(source.layout != "ISRUC" for source in found.sources):
        raise InputError("--scorer chooses among ISRUC's scorers, and no night is laid out so.")
    further = _find(unlabelled, reading, earlier, labelled=False) if unlabelled else Found([], {})

    recordings = [source.recording for source in found.sources + further.sources]
    with open_stagers(outside.teacher_outputs, outside.pretrained, recordings) as stagers:
        scored = _open_all(found, reading, lambda s: _open(s, reading, stagers, needs_labels))
        unscored = _open_all(further, reading, _open_unscored)
        history = _settle_people(scored, unscored, earlier)
        if stagers.name:
            scored.replace_each(
                lambda n: _with_opinions(n, stagers, reading, not unscored_too), "teaching"
            )
            unscored.replace_each(lambda n: _with_opinions(n, stagers, reading, False), "teaching")
    return Inputs(scored, unscored, history, stagers.name)


def _find(data: Data, reading: Reading, earlier: History, *, labelled: bool) -> Found:
    return find_sources(
        data,
        coding=reading.coding,
        subject_pattern=reading.subject_pattern,
        scorer=reading.scorer,
        earlier_patterns=earlier.patterns,
        labelled=labelled,
    )


def _open_all(found: Found, reading: Reading, open_one: Callable[[Source], CohortNight]) -> Cohort:
    sources, left_out = found
    cohort = Cohort(reading.skip_bad, reading.trust_labels)
    cohort.notes += notes_on_left_out(left_out)
    used = (path for s in sources for path in (s.recording, s.hypnogram, *s.companions) if path)
    cohort.files = {*left_out, *used}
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
        cohort.replace_each(_joined, "joining")
    return cohort


def _settle_people(scored: Cohort, unscored: Cohort, earlier: History) -> History:
    """Name each night's subject, and leave copies out."""
    identities = []
    for cohort in (scored, unscored):
        identities += cohort.each(
            lambda night: replace(night.identity(), unlabelled=not night.is_scored), "checking"
        )
    people = identify(identities + earlier.identities)
    subjects = iter(people.subjects)
    recordings = iter(people.recordings)
    used: dict[int, CohortNight] = {}
    for cohort in (scored, unscored):
        cohort.name_subjects(subjects)
        cohort.leave_out_copies(recordings, used)
    scored.notes += notes_on_unnamed([night.source for night in scored.nights])
    return earlier.joined(identities, people.subjects)


def _open_unscored(source: Source) -> CohortNight:
    opened = source.open(labelled=False)
    return CohortNight(source, opened, slice(0, opened.epoch_count), None)


def _open(
    source: Source, reading: Reading, stagers: OutsideStagers, needs_labels: bool
) -> CohortNight:
    if source.model_scored or stagers.wrote(source):
        return _open_unscored(replace(source, hypnogram=None))
    opened = source.open()
    if opened.labelled_by_model and source.part != "train":
        if not needs_labels:
            return _open_unscored(replace(source, hypnogram=None, model_scored=True))
        raise InputError(
            f"{source.hypnogram or source.recording} holds a model's stages, which nothing may be "
            "tested against. Give the night as --unlabelled, or give it the split 'train' in a "
            "manifest. If a scorer has checked them, save the stages alone in a new table."
        )
    night = _trimmed(CohortNight(source, opened, slice(None), None), opened.stages, reading)
    if needs_labels and not night.is_scored:
        raise InputError(
            f"{source.recording} has no scored epoch. Put a hypnogram of the same name beside it, "
            "or pair the two in a manifest. Unscored nights need --unlabelled, --pretrained yasa "
            "or --teacher-outputs."
        )
    return night


def _trimmed(night: CohortNight, stages: Stages, reading: Reading) -> CohortNight:
    end = max(len(stages) - max(reading.drop_last - night.opened.recording.epochs_cut, 0), 0)
    minutes = night.source.usual_wake_minutes if reading.trim_wake is None else reading.trim_wake
    asleep = np.flatnonzero(stages[:end] > W)
    if minutes is None or minutes == np.inf or not len(asleep):
        return replace(night, kept=slice(0, end), wake_minutes=None)
    margin = round(minutes * 60 / EPOCH_SECONDS)
    kept = slice(max(int(asleep[0]) - margin, 0), min(int(asleep[-1]) + 1 + margin, end))
    return replace(night, kept=kept, wake_minutes=minutes)


def _joined(night: CohortNight) -> CohortNight:
    opened = night.opened
    for companion in night.source.companions:
        opened = join(opened, companion, night.digests())
    return replace(night, opened=opened)


def _with_opinions(
    night: CohortNight, stagers: OutsideStagers, reading: Reading, needs_one: bool
) -> CohortNight:
    opinions = stagers.opinions(night.source, night.opened, night.digests())
    night = replace(night, opinions=tuple(opinions))
    if night.is_scored:
        return night
    if (outside := night.outside) is not None and outside.any():
        return _trimmed(night, most_likely(outside), reading)
    if needs_one:
        raise InputError(
            f"{night.source.recording} has neither a scorer's stages nor any from {stagers.name}. "
            "Add its table, or give the night as --unlabelled."
        )
    return replace(night, opinions=())
