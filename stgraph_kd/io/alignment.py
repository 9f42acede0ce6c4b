"""Aligning a hypnogram with its recording: by time, or by count if the labels have no times."""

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
    is_off_grid,
    page_length_error,
    refuse_blank_lines,
    seconds_of_day,
)
from stgraph_kd.io.hypnograms.labels import unknown_label_error
from stgraph_kd.io.limits import MAX_DAYS
from stgraph_kd.io.recordings.recording import UNKNOWN_DATE, Recording
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

# Timed labels commonly run a little past the signal, or stop a little short of it.
USUAL_OVERHANG_EPOCHS = 10
# Some programs repeat an epoch's label at one of these intervals.
_SHORT_PAGE_SECONDS = (1, 2, 5, 10)


def count_epochs(recording: Recording, start: float) -> int:
    """Return the number of whole epochs from `start` seconds on, and refuse a recording of none."""
    # The allowance keeps a last epoch that a fractional rate leaves a hair short.
    epochs = int((recording.duration - start + 0.01) // EPOCH_SECONDS)
    if epochs < 1:
        raise InputError(f"{recording.name} holds no whole 30-second epoch after {start:g} s.")
    return epochs


def _has_elapsed_times(hypnogram: Hypnogram, recording: Recording) -> bool:
    """Return whether clock times from 00:00:00 count from the recording's start, not midnight."""
    if hypnogram.time_of_day != 0 or hypnogram.dates or recording.clock is None:
        return False
    to_midnight = -seconds_of_day(recording.clock) % SECONDS_PER_DAY
    fits_from_midnight = to_midnight + hypnogram.end <= recording.duration + EPOCH_SECONDS
    if to_midnight > GRID_TOLERANCE_SECONDS and fits_from_midnight:
        raise InputError(
            f"{hypnogram.name} begins at 00:00:00, which may be midnight or the start of "
            f"{recording.name}. Head its times 'elapsed', or add their dates."
        )
    return hypnogram.end <= recording.duration + USUAL_OVERHANG_EPOCHS * EPOCH_SECONDS


def clock_offset(hypnogram: Hypnogram, recording: Recording) -> float:
    """Return the seconds from the recording's start to the hypnogram's onset 0.

    Clock times are matched by the time of day. Dates only choose the day within a longer recording,
    so 01/02 may be read either way.
    """
    if hypnogram.time_of_day is None or _has_elapsed_times(hypnogram, recording):
        return 0.0
    # A recording whose clock was never set starts at midnight.
    recording_start = seconds_of_day(recording.clock) if recording.clock else 0.0
    days = np.arange(-1, MAX_DAYS + 1, hypnogram.period / SECONDS_PER_DAY)
    offsets = hypnogram.time_of_day - recording_start + SECONDS_PER_DAY * days
    overlap_start = np.maximum(offsets + hypnogram.onsets[0], 0)
    overlap = np.minimum(offsets + hypnogram.end, recording.duration) - overlap_start
    if recording.clock is None:
        if overlap.max() < 0.9 * min(recording.duration, hypnogram.end - hypnogram.onsets[0]):
            raise InputError(
                f"{hypnogram.name} gives clock times, but {recording.name} has no start time. "
                "Give the labels' onsets in seconds from the start of the recording."
            )
        return float(offsets[overlap.argmax()])
    has_date = [recording.clock.date() + timedelta(day // 1) in hypnogram.dates for day in days]
    fits = has_date & (overlap > 0)
    if fits.any():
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


def _acceptable_label_counts(recording: Recording) -> set[int]:
    """Return the numbers of epoch labels that fit a recording.

    These count its whole epochs, with or without a partial last one or those its provider cut off.
    """
    epochs = count_epochs(recording, 0)
    return {epochs, math.ceil(recording.duration / EPOCH_SECONDS), epochs + recording.epochs_cut}


def _resolve_untimed_list(hypnogram: Hypnogram, recording: Recording) -> Hypnogram:
    """Return a list of labels as one label an epoch, judged by the recording's length.

    That length shows whether blank lines are epochs, whether the title is really a first label,
    and whether each label is repeated every 1, 2, 5 or 10 seconds.
    """
    acceptable = _acceptable_label_counts(recording)
    count = len(hypnogram.stages)
    if hypnogram.blank_lines:
        places = [place for _, place in hypnogram.blank_lines]
        fits_without_blanks = count in acceptable
        fits_with_blanks = count + len(places) in acceptable
        if fits_without_blanks == fits_with_blanks:
            raise refuse_blank_lines(hypnogram)
        if fits_without_blanks:
            hypnogram.account.passed_over.append("blank lines, since the labels fit without them")
            return hypnogram
        recording.note(f"{len(places)} blank lines of {hypnogram.name} are unscored epochs.")
        stages = np.insert(hypnogram.stages, places, UNSCORED)
        checked_after = np.searchsorted(places, hypnogram.checked, side="right") + hypnogram.checked
        settled = Hypnogram.from_list(hypnogram.name, stages)
        return replace(settled, account=hypnogram.account, checked=tuple(checked_after))
    if hypnogram.title and count not in acceptable and count + 1 in acceptable:
        raise unknown_label_error(hypnogram.name, hypnogram.title, {})
    for page in _SHORT_PAGE_SECONDS:
        repeats = EPOCH_SECONDS // page
        covers = count / repeats in acceptable or abs(count * page - recording.duration) <= page
        if covers and count not in acceptable:
            changes = np.flatnonzero(np.diff(hypnogram.stages)) + 1
            if (changes % repeats).any():
                raise page_length_error(hypnogram.name, page)
            hypnogram.account.passed_over.append(f"repeats, since it has a label every {page} s")
            coarse = Hypnogram.from_list(hypnogram.name, hypnogram.stages[::repeats])
            return replace(coarse, account=hypnogram.account)
    return hypnogram


def _check_label_count(hypnogram: Hypnogram, recording: Recording, epochs: int) -> None:
    """Warn if the count of untimed labels is off by up to two epochs or 1 %, and refuse more."""
    labels = len(hypnogram.stages)
    if labels in _acceptable_label_counts(recording):
        return
    if abs(labels - epochs) <= max(2, epochs // 100):
        rest = "the last epochs are unscored" if labels < epochs else "the last are dropped"
        recording.note(f"{hypnogram.name} has {labels} labels for {epochs} epochs; {rest}.")
    elif abs(labels * 20 - recording.duration) <= 40:
        raise page_length_error(hypnogram.name, 20)
    else:
        raise InputError(
            f"{hypnogram.name} has {labels} labels without times, but {recording.name} has "
            f"{epochs} epochs, so their offset is unknown. Check that the files belong together, "
            "or add an onset column in seconds."
        )


def _check_coverage(hypnogram: Hypnogram, recording: Recording, stages: Stages) -> None:
    """Refuse timed labels that miss the recording, and add warnings to it if they fit poorly.

    `stages` are the hypnogram's labels after alignment with the recording's epochs.
    """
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
    stray = int(is_off_grid(changes - hypnogram.grid_start).sum())
    if stray:
        recording.note(
            f"{stray} changes of stage in {hypnogram.name} lie off the 30-second grid; "
            "each epoch takes the stage at its middle."
        )


def align(hypnogram: Hypnogram | None, recording: Recording) -> tuple[float, Stages]:
    """Return the second of the recording at which its first epoch starts, and each epoch's stage.

    Epochs start at the first label, on or off the recording's own 30-second grid. An epoch without
    a label stays in its place, unscored.
    """
    if hypnogram is None:
        return 0.0, np.full(count_epochs(recording, 0), UNSCORED)
    recording.notes += hypnogram.account.doubts
    if not hypnogram.timed:
        hypnogram = _resolve_untimed_list(hypnogram, recording)
    hypnogram = replace(hypnogram, onsets=hypnogram.onsets + clock_offset(hypnogram, recording))
    start = hypnogram.grid_start
    if start < 0:
        start = 0.0 if start > -0.01 else start % EPOCH_SECONDS
    if start >= recording.duration:
        _check_coverage(hypnogram, recording, np.empty(0, np.int64))
    epochs = count_epochs(recording, start)
    stages = hypnogram.at(start + EPOCH_SECONDS * (np.arange(epochs) + 0.5))
    if hypnogram.timed:
        _check_coverage(hypnogram, recording, stages)
    else:
        _check_label_count(hypnogram, recording, epochs)
    return start, stages
