"""A whole cohort opened at once: its channels chosen, and all its faults known together."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import xxhash

from stgraph_kd.cache import file_digest
from stgraph_kd.config import Reading
from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.io.channels import expand_channels, split_request
from stgraph_kd.io.cohorts.discovery import Data, find_nights
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.hypnograms.labels import parse_coding
from stgraph_kd.io.montage import shared_channels
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.edf import BLOCK
from stgraph_kd.io.recordings.formats import EDF_SUFFIXES
from stgraph_kd.io.recordings.signals import MAX_THREADS
from stgraph_kd.progress import bar
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED, W

T = TypeVar("T")
_MOST_WARNINGS = 8
_COMPANIONS = {".vhdr": ".eeg", ".set": ".fdt"}


@dataclass(frozen=True)
class Entry:
    source: Source
    night: OpenNight
    #: The epochs that are left after trimming.
    kept: slice
    #: The minutes of wake that trimming kept, or None if it kept all.
    wake_minutes: float | None

    def digests(self) -> tuple[str, str]:
        """Of the samples, which outlives renaming and anonymising, and of all that is stored."""
        path = self.source.recording
        if self.night.features:
            content = xxhash.xxh3_128_hexdigest(self.night.features.load().tobytes())
            return content, content
        companion = path.with_suffix(_COMPANIONS.get(path.suffix.lower(), path.suffix))
        if path.suffix.lower() in EDF_SUFFIXES:
            with path.open("rb") as file:
                return file_digest(path, BLOCK), file.read(BLOCK).hex()
        if path.suffix.lower() == ".vhdr" and not companion.exists():
            # Its samples lie in a file of another name, which only its header knows.
            content = xxhash.xxh3_128_hexdigest(self.night.recording.signals[0].load().tobytes())
            return content, file_digest(path)
        return file_digest(companion if companion.exists() else path), file_digest(path)


@dataclass
class Survey:
    reading: Reading
    entries: list[Entry] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    #: For each cohort, the channels that are asked of its nights.
    channels: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def each(self, work: Callable[[Entry], T], label: str) -> list[T]:
        """Do something with every night, in parallel. Nights that refuse become faults."""

        def attempt(entry: Entry) -> T | InputError:
            try:
                return work(entry)
            except InputError as error:
                return error
            finally:
                progress.update()

        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
        try:
            with bar(len(self.entries), label, "night") as progress:
                outcomes = list(pool.map(attempt, self.entries))
        finally:
            pool.shutdown(cancel_futures=True)
        self.faults += [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]
        self.entries = [
            e for e, o in zip(self.entries, outcomes, strict=True) if not isinstance(o, InputError)
        ]
        return [outcome for outcome in outcomes if not isinstance(outcome, InputError)]

    @property
    def doubts(self) -> list[str]:
        return self.notes + [note for entry in self.entries for note in entry.night.recording.notes]

    def settle(self) -> None:
        """Stop for the faults unless told to skip them, and warn of the doubts."""
        if self.faults and not (self.reading.skip_bad and self.entries):
            count = len(self.faults)
            lines = "".join(f"\n  {fault}" for fault in self.faults)
            way_out = "\nMend them, or go on without them with --skip-bad." if self.entries else ""
            raise InputError(
                f"{count} of {count + len(self.entries)} nights cannot be used:{lines}{way_out}"
            )
        warn(*(f"Skipped: {fault}" for fault in self.faults), *self.doubts[:_MOST_WARNINGS])
        if (more := len(self.doubts) - _MOST_WARNINGS) > 0:
            warn(f"There are {more} more doubts. `stgraph-kd inspect` lists them all.")

    def choose_channels(
        self, requests: Sequence[str], *, one_montage: bool = False, some: bool = False
    ) -> None:
        """With `one_montage` all cohorts get the same. With `some`, even one may lack a few."""
        cohorts = defaultdict(list)
        for entry in self.entries:
            cohorts[entry.source.cohort].append(entry.night.montage)
        everyone = [entry.night.montage for entry in self.entries]
        requests = expand_channels(requests)
        for name, montages in cohorts.items():
            if not requests:
                self.channels[name], left_out = shared_channels(
                    everyone if one_montage else montages
                )
                if left_out:
                    self.notes.append(
                        f"{name}: left out, since not all nights have them: {listing(left_out)}."
                    )
            elif one_montage or (len(cohorts) == 1 and not some):
                self.channels[name] = list(requests)
            else:
                # A channel that no cohort has is asked of all, so that it is refused by name.
                nowhere = [r for r in requests if not (some or any(m.find(r) for m in everyone))]
                own = [r for r in requests if r in nowhere or any(m.find(r) for m in montages)]
                self.channels[name] = own or list(requests)

    @property
    def all_channels(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(split_request(r)[0] for each in self.channels.values() for r in each)
        )


def _entry(source: Source, reading: Reading, labelled: bool) -> Entry:
    night = source.open(labelled=labelled)
    first = 0
    last = len(night.stages)
    if not labelled:
        return Entry(source, night, slice(first, last), None)
    last -= max(reading.drop_last - night.recording.epochs_cut, 0)
    if (night.stages[: max(last, 0)] == UNSCORED).all():
        raise InputError(
            f"{source.recording} has no scored epoch. Put a hypnogram of the same name beside it, "
            "pair the two in a manifest, or give unscored nights as --unlabelled."
        )
    minutes = source.usual_wake_minutes if reading.trim_wake is None else reading.trim_wake
    asleep = np.flatnonzero(night.stages[:last] > W)
    if minutes is None or minutes == np.inf or not len(asleep):
        return Entry(source, night, slice(first, last), None)
    margin = round(minutes * 60 / EPOCH_SECONDS)
    kept = slice(max(int(asleep[0]) - margin, first), min(int(asleep[-1]) + 1 + margin, last))
    return Entry(source, night, kept, minutes)


def survey(data: Data, reading: Reading, *, labelled: bool = True) -> Survey:
    parse_coding(reading.coding)
    found = Survey(reading)
    sources = find_nights(
        data,
        coding=reading.coding,
        subject_pattern=reading.subject_pattern,
        scorer=reading.scorer,
        labelled=labelled,
    )
    for source in sources:
        try:
            found.entries.append(_entry(source, reading, labelled))
        except InputError as error:
            found.faults.append(str(error))
    shapes = {
        e.night.features.shape[2] if e.night.features else 0: e.source.recording
        for e in found.entries
    }
    if len(shapes) > 1:
        kinds = [
            f"{path} has {f'{size} features' if size else 'signals'}"
            for size, path in shapes.items()
        ]
        raise InputError(f"The nights are of different kinds: {listing(kinds)}. Use one kind.")
    return found
