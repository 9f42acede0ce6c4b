"""A cohort's nights with their channels chosen, and all their faults known together."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from stgraph_kd import cache
from stgraph_kd.cache import file_digest
from stgraph_kd.errors import InputError, printable, warn
from stgraph_kd.io.channel_choice import channels_of_cohorts
from stgraph_kd.io.channels import split_request
from stgraph_kd.io.cohorts.signature import Signature, compute_signature
from stgraph_kd.io.cohorts.source import NightSource
from stgraph_kd.io.cohorts.subjects import NightIdentity
from stgraph_kd.io.external.predictions import ExternalPrediction
from stgraph_kd.io.external.tables import normalise_rows
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.label_check import find_label_mismatch
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.edf import HEADER_BLOCK_BYTES
from stgraph_kd.io.recordings.formats import EDF_SUFFIXES
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.recordings.signals import thread_count
from stgraph_kd.progress import log, progress_bar
from stgraph_kd.sleep import UNSCORED, most_likely

_MOST_WARNINGS = 8
# People's EEG differs by less than this factor from their cohort's median.
_USUAL_GAINS = 4
_SAMPLE_FILES = {".vhdr": ".eeg", ".set": ".fdt"}


@dataclass(frozen=True)
class CohortNight:
    """A night whose headers and labels are read, and the part of it that is used."""

    source: NightSource
    opened: OpenNight
    #: The epochs that are left after trimming.
    kept: slice
    #: The minutes of wake that trimming kept, or None if it kept all.
    wake_minutes: float | None = None
    #: Whether a model may be tested against its stages. Corrections to a part of it do not count.
    is_scored: bool = False
    #: What external teachers make of the whole night.
    external_predictions: tuple[ExternalPrediction, ...] = ()
    #: Where several scored it, the stages of each for the whole night.
    scorings: Mapping[str, Stages] = field(default_factory=dict)
    #: [epoch, stage]: with `--consensus`, how many of them gave each stage.
    votes: Samples | None = None

    @property
    def pseudo_labels(self) -> Samples | None:
        """[epoch, stage]: the mean probabilities of the external teachers that stage an epoch."""
        if not self.external_predictions:
            return None
        return normalise_rows(np.sum([each.probabilities for each in self.external_predictions], 0))

    @property
    def stages(self) -> Stages:
        """A scorer's, and never a model's."""
        return self.opened.stages[self.kept]

    @property
    def by_scorer(self) -> NDArray[np.bool_]:
        return self.stages != UNSCORED

    def label_mismatch(self, evidence: Samples) -> str | None:
        """What is wrong with any of its labels, given the evidence of its signal."""
        labels = {"": self.opened.stages} if self.is_scored else {}
        if self.votes is not None:
            labels |= {f"with {name}, ": stages for name, stages in self.scorings.items()}
        for prediction in self.external_predictions:
            if prediction.files:
                file = printable(str(prediction.files[0]))
                labels[f"with {file}, "] = most_likely(prediction.probabilities)
        for whose, stages in labels.items():
            if mismatch := find_label_mismatch(evidence, stages):
                return whose + mismatch
        return None

    def identity(self) -> NightIdentity:
        digests = self.digests()
        return NightIdentity(
            names=self.source.names,
            path=self.source.absolute_path,
            content=digests[0],
            signature=self._signature(digests),
        )

    def _signature(self, digests: tuple[str, str]) -> Signature:
        path = cache.entry(digests, "signature", suffix=".json")
        with suppress(OSError, ValueError):
            samples, channels = json.loads(path.read_text())
            return Signature(samples, tuple(channels))
        signature = compute_signature(self.opened)
        cache.save(path, json.dumps(signature))
        return signature

    def digests(self) -> tuple[str, str]:
        """Of the samples, which outlives renaming and anonymising, and of all that is stored."""
        content, stored = self._own_digests()
        return content, stored + "".join(map(_digest_or_name, self.source.companions))

    def _own_digests(self) -> tuple[str, str]:
        path = self.source.recording
        if self.opened.features:
            content = xxhash.xxh3_128_hexdigest(self.opened.features.load().tobytes())
            return content, content
        samples_file = path.with_suffix(_SAMPLE_FILES.get(path.suffix.lower(), path.suffix))
        if path.suffix.lower() in EDF_SUFFIXES:
            with path.open("rb") as file:
                return file_digest(path, HEADER_BLOCK_BYTES), file.read(HEADER_BLOCK_BYTES).hex()
        if path.suffix.lower() == ".vhdr" and not samples_file.exists():
            # Its samples lie in a file of another name, which only its header knows.
            samples = self.opened.recording.signals[0].load(slice(None))
            return xxhash.xxh3_128_hexdigest(samples.tobytes()), file_digest(path)
        return file_digest(samples_file if samples_file.exists() else path), file_digest(path)


def _digest_or_name(path: Path) -> str:
    """Of a further file and those beside it that hold its samples. Opening reports a lost one."""
    parts = path, path.with_suffix(_SAMPLE_FILES.get(path.suffix.lower(), path.suffix))
    return "".join(file_digest(each) if each.is_file() else each.name for each in parts)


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
    #: On what was not read and is unlikely to matter.
    remarks: list[str] = field(default_factory=list)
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

    @property
    def companion_channels(self) -> list[str]:
        """Those of `all_channels` that come from a further file, in every night that has them."""
        files = defaultdict(set)
        for night in self.nights:
            montage = night.opened.montage
            for request in self.channels[night.source.cohort] if any(montage.files) else ():
                if pick := montage.find(request):
                    files[pick.name].add(montage.file_of(pick))
        return [name for name in self.all_channels if files[name] and 0 not in files[name]]

    def name_subjects(self, subjects: Iterator[str]) -> None:
        """Takes one for each night. A manifest's split is the person's, in all their nights."""
        named = [(night, next(subjects)) for night in self.nights]
        placed: dict[str, NightSource] = {}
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
        """Of nights with one number, the longest scored is added to `used`, unless one is there."""
        numbered = [(next(recordings), night) for night in self.nights]
        elsewhere = set(used)
        for number, night in sorted(
            numbered,
            key=lambda each: (
                not each[1].is_scored,
                not each[1].by_scorer.any(),
                -each[1].opened.epoch_count,
            ),
        ):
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

    def check_label_mismatch(self, night: CohortNight, mismatch: str | None) -> None:
        """Refuse a night whose labels do not fit its signal, unless `--trust-labels` is given."""
        if mismatch and not self.trust_labels:
            raise InputError(
                f"{printable(str(night.source.recording))}: {mismatch} --trust-labels keeps it."
            )
        if mismatch:
            night.opened.recording.note(f"{mismatch} It is kept, since its labels are trusted.")

    def note_unusual_gains(self, amplitudes: Sequence[Mapping[str, float]]) -> None:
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

    def map_nights[T](self, work: Callable[[CohortNight], T], label: str) -> list[T]:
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
            with progress_bar(len(self.nights), label, "night") as progress:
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

    def replace_nights(self, work: Callable[[CohortNight], CohortNight], label: str) -> None:
        self.nights = self.map_nights(work, label)

    def report_problems(self) -> None:
        """Stop for the faults unless told to skip them, and warn of the doubts."""
        if self.faults and not (self.skip_bad and self.nights):
            count = len(self.faults)
            lines = "".join(f"\n  {fault}" for fault in self.faults)
            way_out = "\nMend them, or go on without them with --skip-bad." if self.nights else ""
            raise InputError(
                f"{count} of {count + len(self.nights)} nights cannot be used:{lines}{way_out}"
            )
        of_nights = [remark for night in self.nights for remark in night.opened.recording.remarks]
        for remark in self.remarks + of_nights[:_MOST_WARNINGS]:
            log.info(remark)
        warn(*(f"Skipped: {fault}" for fault in self.faults), *self.doubts[:_MOST_WARNINGS])
        if (more := len(self.doubts) - _MOST_WARNINGS) > 0:
            warn(f"There are {more} more doubts. `stgraph-kd inspect` lists them all.")
