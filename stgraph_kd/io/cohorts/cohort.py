"""Hold a cohort's opened nights and their channels, and collect their faults for one report."""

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
_MOST_USUAL_GAIN = 4
_SAMPLE_FILE_SUFFIXES = {".vhdr": ".eeg", ".set": ".fdt"}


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
    #: Each external teacher's prediction for the whole night.
    external_predictions: tuple[ExternalPrediction, ...] = ()
    #: Each scorer's stages for the whole night, if it has several scorers.
    scorings: Mapping[str, Stages] = field(default_factory=dict)
    #: [epoch, stage]: with `--consensus`, how many scorers gave each stage.
    votes: Samples | None = None

    @property
    def pseudo_labels(self) -> Samples | None:
        """[epoch, stage]: the mean probabilities of the external teachers that stage an epoch."""
        if not self.external_predictions:
            return None
        probabilities = [prediction.probabilities for prediction in self.external_predictions]
        return normalise_rows(np.sum(probabilities, 0))

    @property
    def stages(self) -> Stages:
        """The stages of the kept epochs. They are a scorer's, and never a model's."""
        return self.opened.stages[self.kept]

    @property
    def by_scorer(self) -> NDArray[np.bool_]:
        """For each kept epoch, whether a scorer has given it a stage."""
        return self.stages != UNSCORED

    def label_mismatch(self, evidence: Samples) -> str | None:
        """Return what is wrong with any of the night's labels, given its `label_check_features`."""
        labels = {"": self.opened.stages} if self.is_scored else {}
        if self.votes is not None:
            labels |= {f"with {name}, ": stages for name, stages in self.scorings.items()}
        for prediction in self.external_predictions:
            if prediction.files:
                file = printable(str(prediction.files[0]))
                labels[f"with {file}, "] = most_likely(prediction.probabilities)
        for prefix, stages in labels.items():
            mismatch = find_label_mismatch(evidence, stages)
            if mismatch:
                return prefix + mismatch
        return None

    def identity(self) -> NightIdentity:
        digests = self.digests()
        return NightIdentity(
            names=self.source.names,
            path=self.source.absolute_path,
            content=digests[0],
            signature=self._cached_signature(digests),
        )

    def _cached_signature(self, digests: tuple[str, str]) -> Signature:
        """Return hashes of the night's waveforms, which identify its copies in any format.

        They are cached under `digests`, the hashes of its files.
        """
        path = cache.entry(digests, "signature", suffix=".json")
        with suppress(OSError, ValueError):
            samples, channels = json.loads(path.read_text())
            return Signature(samples, tuple(channels))
        signature = compute_signature(self.opened)
        cache.save(path, json.dumps(signature))
        return signature

    def digests(self) -> tuple[str, str]:
        """Return a hash of the samples, and one that covers the header and the companions."""
        content, stored = self._recording_digests()
        return content, stored + "".join(map(_companion_digest, self.source.companions))

    def _recording_digests(self) -> tuple[str, str]:
        """Return a hash of the samples, which survives anonymising, and one of the header."""
        path = self.source.recording
        if self.opened.features:
            content = xxhash.xxh3_128_hexdigest(self.opened.features.load().tobytes())
            return content, content
        samples_file = _samples_file(path)
        if path.suffix.lower() in EDF_SUFFIXES:
            with path.open("rb") as file:
                return file_digest(path, HEADER_BLOCK_BYTES), file.read(HEADER_BLOCK_BYTES).hex()
        if path.suffix.lower() == ".vhdr" and not samples_file.exists():
            # Its samples lie in a file of another name, which only its header knows.
            samples = self.opened.recording.signals[0].load(slice(None))
            return xxhash.xxh3_128_hexdigest(samples.tobytes()), file_digest(path)
        return file_digest(samples_file if samples_file.exists() else path), file_digest(path)


def _samples_file(path: Path) -> Path:
    """Return where a recording's samples usually lie: beside its header, or in the file itself."""
    return path.with_suffix(_SAMPLE_FILE_SUFFIXES.get(path.suffix.lower(), path.suffix))


def _companion_digest(path: Path) -> str:
    """Return the joined hashes of the header and sample files of another device's recording.

    A missing file contributes its name instead.
    """
    files = path, _samples_file(path)
    return "".join(file_digest(file) if file.is_file() else file.name for file in files)


@dataclass
class Cohort:
    """All nights of one call. Each folder or manifest among them keeps its own montage."""

    skip_bad: bool
    trust_labels: bool = False
    nights: list[CohortNight] = field(default_factory=list)
    #: A message for each night that cannot be used.
    faults: list[str] = field(default_factory=list)
    #: For each folder or manifest, the channels that are asked of its nights.
    channels: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Messages about what was not read and is unlikely to matter. They are not warnings.
    remarks: list[str] = field(default_factory=list)
    #: The recordings and hypnograms that were found, whether or not they could be used.
    files: set[Path] = field(default_factory=set)

    @property
    def features(self) -> int | None:
        """The number of features for each channel and epoch, or None for nights of signals."""
        return self.nights[0].opened.feature_count if self.nights else None

    @property
    def doubts(self) -> list[str]:
        """All warnings about the cohort and about the nights that are used."""
        return self.notes + [note for night in self.nights for note in night.opened.recording.notes]

    @property
    def requests(self) -> dict[str, str]:
        """The request behind each chosen channel, by the channel's standard name."""
        return {split_request(r)[0]: r for requests in self.channels.values() for r in requests}

    @property
    def all_channels(self) -> tuple[str, ...]:
        return tuple(self.requests)

    @property
    def companion_channels(self) -> list[str]:
        """The chosen channels that come from a companion file in every night that has them."""
        files = defaultdict(set)
        for night in self.nights:
            montage = night.opened.montage
            if any(montage.files):
                for pick in montage.find_available(self.channels[night.source.cohort]).values():
                    files[pick.name].add(montage.file_of(pick))
        return [name for name in self.all_channels if files[name] and 0 not in files[name]]

    def name_subjects(self, subjects: Iterator[str]) -> None:
        """Give each night the next of `subjects`, and any split that a manifest gives them."""
        named = [(night, next(subjects)) for night in self.nights]
        first_listed: dict[str, NightSource] = {}
        for night, subject in named:
            source = night.source
            if not source.part:
                continue
            other = first_listed.setdefault(subject, source)
            if other.part != source.part:
                raise InputError(
                    f"{other.recording} is listed for {other.part} and {source.recording} for "
                    f"{source.part}, but both are {subject}'s. Give a person one split."
                )
        parts = {subject: source.part for subject, source in first_listed.items()}
        self.nights = [
            replace(night, source=replace(night.source, subject=subject, part=parts.get(subject)))
            for night, subject in named
        ]

    def leave_out_copies(self, recordings: Iterator[int], used: dict[int, CohortNight]) -> None:
        """Keep one copy of each recording. A scored copy is preferred, and then the longest.

        Args:
            recordings: Yields a number for each night, which its copies share.
            used: The copy that is kept for each number, here or in another cohort. It is updated.
        """

        def rank(night: CohortNight) -> tuple[bool, bool, int]:
            return not night.is_scored, not night.by_scorer.any(), -night.opened.epoch_count

        numbered = [(next(recordings), night) for night in self.nights]
        used_elsewhere = set(used)
        for number, night in sorted(numbered, key=lambda pair: rank(pair[1])):
            original = used.setdefault(number, night)
            if original is not night and number not in used_elsewhere:
                self.notes.append(
                    f"{night.source.recording} is a copy of {original.source.recording}, and is "
                    "left out."
                )
        self.nights = [night for number, night in numbered if used[number] is night]

    def choose_channels(
        self, requests: Sequence[str], *, one_montage: bool = False, some: bool = False
    ) -> None:
        """Set `channels` for each folder or manifest. See `channels_of_cohorts` for the options."""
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
        """Note each night whose amplitudes, given by channel, are far from its cohort's median."""
        logs = defaultdict(list)
        for night, by_channel in zip(self.nights, amplitudes, strict=True):
            for channel, amplitude in by_channel.items():
                if amplitude:
                    logs[night.source.cohort, channel].append(np.log(amplitude))
        usual = {key: np.exp(np.median(values)) for key, values in logs.items()}
        for night, by_channel in zip(self.nights, amplitudes, strict=True):
            live = [channel for channel, amplitude in by_channel.items() if amplitude]
            ratios = [by_channel[channel] / usual[night.source.cohort, channel] for channel in live]
            gain = float(np.median(ratios or [1]))
            factor = max(gain, 1 / gain)
            if factor > _MOST_USUAL_GAIN:
                self.notes.append(
                    f"{printable(str(night.source.recording))}: its signals are {factor:.0f} times "
                    f"{'larger' if gain > 1 else 'smaller'} than is usual in its cohort. Check "
                    "the gain and the unit in its header."
                )

    def map_nights[T](self, work: Callable[[CohortNight], T], label: str) -> list[T]:
        """Return the result of `work` for each night, computed in parallel.

        A night for which it raises `InputError` is removed from `nights` and added to `faults`.
        """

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
        """Raise one error for all faults, unless they may be skipped, and warn of the doubts."""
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
        more = len(self.doubts) - _MOST_WARNINGS
        if more > 0:
            warn(f"There are {more} more doubts. `stgraph-kd inspect` lists them all.")
