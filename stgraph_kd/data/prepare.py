"""Nights, transformed once and mapped from the cache."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stgraph_kd import cache
from stgraph_kd.data.fronts import Front
from stgraph_kd.errors import warn
from stgraph_kd.files import write_file
from stgraph_kd.io.cohorts.cohort import Entry, Survey
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.sleep import UNSCORED


@dataclass(frozen=True, eq=False)
class PreparedNight:
    source: Source
    #: A hash of the samples.
    content: str
    channels: tuple[str, ...]
    stages: Stages
    #: [epoch, channel]: false where flat.
    present: NDArray[np.bool_]
    amplitudes: tuple[float, ...]
    #: For each front, its output for the whole night, of which `kept` is in use.
    arrays: dict[str, Path]
    kept: slice
    wake_minutes: float | None

    @property
    def subject(self) -> str:
        return self.source.subject

    def values(self, front: str) -> NDArray[np.float32]:
        return cache.mapped(self.arrays[front])[self.kept]

    def __len__(self) -> int:
        return len(self.stages)


def _cached_facts(path: Path, arrays: dict[str, Path]) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_text()) if all(map(cache.is_whole, arrays.values())) else None
    except (OSError, ValueError):
        return None


def _prepare(entry: Entry, requests: Sequence[str], fronts: Sequence[Front]) -> PreparedNight:
    opened = entry.night
    name = entry.night.recording.name
    picks = opened.pick(requests)
    digests = entry.digests()
    key = digests, picks, opened.start, len(opened.stages), opened.recording.gaps
    arrays = {front.name: cache.entry(key, front.name, suffix=".npy") for front in fronts}
    facts_path = cache.entry(key, suffix=".json")
    if (facts := _cached_facts(facts_path, arrays)) is None:
        earlier = len(opened.recording.notes)
        night = opened.read(picks)
        values = torch.from_numpy(night.signals)
        for front in fronts:
            cache.save_array(arrays[front.name], np.ascontiguousarray(front(values).numpy()))
        facts = {
            "absent": np.flatnonzero(~fronts[0].present(values).numpy()).tolist(),
            "amplitudes": night.amplitudes.tolist(),
            "notes": [note.removeprefix(f"{name}: ") for note in opened.recording.notes[earlier:]],
        }
        write_file(facts_path, json.dumps(facts), durable=False)
    for note in facts["notes"]:
        opened.recording.note(note)
    present = np.ones((len(opened.stages), len(picks)), bool)
    present.flat[facts["absent"]] = False
    return PreparedNight(
        source=entry.source,
        content=digests[0],
        channels=tuple(pick.name for pick in picks),
        stages=np.where(present.any(1), opened.stages, UNSCORED)[entry.kept],
        present=present[entry.kept],
        amplitudes=tuple(facts["amplitudes"]),
        arrays=arrays,
        kept=entry.kept,
        wake_minutes=entry.wake_minutes,
    )


def _without_copies(nights: list[PreparedNight]) -> list[PreparedNight]:
    """A night under two names is used once, and both names are one subject."""
    originals: dict[str, PreparedNight] = {}
    alias: dict[str, str] = {}
    for night in nights:
        if (original := originals.setdefault(night.content, night)) is not night:
            warn(
                f"{night.source.recording} is a copy of {original.source.recording}, and is left "
                "out."
            )
            old, new = (alias.get(each.subject, each.subject) for each in (night, original))
            alias = {name: new if to == old else to for name, to in alias.items()} | {old: new}
    return [
        replace(
            night, source=replace(night.source, subject=alias.get(night.subject, night.subject))
        )
        for night in originals.values()
    ]


def prepare(found: Survey, fronts: Sequence[Front]) -> list[PreparedNight]:
    """Prepare a cohort whose channels have been chosen."""
    nights = found.each(
        lambda entry: _prepare(entry, found.channels[entry.source.cohort], fronts), "preparing"
    )
    found.settle()
    return _without_copies(nights)
