"""A whole cohort opened at once: its channels chosen, and all its faults known together."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import xxhash

from stgraph_kd import cache
from stgraph_kd.cache import file_digest
from stgraph_kd.config import Reading
from stgraph_kd.errors import InputError, listing, printable, warn
from stgraph_kd.files import write_file
from stgraph_kd.io.channel_choice import channels_of_cohorts
from stgraph_kd.io.channels import split_request
from stgraph_kd.io.cohorts.discovery import Data, find_sources, notes_on_left_out, notes_on_unnamed
from stgraph_kd.io.cohorts.history import History
from stgraph_kd.io.cohorts.signature import Signature, sign
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.cohorts.subjects import NightIdentity, identify
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.hypnograms.labels import parse_coding
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.edf import BLOCK
from stgraph_kd.io.recordings.formats import EDF_SUFFIXES
from stgraph_kd.io.recordings.signals import thread_count
from stgraph_kd.progress import bar
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED, W

T = TypeVar("T")
_MOST_WARNINGS = 8
# People's EEG differs by less than this factor from their cohort's median.
_USUAL_GAINS = 4
_COMPANIONS = {".vhdr": ".eeg", ".set": ".fdt"}


@dataclass(frozen=True)
class CohortNight:
    """A night whose headers and labels are read, and the part of it that is used."""

    source: Source
    opened: OpenNight
    #: The epochs that are left after trimming.
    kept: slice
    #: The minutes of wake that trimming kept, or None if it kept all.
    wake_minutes: float | None

    @property
    def stages(self) -> Stages:
        return self.opened.stages[self.kept]

    def identity(self) -> NightIdentity:
        digests = self.digests()
        return NightIdentity(
            names=self.source.names,
            path=self.source.place,
            content=digests[0],
            signature=self._signature(digests),
        )

    def _signature(self, digests: tuple[str, str]) -> Signature:
        path = cache.entry(digests, "signature", suffix=".json")
        with suppress(OSError, ValueError):
            samples, channels = json.loads(path.read_text())
            return Signature(samples, tuple(channels))
        signature = sign(self.opened)
        write_file(path, json.dumps(signature), durable=False)
        return signature

    def digests(self) -> tuple[str, str]:
        """Of the samples, which outlives renaming and anonymising, and of all that is stored."""
        path = self.source.recording
        if self.opened.features:
            content = xxhash.xxh3_128_hexdigest(self.opened.features.load().tobytes())
            return content, content
        companion = path.with_suffix(_COMPANIONS.get(path.suffix.lower(), path.suffix))
        if path.suffix.lower() in EDF_SUFFIXES:
            with path.open("rb") as file:
                return file_digest(path, BLOCK), file.read(BLOCK).hex()
        if path.suffix.lower() == ".vhdr" and not companion.exists():
            # Its samples lie in a file of another name, which only its header knows.
            samples = self.opened.recording.signals[0].load(slice(None))
            return xxhash.xxh3_128_hexdigest(samples.tobytes()), file_digest(path)
        return file_digest(companion if companion.exists() else path), file_digest(path)


@dataclass
class Cohort:
    """All nights of one call. Each folder or manifest among them keeps its own montage."""

    skip_bad: bool
    trust_labels: bool = False
    nights: list[CohortNight] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    #: For each folder or manifest, the channels that are asked of its nights.
    channels: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The recordings and hypnograms that were found, whether or not they could be used.
    files: set[Path] = field(default_factory=set)

    @property
    def features(self) -> int | None:
        """The features of a channel's epoch, or None for signals."""
        return self.nights[0].opened.feature_count if self.nights else None

    @property
    def doubts(self) -> list[str]:
        return self.notes + [note for night in self.nights for note in night.opened.recording.notes]

    @property
    def requests(self) -> dict[str, str]:
        """For each channel that any night gives, how it was asked for."""
        return {split_request(r)[0]: r for requests in self.channels.values() for r in requests}

    @property
    def all_channels(self) -> tuple[str, ...]:
        return tuple(self.requests)

    def name_subjects(self, subjects: Iterator[str]) -> None:
        """Takes one for each night. A manifest's split is the person's, in all their nights."""
        named = [(night, next(subjects)) for night in self.nights]
        placed: dict[str, Source] = {}
        for night, subject in named:
            source = night.source
            if source.part and (other := placed.setdefault(subject, source)).part != source.part:
                raise InputError(
                    f"{other.recording} is listed for {other.part} and {source.recording} for "
                    f"{source.part}, but both are {subject}'s. Give a person one split."
                )
        parts = {subject: source.part for subject, source in placed.items()}
        self.nights = [
            replace(night, source=replace(night.source, subject=subject, part=parts.get(subject)))
            for night, subject in named
        ]

    def leave_out_copies(self, recordings: Iterator[int], used: dict[int, CohortNight]) -> None:
        """Of nights with one number, the longest is added to `used`, unless one is there."""
        numbered = [(next(recordings), night) for night in self.nights]
        elsewhere = set(used)
        for number, night in sorted(numbered, key=lambda each: -each[1].opened.epoch_count):
            original = used.setdefault(number, night)
            if original is not night and number not in elsewhere:
                self.notes.append(
                    f"{night.source.recording} is a copy of {original.source.recording}, and is "
                    "left out."
                )
        self.nights = [night for number, night in numbered if used[number] is night]

    def choose_channels(
        self, requests: Sequence[str], *, one_montage: bool = False, some: bool = False
    ) -> None:
        """See `channels_of_cohorts`."""
        montages: dict[str, list[Montage]] = {}
        for night in self.nights:
            montages.setdefault(night.source.cohort, []).append(night.opened.montage)
        self.channels, notes = channels_of_cohorts(
            montages, requests, one_montage=one_montage, some=some
        )
        self.notes += notes

    def judge_labels(self, night: CohortNight, misfit: str | None) -> None:
        """Refuse a night for what `find_misfit` said of it, unless its labels are to be trusted."""
        if misfit and not self.trust_labels:
            raise InputError(
                f"{printable(str(night.source.recording))}: {misfit} --trust-labels keeps it."
            )
        if misfit:
            night.opened.recording.note(f"{misfit} It is kept, since its labels are trusted.")

    def doubt_gains(self, amplitudes: Sequence[Mapping[str, float]]) -> None:
        """Name the nights far from their cohort. Takes each night's amplitude by channel."""
        levels = defaultdict(list)
        for night, own in zip(self.nights, amplitudes, strict=True):
            for channel in filter(own.get, own):
                levels[night.source.cohort, channel].append(np.log(own[channel]))
        usual = {key: np.exp(np.median(each)) for key, each in levels.items()}
        for night, own in zip(self.nights, amplitudes, strict=True):
            ratios = [own[name] / usual[night.source.cohort, name] for name in filter(own.get, own)]
            gain = float(np.median(ratios or [1]))
            if (factor := max(gain, 1 / gain)) > _USUAL_GAINS:
                self.notes.append(
                    f"{printable(str(night.source.recording))}: its signals are {factor:.0f} times "
                    f"{'larger' if gain > 1 else 'smaller'} than is usual in its cohort. Check "
                    "the gain and the unit in its header."
                )

    def each(self, work: Callable[[CohortNight], T], label: str) -> list[T]:
        """Do something with every night, in parallel. Nights that refuse become faults."""

        def attempt(night: CohortNight) -> T | InputError:
            try:
                return work(night)
            except InputError as error:
                return error
            finally:
                progress.update()

        pool = ThreadPoolExecutor(thread_count())
        try:
            with bar(len(self.nights), label, "night") as progress:
                outcomes = list(zip(self.nights, pool.map(attempt, self.nights), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        self.nights = []
        results = []
        for night, outcome in outcomes:
            if isinstance(outcome, InputError):
                self.faults.append(str(outcome))
            else:
                self.nights.append(night)
                results.append(outcome)
        return results

    def report_problems(self) -> None:
        """Stop for the faults unless told to skip them, and warn of the doubts."""
        if self.faults and not (self.skip_bad and self.nights):
            count = len(self.faults)
            lines = "".join(f"\n  {fault}" for fault in self.faults)
            way_out = "\nMend them, or go on without them with --skip-bad." if self.nights else ""
            raise InputError(
                f"{count} of {count + len(self.nights)} nights cannot be used:{lines}{way_out}"
            )
        warn(*(f"Skipped: {fault}" for fault in self.faults), *self.doubts[:_MOST_WARNINGS])
        if (more := len(self.doubts) - _MOST_WARNINGS) > 0:
            warn(f"There are {more} more doubts. `stgraph-kd inspect` lists them all.")


class Inputs(NamedTuple):
    """All nights of a command, without copies, and with one name for each person."""

    labelled: Cohort
    unlabelled: Cohort
    #: The earlier runs' nights and these, copies included, under the same names.
    history: History


def open_cohort(data: Data, reading: Reading) -> Cohort:
    """Find the nights and their subjects. For nights that must be kept apart from no others."""
    return open_inputs(data, reading).labelled


def open_inputs(
    data: Data, reading: Reading, *, unlabelled: Data = (), earlier: History | None = None
) -> Inputs:
    """Find the nights, read their headers and labels, and settle who is who among all of them."""
    parse_coding(reading.coding)
    earlier = (earlier or History()).with_pattern(reading.subject_pattern)
    scored = _open_all(data, reading, earlier, labelled=True)
    unscored = Cohort(reading.skip_bad)
    if unlabelled:
        unscored = _open_all(unlabelled, reading, earlier, labelled=False)
    identities = scored.each(CohortNight.identity, "checking")
    identities += unscored.each(
        lambda night: replace(night.identity(), unlabelled=True), "checking"
    )
    people = identify(identities + earlier.identities)

    subjects = iter(people.subjects)
    recordings = iter(people.recordings)
    used: dict[int, CohortNight] = {}
    for cohort in (scored, unscored):
        cohort.name_subjects(subjects)
        cohort.leave_out_copies(recordings, used)
    scored.notes += notes_on_unnamed([night.source for night in scored.nights])
    return Inputs(scored, unscored, earlier.joined(identities, people.subjects))


def _open_all(data: Data, reading: Reading, earlier: History, *, labelled: bool) -> Cohort:
    cohort = Cohort(reading.skip_bad, reading.trust_labels)
    sources, left_out = find_sources(
        data,
        coding=reading.coding,
        subject_pattern=reading.subject_pattern,
        scorer=reading.scorer,
        earlier_patterns=earlier.patterns,
        labelled=labelled,
    )
    cohort.notes += notes_on_left_out(left_out)
    cohort.files = {*left_out, *(p for s in sources for p in (s.recording, s.hypnogram) if p)}
    if labelled and reading.scorer != 1 and all(source.layout != "ISRUC" for source in sources):
        raise InputError("--scorer chooses among ISRUC's scorers, and no night is laid out so.")
    for source in sources:
        try:
            cohort.nights.append(_open(source, reading, labelled))
        except InputError as error:
            cohort.faults.append(str(error))
    examples = {night.opened.kind: night.source.recording for night in cohort.nights}
    if len(examples) > 1:
        kinds = [f"{path} has {kind}" for kind, path in examples.items()]
        raise InputError(f"The nights are of different kinds: {listing(kinds)}. Use one kind.")
    return cohort


def _open(source: Source, reading: Reading, labelled: bool) -> CohortNight:
    opened = source.open(labelled=labelled)
    end = len(opened.stages)
    if not labelled:
        return CohortNight(source, opened, slice(0, end), None)
    if opened.labelled_by_model and source.part != "train":
        raise InputError(
            f"{source.hypnogram or source.recording} holds a model's stages, which nothing may be "
            "tested against. Give the night as --unlabelled, or give it the split 'train' in a "
            "manifest. If a scorer has checked them, save the stages alone in a new table."
        )
    end -= max(reading.drop_last - opened.recording.epochs_cut, 0)
    if (opened.stages[: max(end, 0)] == UNSCORED).all():
        raise InputError(
            f"{source.recording} has no scored epoch. Put a hypnogram of the same name beside it, "
            "pair the two in a manifest, or give unscored nights as --unlabelled."
        )
    minutes = source.usual_wake_minutes if reading.trim_wake is None else reading.trim_wake
    asleep = np.flatnonzero(opened.stages[:end] > W)
    if minutes is None or minutes == np.inf or not len(asleep):
        return CohortNight(source, opened, slice(0, end), None)
    margin = round(minutes * 60 / EPOCH_SECONDS)
    kept = slice(max(int(asleep[0]) - margin, 0), min(int(asleep[-1]) + 1 + margin, end))
    return CohortNight(source, opened, kept, minutes)
