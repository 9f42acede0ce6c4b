"""Where labels meet signals: by time, and by count only where there is no time."""

import math
from dataclasses import replace
from datetime import timedelta

import numpy as np

from stgraph_kd.errors import InputError
from stgraph_kd.io.hypnograms.hypnogram import (
    GRID_TOLERANCE_SECONDS,
    SECONDS_PER_DAY,
    Hypnogram,
    Stages,
    off_grid,
    refuse_blank_lines,
    refuse_pages,
    seconds_of_day,
)
from stgraph_kd.io.hypnograms.labels import unknown_label
from stgraph_kd.io.limits import MAX_DAYS
from stgraph_kd.io.recordings.recording import UNKNOWN_DATE, Recording
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

# Timed labels commonly run a little past the signal, or stop a little short of it.
USUAL_OVERHANG_EPOCHS = 10
# Seconds for which some programs repeat an epoch's label.
_FINE_PAGES = (1, 2, 5, 10)


def count_epochs(recording: Recording, start: float) -> int:
    # The allowance keeps a last epoch that a fractional rate leaves a hair short.
    epochs = int((recording.duration - start + 0.01) // EPOCH_SECONDS)
    if epochs < 1:
        raise InputError(f"{recording.name} holds no whole 30-second epoch after {start:g} s.")
    return epochs


def _is_elapsed(hypnogram: Hypnogram, recording: Recording) -> bool:
    """Times that begin at 00:00:00 are midnight's, or count from the recording's start."""
    if hypnogram.time_of_day != 0 or hypnogram.dates or recording.clock is None:
        return False
    to_midnight = -seconds_of_day(recording.clock) % SECONDS_PER_DAY
    if (
        to_midnight > GRID_TOLERANCE_SECONDS
        and to_midnight + hypnogram.end <= recording.duration + EPOCH_SECONDS
    ):
        raise InputError(
            f"{hypnogram.name} begins at 00:00:00, which may be midnight or the start of "
            f"{recording.name}. Head its times 'elapsed', or add their dates."
        )
    return hypnogram.end <= recording.duration + USUAL_OVERHANG_EPOCHS * EPOCH_SECONDS


def clock_offset(hypnogram: Hypnogram, recording: Recording) -> float:
    """Seconds from the recording's start to the hypnogram's onset 0."""
    if hypnogram.time_of_day is None or _is_elapsed(hypnogram, recording):
        return 0.0
    # A recording whose clock was never set starts at midnight.
    began = seconds_of_day(recording.clock) if recording.clock else 0.0
    days = np.arange(-1, MAX_DAYS + 1, hypnogram.period / SECONDS_PER_DAY)
    offsets = hypnogram.time_of_day - began + SECONDS_PER_DAY * days
    overlap = np.minimum(offsets + hypnogram.end, recording.duration) - np.maximum(
        offsets + hypnogram.onsets[0], 0
    )
    if recording.clock is None:
        if overlap.max() < 0.9 * min(recording.duration, hypnogram.end - hypnogram.onsets[0]):
            raise InputError(
                f"{hypnogram.name} gives clock times, but {recording.name} has no start time. "
                "Give the labels' onsets in seconds from the start of the recording."
            )
        return float(offsets[overlap.argmax()])
    dated = [recording.clock.date() + timedelta(day // 1) in hypnogram.dates for day in days]
    if (fits := dated & (overlap > 0)).any():
        return float(offsets[np.where(fits, overlap, 0).argmax()])
    if overlap.max() > 0 and (overlap > overlap.max() - GRID_TOLERANCE_SECONDS).sum() > 1:
        raise InputError(
            f"{hypnogram.name} fits several days of {recording.name}. Add dates to its times."
        )
    if hypnogram.dates and UNKNOWN_DATE not in (recording.clock.date(), *hypnogram.dates):
        recording.note(
            f"it starts on {recording.clock.date()}, but {hypnogram.name} is dated "
            f"{hypnogram.dates[0]}. They were matched by the time of day."
        )
    return float(offsets[overlap.argmax()])


def _fitting_counts(recording: Recording) -> set[int]:
    epochs = count_epochs(recording, 0)
    return {epochs, math.ceil(recording.duration / EPOCH_SECONDS), epochs + recording.epochs_cut}


def _settle_list(hypnogram: Hypnogram, recording: Recording) -> Hypnogram:
    """What only the recording's length can tell of a list: its blank lines, and its pages."""
    fitting = _fitting_counts(recording)
    labels = len(hypnogram.stages)
    if hypnogram.blank_lines:
        places = [place for _, place in hypnogram.blank_lines]
        if (labels in fitting) == (labels + len(places) in fitting):
            raise refuse_blank_lines(hypnogram)
        if labels in fitting:
            hypnogram.account.passed_over.append("blank lines, since the labels fit without them")
            return hypnogram
        recording.note(f"{len(places)} blank lines of {hypnogram.name} are unscored epochs.")
        stages = np.insert(hypnogram.stages, places, UNSCORED)
        moved = np.searchsorted(places, hypnogram.checked, side="right") + hypnogram.checked
        settled = Hypnogram.from_list(hypnogram.name, stages)
        return replace(settled, account=hypnogram.account, checked=tuple(moved))
    if hypnogram.title and labels not in fitting and labels + 1 in fitting:
        raise unknown_label(hypnogram.name, hypnogram.title, {})
    for page in _FINE_PAGES:
        step = EPOCH_SECONDS // page
        covers = labels / step in fitting or abs(labels * page - recording.duration) <= page
        if covers and labels not in fitting:
            if ((np.flatnonzero(np.diff(hypnogram.stages)) + 1) % step).any():
                raise refuse_pages(hypnogram.name, page)
            hypnogram.account.passed_over.append(f"repeats, since it has a label every {page} s")
            coarse = Hypnogram.from_list(hypnogram.name, hypnogram.stages[::step])
            return replace(coarse, account=hypnogram.account)
    return hypnogram


def _check_count(hypnogram: Hypnogram, recording: Recording, epochs: int) -> None:
    labels = len(hypnogram.stages)
    if labels in _fitting_counts(recording):
        return
    if abs(labels - epochs) <= max(2, epochs // 100):
        rest = "the last epochs are unscored" if labels < epochs else "the last are dropped"
        recording.note(f"{hypnogram.name} has {labels} labels for {epochs} epochs; {rest}.")
    elif abs(labels * 20 - recording.duration) <= 40:
        raise refuse_pages(hypnogram.name, 20)
    else:
        raise InputError(
            f"{hypnogram.name} has {labels} labels without times, but {recording.name} has "
            f"{epochs} epochs, so their offset is unknown. Check that the files belong together, "
            "or add an onset column in seconds."
        )


def _check_fit(hypnogram: Hypnogram, recording: Recording, stages: Stages) -> None:
    scored = int((hypnogram.epochs() != UNSCORED).sum())
    used = int((stages != UNSCORED).sum())
    if scored and not used:
        raise InputError(
            f"No label of {hypnogram.name} falls within {recording.name}. "
            "Check that the files belong together and that their clocks agree."
        )
    if scored - used > USUAL_OVERHANG_EPOCHS:
        recording.note(f"{scored - used} scored epochs of {hypnogram.name} lie outside it.")
    if len(stages) - used > max(USUAL_OVERHANG_EPOCHS, len(stages) / 4):
        recording.note(f"{hypnogram.name} scores only {used} of its {len(stages)} epochs.")
    changes = hypnogram.onsets[1:][np.diff(hypnogram.stages) != 0]
    if stray := int(off_grid(changes - hypnogram.grid_start).sum()):
        recording.note(
            f"{stray} changes of stage in {hypnogram.name} lie off the 30-second grid; "
            "each epoch takes the stage at its middle."
        )


def align(hypnogram: Hypnogram | None, recording: Recording) -> tuple[float, Stages]:
    """The start of the first epoch in the recording, and a stage for every epoch from there."""
    if hypnogram is None:
        return 0.0, np.full(count_epochs(recording, 0), UNSCORED)
    recording.notes += hypnogram.account.doubts
    if not hypnogram.timed:
        hypnogram = _settle_list(hypnogram, recording)
    hypnogram = replace(hypnogram, onsets=hypnogram.onsets + clock_offset(hypnogram, recording))
    start = hypnogram.grid_start
    if start < 0:
        start = 0.0 if start > -0.01 else start % EPOCH_SECONDS
    if start >= recording.duration:
        _check_fit(hypnogram, recording, np.empty(0, np.int64))
    epochs = count_epochs(recording, start)
    stages = hypnogram.at(start + EPOCH_SECONDS * (np.arange(epochs) + 0.5))
    if hypnogram.timed:
        _check_fit(hypnogram, recording, stages)
    else:
        _check_count(hypnogram, recording, epochs)
    return start, stages
