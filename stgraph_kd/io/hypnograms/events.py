"""The stages among timed events. An event is a stage, or is shown to be none, or is refused."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.hypnogram import (
    GRID_TOLERANCE_SECONDS,
    Hypnogram,
    Seconds,
    off_grid,
    refuse_pages,
)
from stgraph_kd.io.hypnograms.labels import (
    Coding,
    is_other_event,
    normalise_text,
    stage_of,
    unknown_label,
)
from stgraph_kd.io.limits import check_duration
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

Flags = NDArray[np.bool_]

# In a list of every epoch, far more rows than this repeat the one before.
_REPEATED_SHARE = 0.2
_THE_END = re.compile(r"lightson|(recording)?(end|stop)(ofrecording|recording)?")


class Event(NamedTuple):
    onset: float
    #: NaN where the file gives none.
    duration: float
    text: str
    #: Whether a scorer has marked its row as checked.
    is_checked: bool = False


class _Events(NamedTuple):
    """In time order."""

    onsets: Seconds
    #: Zero for a point in time.
    durations: Seconds
    texts: NDArray[np.object_]
    stages: NDArray[np.int64]
    is_checked: Flags

    def where(self, chosen: Flags) -> _Events:
        return _Events._make(field[chosen] for field in self)


def from_events(name: str, events: Iterable[Event], coding: Coding) -> Hypnogram | None:
    """The stages among timed events, or None if there are none."""
    found = [(event, stage_of(event.text, coding)) for event in events]
    if all(stage in (None, UNSCORED) for _, stage in found):
        return None
    labels = _in_order([(event, stage) for event, stage in found if stage is not None])
    others = _in_order([(event, UNSCORED) for event, stage in found if stage is None])
    if not np.isfinite(labels.onsets).all():
        raise InputError(f"{name}: a stage has no finite onset. Check whether it is damaged.")
    check_duration(name, float(np.abs(labels.onsets).max()))
    check_duration(name, float(labels.durations.max()))

    are_points = np.mean(labels.durations[labels.stages != UNSCORED] == 0) > 0.5
    is_note = _notes_among_points(labels) if are_points else _notes_among_bouts(labels)
    bouts = labels.where(~is_note)
    lists_changes = bool(are_points) and _lists_changes(name, bouts)
    durations = _durations(bouts, lists_changes)
    if lists_changes:
        durations[-1] = _last_duration(bouts.onsets[-1], others)
    hypnogram = Hypnogram(
        name,
        bouts.stages,
        bouts.onsets,
        durations,
        checked=tuple(np.flatnonzero(bouts.is_checked).tolist()),
        events=tuple(zip(others.onsets.tolist(), others.texts.tolist(), strict=True)),
    )
    check_duration(name, hypnogram.end)
    _check_overlaps(hypnogram)
    _check_pages(hypnogram)
    _check_unknown_words(hypnogram, bouts, others, coding)
    for what, texts in (
        ("other events", others.texts),
        ("notes beside the scoring", labels.texts[is_note]),
    ):
        if len(texts):
            counts = (f"{text} ({count})" for text, count in Counter(texts).most_common())
            hypnogram.account.passed_over.append(f"{what}: {listing(counts, 6)}")
    return hypnogram


def _in_order(staged: Sequence[tuple[Event, int]]) -> _Events:
    staged = sorted(staged, key=lambda each: (each[0].onset, each[1]))
    durations = np.array([event.duration for event, _ in staged])
    return _Events(
        onsets=np.array([event.onset for event, _ in staged]),
        # A marker is often given the length of one sample, or of a second.
        durations=np.where(durations > GRID_TOLERANCE_SECONDS, durations, 0.0),
        texts=np.array([event.text for event, _ in staged], object),
        stages=np.array([stage for _, stage in staged], np.int64),
        is_checked=np.array([event.is_checked for event, _ in staged], bool),
    )


def _is_within(times: Seconds, onsets: Seconds, durations: Seconds) -> Flags:
    latest_ends = np.append(-np.inf, np.maximum.accumulate(onsets + durations))
    return times < latest_ends[np.searchsorted(onsets, times, side="right")]


def _notes_among_bouts(labels: _Events) -> Flags:
    """Where the scoring has durations, a stage's name may also be somebody's brief note."""
    is_brief = labels.durations < EPOCH_SECONDS - GRID_TOLERANCE_SECONDS
    is_scored = labels.stages != UNSCORED
    scoring = labels.where(is_scored & ~is_brief)
    middles = labels.onsets + np.maximum(labels.durations / 2, GRID_TOLERANCE_SECONDS)
    is_covered = _is_within(middles, scoring.onsets, scoring.durations)
    origin = labels.onsets[is_scored & (labels.durations > 0)][0]
    is_stray = off_grid(labels.onsets - origin)
    is_stray_point = is_stray & (labels.durations == 0)
    return np.where(is_scored, is_brief & (is_covered | is_stray_point), is_brief | is_stray)


def _notes_among_points(labels: _Events) -> Flags:
    """An artefact ends a stage only where it stands as a stage would."""
    is_scored = labels.stages != UNSCORED
    onsets = labels.onsets[is_scored]
    is_beside = _is_within(
        labels.onsets + GRID_TOLERANCE_SECONDS,
        onsets,
        np.full(len(onsets), 2 * GRID_TOLERANCE_SECONDS),
    )
    is_brief = (labels.durations > 0) & (labels.durations < EPOCH_SECONDS - GRID_TOLERANCE_SECONDS)
    return ~is_scored & (is_beside | is_brief | off_grid(labels.onsets - onsets[0]))


def _lists_changes(name: str, bouts: _Events) -> bool:
    """Points mark either every epoch, perhaps with holes, or only the changes of stage."""
    steps = np.diff(bouts.onsets)
    if not len(steps):
        return False
    repeats = steps[bouts.texts[1:] == bouts.texts[:-1]]
    is_long = steps > EPOCH_SECONDS + GRID_TOLERANCE_SECONDS
    if len(repeats) <= _REPEATED_SHARE * len(steps):
        return bool(is_long.sum() > 1 or is_long.mean() >= 0.5)
    if (
        np.ptp(steps) <= GRID_TOLERANCE_SECONDS
        and steps[0] > 2 * EPOCH_SECONDS + GRID_TOLERANCE_SECONDS
    ):
        raise refuse_pages(name, float(steps[0]))
    return bool(np.median(repeats) > EPOCH_SECONDS + GRID_TOLERANCE_SECONDS)


def _durations(bouts: _Events, lists_changes: bool) -> Seconds:
    steps = np.append(np.diff(bouts.onsets), EPOCH_SECONDS)
    if not lists_changes:
        steps = steps.clip(0, EPOCH_SECONDS)
    return np.where(bouts.durations > 0, bouts.durations, steps)


def _last_duration(onset: float, others: _Events) -> float:
    """The last change lasts until a mark of the end, and without one for an epoch."""
    for time, text in zip(others.onsets.tolist(), others.texts, strict=True):
        if time >= onset + EPOCH_SECONDS and _THE_END.fullmatch(normalise_text(text)):
            return (time - onset + GRID_TOLERANCE_SECONDS) // EPOCH_SECONDS * EPOCH_SECONDS
    return EPOCH_SECONDS


def _check_overlaps(hypnogram: Hypnogram) -> None:
    scored = np.flatnonzero(hypnogram.stages != UNSCORED).tolist()
    onsets = hypnogram.onsets.tolist()
    ends = (hypnogram.onsets + hypnogram.durations).tolist()
    stages = hypnogram.stages.tolist()
    for before, after in pairwise(scored):
        overlaps = ends[before] - onsets[after] > EPOCH_SECONDS / 2
        if stages[before] != stages[after] and (overlaps or onsets[before] == onsets[after]):
            raise InputError(
                f"{hypnogram.name} gives two stages at {onsets[after]:g} s. Keep one scorer's "
                "labels of one recording, whose times do not start again."
            )


def _check_pages(hypnogram: Hypnogram) -> None:
    scored = hypnogram.stages != UNSCORED
    lengths = hypnogram.durations[scored]
    lengths = lengths[lengths > 0]
    # Rows of a second lie within the slack of any grid.
    is_partial = off_grid(lengths) | (lengths <= GRID_TOLERANCE_SECONDS)
    if is_partial.sum() <= max(1, len(lengths) / 4):
        return
    # Rows may be shorter than an epoch so long as the stage only changes on the grid.
    changes = hypnogram.onsets[1:][np.diff(hypnogram.stages) != 0] - hypnogram.grid_start
    if not off_grid(lengths, 20).any() and lengths.min() > GRID_TOLERANCE_SECONDS:
        raise refuse_pages(hypnogram.name, 20)
    is_too_short = lengths.sum() < EPOCH_SECONDS or np.median(lengths) < GRID_TOLERANCE_SECONDS / 2
    if off_grid(changes).any() or is_too_short:
        raise refuse_pages(hypnogram.name, float(np.median(lengths[is_partial])))


def _check_unknown_words(
    hypnogram: Hypnogram, bouts: _Events, others: _Events, coding: Coding
) -> None:
    """A word that stands where a stage would, and as one would, may be a stage."""
    if np.mean(bouts.durations == 0) > 0.5:
        looks_alike = others.durations == 0
    else:
        page = min(EPOCH_SECONDS, float(np.median(bouts.durations)))
        looks_alike = (others.durations > 0) & ~off_grid(others.durations, page)
    page = min(EPOCH_SECONDS, float(np.median(hypnogram.durations))) or EPOCH_SECONDS
    pages = (others.onsets - hypnogram.grid_start) / page
    is_on_grid = np.abs(pages - pages.round()) * page < GRID_TOLERANCE_SECONDS / 2
    is_taken = _is_within(
        others.onsets + GRID_TOLERANCE_SECONDS / 2,
        bouts.onsets,
        np.maximum(bouts.durations, GRID_TOLERANCE_SECONDS),
    )
    totals = Counter(others.texts)
    for text, count in Counter(others.texts[looks_alike & is_on_grid & ~is_taken]).most_common():
        if 2 * count > totals[text] and not is_other_event(text, coding):
            raise unknown_label(hypnogram.name, text, coding)
