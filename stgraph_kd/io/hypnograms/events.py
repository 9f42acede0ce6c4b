"""Making a hypnogram from timed events, among which the stages stand beside other annotations.

An event with a duration is a bout, and one without is a point. A note is a stage's name or an
artefact that is marked on top of the scoring, and is passed over.
"""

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
    is_off_grid,
    page_length_error,
)
from stgraph_kd.io.hypnograms.labels import (
    Coding,
    is_other_event,
    normalise_text,
    stage_of,
    unknown_label_error,
)
from stgraph_kd.io.limits import check_duration
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

Flags = NDArray[np.bool_]

# In a list of every epoch, far more than this share of rows repeat the stage before them.
_REPEATED_SHARE = 0.2
_END_OF_NIGHT = re.compile(r"lightson|(recording)?(end|stop)(ofrecording|recording)?")


class Event(NamedTuple):
    onset: float
    #: The duration in seconds, or NaN where the file gives none.
    duration: float
    text: str
    #: Whether a scorer has marked its row as checked.
    is_checked: bool = False


class _EventArrays(NamedTuple):
    """Events in time order, as one array for each field."""

    onsets: Seconds
    #: A point in time has the duration zero.
    durations: Seconds
    texts: NDArray[np.object_]
    stages: NDArray[np.int64]
    is_checked: Flags

    def where(self, chosen: Flags) -> _EventArrays:
        return _EventArrays._make(field[chosen] for field in self)


def hypnogram_from_events(name: str, events: Iterable[Event], coding: Coding) -> Hypnogram | None:
    """Return the hypnogram of the stages among timed events, or None if none is scored."""
    staged = [(event, stage_of(event.text, coding)) for event in events]
    if all(stage in (None, UNSCORED) for _, stage in staged):
        return None
    labels = _sort_events([(event, stage) for event, stage in staged if stage is not None])
    others = _sort_events([(event, UNSCORED) for event, stage in staged if stage is None])
    if not np.isfinite(labels.onsets).all():
        raise InputError(f"{name}: a stage has no finite onset. Check whether it is damaged.")
    check_duration(name, float(np.abs(labels.onsets).max()))
    check_duration(name, float(labels.durations.max()))

    are_points = np.mean(labels.durations[labels.stages != UNSCORED] == 0) > 0.5
    is_note = _find_notes_among_points(labels) if are_points else _find_notes_among_bouts(labels)
    bouts = labels.where(~is_note)
    are_changes = bool(are_points) and _marks_only_changes(name, bouts)
    durations = _fill_in_durations(bouts, are_changes)
    if are_changes:
        durations[-1] = _duration_of_last_change(bouts.onsets[-1], others)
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
    _check_page_length(hypnogram)
    _check_unknown_words(hypnogram, bouts, others, coding)
    for kind, texts in (
        ("other events", others.texts),
        ("notes beside the scoring", labels.texts[is_note]),
    ):
        if len(texts):
            counts = (f"{text} ({count})" for text, count in Counter(texts).most_common())
            hypnogram.account.passed_over.append(f"{kind}: {listing(counts, 6)}")
    return hypnogram


def _sort_events(staged: Sequence[tuple[Event, int]]) -> _EventArrays:
    """Return pairs of an event and its stage as arrays, ordered by onset and then by stage."""
    staged = sorted(staged, key=lambda pair: (pair[0].onset, pair[1]))
    durations = np.array([event.duration for event, _ in staged])
    return _EventArrays(
        onsets=np.array([event.onset for event, _ in staged]),
        # A marker is often given the length of one sample, or of a second.
        durations=np.where(durations > GRID_TOLERANCE_SECONDS, durations, 0.0),
        texts=np.array([event.text for event, _ in staged], object),
        stages=np.array([stage for _, stage in staged], np.int64),
        is_checked=np.array([event.is_checked for event, _ in staged], bool),
    )


def _is_within_any(times: Seconds, onsets: Seconds, durations: Seconds) -> Flags:
    """Return whether each time lies in any of the intervals, whose onsets must be sorted."""
    latest_ends = np.append(-np.inf, np.maximum.accumulate(onsets + durations))
    return times < latest_ends[np.searchsorted(onsets, times, side="right")]


def _find_notes_among_bouts(labels: _EventArrays) -> Flags:
    """Return which events are annotations that only look like stages, where stages have durations.

    They are stages shorter than an epoch that lie on a scored bout or are points off the 30-second
    grid, and unscored labels that are short or off that grid.
    """
    is_brief = labels.durations < EPOCH_SECONDS - GRID_TOLERANCE_SECONDS
    is_scored = labels.stages != UNSCORED
    scoring = labels.where(is_scored & ~is_brief)
    middles = labels.onsets + np.maximum(labels.durations / 2, GRID_TOLERANCE_SECONDS)
    is_covered = _is_within_any(middles, scoring.onsets, scoring.durations)
    origin = labels.onsets[is_scored & (labels.durations > 0)][0]
    is_stray = is_off_grid(labels.onsets - origin)
    is_stray_point = is_stray & (labels.durations == 0)
    return np.where(is_scored, is_brief & (is_covered | is_stray_point), is_brief | is_stray)


def _find_notes_among_points(labels: _EventArrays) -> Flags:
    """Return which events are annotations and no part of a scoring whose stages have no durations.

    They are the unscored labels that coincide with a stage, are brief, or are off the epoch grid.
    """
    is_scored = labels.stages != UNSCORED
    onsets = labels.onsets[is_scored]
    is_beside = _is_within_any(
        labels.onsets + GRID_TOLERANCE_SECONDS,
        onsets,
        np.full(len(onsets), 2 * GRID_TOLERANCE_SECONDS),
    )
    is_brief = (labels.durations > 0) & (labels.durations < EPOCH_SECONDS - GRID_TOLERANCE_SECONDS)
    return ~is_scored & (is_beside | is_brief | is_off_grid(labels.onsets - onsets[0]))


def _marks_only_changes(name: str, bouts: _EventArrays) -> bool:
    """Return whether stage events without durations mark only changes of stage, not every epoch."""
    steps = np.diff(bouts.onsets)
    if not len(steps):
        return False
    repeat_steps = steps[bouts.texts[1:] == bouts.texts[:-1]]
    is_long = steps > EPOCH_SECONDS + GRID_TOLERANCE_SECONDS
    if len(repeat_steps) <= _REPEATED_SHARE * len(steps):
        return bool(is_long.sum() > 1 or is_long.mean() >= 0.5)
    is_regular = np.ptp(steps) <= GRID_TOLERANCE_SECONDS
    if is_regular and steps[0] > 2 * EPOCH_SECONDS + GRID_TOLERANCE_SECONDS:
        raise page_length_error(name, float(steps[0]))
    return bool(np.median(repeat_steps) > EPOCH_SECONDS + GRID_TOLERANCE_SECONDS)


def _fill_in_durations(bouts: _EventArrays, marks_only_changes: bool) -> Seconds:
    """Return the stage events' durations in seconds, taking a missing one to the next onset.

    Such an event lasts for at most one epoch, unless the events mark only the changes of stage.
    """
    steps = np.append(np.diff(bouts.onsets), EPOCH_SECONDS)
    if not marks_only_changes:
        steps = steps.clip(0, EPOCH_SECONDS)
    return np.where(bouts.durations > 0, bouts.durations, steps)


def _duration_of_last_change(onset: float, other_events: _EventArrays) -> float:
    """Return the seconds of a hypnogram's last stage, which begins at `onset` and has no end.

    It lasts for the whole epochs until an event like "Lights on", or else for one epoch.
    """
    for time, text in zip(other_events.onsets.tolist(), other_events.texts, strict=True):
        if time >= onset + EPOCH_SECONDS and _END_OF_NIGHT.fullmatch(normalise_text(text)):
            return (time - onset + GRID_TOLERANCE_SECONDS) // EPOCH_SECONDS * EPOCH_SECONDS
    return EPOCH_SECONDS


def _check_overlaps(hypnogram: Hypnogram) -> None:
    """Refuse two different stages that begin together, or overlap by more than half an epoch."""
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


def _check_page_length(hypnogram: Hypnogram) -> None:
    """Refuse a scoring in pages that do not map onto 30-second epochs, such as 20-second ones."""
    scored = hypnogram.stages != UNSCORED
    lengths = hypnogram.durations[scored]
    lengths = lengths[lengths > 0]
    # A length of one second lies within the tolerance of zero epochs, so it needs its own test.
    is_partial = is_off_grid(lengths) | (lengths <= GRID_TOLERANCE_SECONDS)
    if is_partial.sum() <= max(1, len(lengths) / 4):
        return
    # Rows may be shorter than an epoch so long as the stage only changes on the grid.
    changes = hypnogram.onsets[1:][np.diff(hypnogram.stages) != 0] - hypnogram.grid_start
    if not is_off_grid(lengths, 20).any() and lengths.min() > GRID_TOLERANCE_SECONDS:
        raise page_length_error(hypnogram.name, 20)
    is_too_short = lengths.sum() < EPOCH_SECONDS or np.median(lengths) < GRID_TOLERANCE_SECONDS / 2
    if is_off_grid(changes).any() or is_too_short:
        raise page_length_error(hypnogram.name, float(np.median(lengths[is_partial])))


def _check_unknown_words(
    hypnogram: Hypnogram, bouts: _EventArrays, others: _EventArrays, coding: Coding
) -> None:
    """Refuse an unknown event text that mostly fills gaps in the scoring, as it may be a stage.

    `bouts` are the events that name a stage, and `others` are the rest.
    """
    if np.mean(bouts.durations == 0) > 0.5:
        lasts_like_a_stage = others.durations == 0
    else:
        page = min(EPOCH_SECONDS, float(np.median(bouts.durations)))
        lasts_like_a_stage = (others.durations > 0) & ~is_off_grid(others.durations, page)
    page = min(EPOCH_SECONDS, float(np.median(hypnogram.durations))) or EPOCH_SECONDS
    pages = (others.onsets - hypnogram.grid_start) / page
    is_on_grid = np.abs(pages - pages.round()) * page < GRID_TOLERANCE_SECONDS / 2
    is_in_a_bout = _is_within_any(
        others.onsets + GRID_TOLERANCE_SECONDS / 2,
        bouts.onsets,
        np.maximum(bouts.durations, GRID_TOLERANCE_SECONDS),
    )
    totals = Counter(others.texts)
    in_holes = Counter(others.texts[lasts_like_a_stage & is_on_grid & ~is_in_a_bout])
    for text, count in in_holes.most_common():
        if 2 * count > totals[text] and not is_other_event(text, coding):
            raise unknown_label_error(hypnogram.name, text, coding)
