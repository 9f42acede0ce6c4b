"""Stage labels as a file gives them, before they meet a recording."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError
from stgraph_kd.io.hypnograms.labels import Coding, stage_of, unknown_label
from stgraph_kd.io.limits import check_duration
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

Stages = NDArray[np.int64]
Seconds = NDArray[np.float64]

DAY = 86_400
#: How far an onset may lie from the grid and still be on it, in seconds.
SLACK = 1.0


class Event(NamedTuple):
    onset: float
    #: NaN where the file gives none.
    duration: float
    text: str


@dataclass(frozen=True)
class Hypnogram:
    """Bouts of one stage each, in time order."""

    name: str
    stages: Stages
    onsets: Seconds
    durations: Seconds
    #: False for a bare list of labels, whose place in the recording is only assumed.
    timed: bool = True
    #: The time of day at onset 0, in seconds. None if onsets count from the recording's start.
    time_of_day: float | None = None
    #: The dates that onset 0 may have: 01/02 has two readings.
    dates: tuple[date, ...] = ()
    #: Seconds after which its clock repeats: half a day for a 12-hour clock without AM and PM.
    period: float = DAY
    #: Whether its file shows that a model made it, and no scorer.
    by_model: bool = False

    @classmethod
    def from_list(cls, name: str, stages: Iterable[int]) -> "Hypnogram":
        codes = np.fromiter(stages, np.int64)
        pages = np.full(len(codes), float(EPOCH_SECONDS))
        return cls(name, codes, np.arange(len(codes)) * pages, pages, timed=False)

    @classmethod
    def from_labels(cls, name: str, labels: Sequence[str], coding: Coding) -> "Hypnogram | None":
        """From a label for each epoch, as a format stores them. None if there are none."""
        stages = {}
        for label in dict.fromkeys(labels):
            if (stage := stage_of(label, coding)) is None:
                raise unknown_label(name, label, coding)
            stages[label] = stage
        return cls.from_list(name, [stages[label] for label in labels]) if stages else None

    def starting_at(self, clock: datetime | None) -> "Hypnogram":
        if clock is None:
            return self
        return replace(self, time_of_day=seconds_of_day(clock), dates=(clock.date(),))

    def at(self, times: Seconds) -> Stages:
        """The stage at each time. Of bouts that overlap, the one that starts later holds."""
        first = np.searchsorted(times, self.onsets)
        last = np.searchsorted(times, self.onsets + self.durations)
        stages = np.full(len(times), UNSCORED)
        for begin, end, stage in zip(first.tolist(), last.tolist(), self.stages, strict=True):
            stages[begin:end] = stage
        return stages

    @property
    def grid_start(self) -> float:
        """The earliest labelled time that lies on the grid of the first scored onset."""
        first = self.onsets[np.argmax(self.stages != UNSCORED)]
        return float(first - (first - self.onsets[0] + SLACK) // EPOCH_SECONDS * EPOCH_SECONDS)

    @property
    def end(self) -> float:
        return float((self.onsets + self.durations).max())

    def epochs(self) -> Stages:
        """One stage an epoch, from `grid_start` to the last label."""
        return self.at(np.arange(self.grid_start + EPOCH_SECONDS / 2, self.end, EPOCH_SECONDS))


def seconds_of_day(clock: datetime) -> float:
    return clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6


def off_grid(seconds: Seconds, page: float = EPOCH_SECONDS) -> NDArray[np.bool_]:
    return np.abs(seconds - np.round(seconds / page) * page) > SLACK


def refuse_pages(name: str, seconds: float) -> InputError:
    return InputError(
        f"{name} is scored in {seconds:g}-second pages, which do not map onto 30-second epochs "
        "without making labels up. Convert or rescore it, with onsets in seconds."
    )


def _fill_durations(onsets: Seconds, durations: Seconds) -> Seconds:
    steps = np.append(np.diff(onsets), EPOCH_SECONDS)
    # Without durations, a file lists either every epoch, perhaps with holes, or only the changes.
    lists_changes = np.median(steps) > EPOCH_SECONDS + SLACK
    missing = np.isnan(durations) & lists_changes
    return np.where(
        durations > 0, durations, np.where(missing, steps, steps.clip(0, EPOCH_SECONDS))
    )


def _check_pages(hypnogram: Hypnogram) -> None:
    scored = hypnogram.stages != UNSCORED
    lengths = hypnogram.durations[scored]
    if not off_grid(lengths).sum() > max(1, len(lengths) / 4):
        return
    # Rows may be shorter than an epoch so long as the stage only changes on the grid.
    changes = hypnogram.onsets[1:][np.diff(hypnogram.stages) != 0] - hypnogram.grid_start
    if not off_grid(lengths, 20).any() and lengths.min() > SLACK:
        raise refuse_pages(hypnogram.name, 20)
    if off_grid(changes).any() or lengths.sum() < EPOCH_SECONDS:
        raise refuse_pages(hypnogram.name, float(lengths.min()))


def _check_strangers(hypnogram: Hypnogram, others: list[Event], coding: Coding) -> None:
    """A label that keeps filling whole holes in the scoring is a stage in another language."""
    whole = sorted(e for e in others if e.duration > SLACK and e.duration % EPOCH_SECONDS == 0)
    onsets = np.array([event.onset for event in whole])
    labelled = replace(hypnogram, stages=np.zeros_like(hypnogram.stages)).at(onsets + SLACK) == 0
    in_hole = ~labelled & ~off_grid(onsets - hypnogram.grid_start)
    strangers = Counter(event.text for event, fills in zip(whole, in_hole, strict=True) if fills)
    for text, count in strangers.most_common(1):
        if count > 1:
            raise unknown_label(hypnogram.name, text, coding)


def from_events(name: str, events: Iterable[Event], coding: Coding) -> Hypnogram | None:
    """The stages among timed events, or None if there are none."""
    bouts = []
    others = []
    for event in events:
        if (stage := stage_of(event.text, coding)) is None:
            others.append(event)
        else:
            bouts.append((event.onset, event.duration, stage))
    # An artefact marked beside the scoring is an event, and does not undo the scorer's stage.
    bouts = [b for b in bouts if b[2] != UNSCORED or not 0 < b[1] < EPOCH_SECONDS - SLACK]
    # Cropping leaves a stub of the bout before, at the onset of a real one.
    lasting = {onset for onset, duration, _ in bouts if duration > SLACK}
    bouts = [b for b in bouts if not (b[1] <= SLACK and b[0] in lasting)]
    if all(stage == UNSCORED for _, _, stage in bouts):
        return None
    onsets, durations, stages = np.array(sorted(bouts, key=lambda b: (b[0], b[2]))).T
    if not np.isfinite(onsets).all():
        raise InputError(f"{name}: a stage has no finite onset. Check whether it is damaged.")
    check_duration(name, float(np.abs(onsets).max()))
    check_duration(name, float(np.abs(np.nan_to_num(durations)).max()))
    clash = (np.diff(onsets) == 0) & (np.diff(stages) != 0) & (stages[:-1] != UNSCORED)
    if clash.any():
        raise InputError(
            f"{name} gives two stages at {onsets[1:][clash][0]:g} s. Keep one scorer's labels."
        )
    hypnogram = Hypnogram(name, stages.astype(np.int64), onsets, _fill_durations(onsets, durations))
    _check_pages(hypnogram)
    _check_strangers(hypnogram, others, coding)
    return hypnogram
