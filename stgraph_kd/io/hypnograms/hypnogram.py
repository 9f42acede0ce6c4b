"""Stage labels as a file gives them, before they meet a recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.authors import Author
from stgraph_kd.io.hypnograms.labels import Coding, stage_of, unknown_label
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

Stages = NDArray[np.int64]
Seconds = NDArray[np.float64]

SECONDS_PER_DAY = 86_400
#: How far an onset may lie from the grid and still be on it, in seconds.
GRID_TOLERANCE_SECONDS = 1.0


@dataclass
class ParseLog:
    """How a file of labels was read."""

    dialect: str = ""
    #: Which column gave what.
    columns: list[str] = field(default_factory=list)
    #: Everything that was not used, with the reason.
    passed_over: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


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
    period: float = SECONDS_PER_DAY
    #: Who made it, as far as its file shows.
    author: Author = "unstated"
    #: In a model's table, the indices of the bouts that a scorer has marked as checked.
    checked: tuple[int, ...] = ()
    #: The onset and the text of each event that is no stage, such as "Lights off".
    events: tuple[tuple[float, str], ...] = ()
    #: The time of day at onset 0 in seconds, where a table has the clock beside its onsets.
    began: float | None = None
    #: In a bare list, each blank line's number and the count of labels before it. Only the
    #: recording's length can tell whether they are epochs.
    blank_lines: tuple[tuple[int, int], ...] = ()
    #: An unknown word right above a bare list, which was taken for its title.
    title: str = ""
    account: ParseLog = field(default_factory=ParseLog)

    @classmethod
    def from_list(cls, name: str, stages: Iterable[int]) -> Hypnogram:
        codes = np.fromiter(stages, np.int64)
        pages = np.full(len(codes), float(EPOCH_SECONDS))
        return cls(name, codes, np.arange(len(codes)) * pages, pages, timed=False)

    @classmethod
    def from_labels(cls, name: str, labels: Sequence[str], coding: Coding) -> Hypnogram | None:
        """From a label for each epoch, as a format stores them. None if there are none."""
        stages = {}
        for label in dict.fromkeys(labels):
            if (stage := stage_of(label, coding)) is None:
                raise unknown_label(name, label, coding)
            stages[label] = stage
        return cls.from_list(name, [stages[label] for label in labels]) if stages else None

    @property
    def by_model(self) -> bool:
        return self.author == "model"

    def only_checked(self) -> Hypnogram:
        is_checked = np.isin(np.arange(len(self.stages)), self.checked)
        return replace(self, stages=np.where(is_checked, self.stages, UNSCORED))

    def with_dialect(self, dialect: str) -> Hypnogram:
        return replace(self, account=replace(self.account, dialect=dialect))

    def starting_at(self, clock: datetime | None) -> Hypnogram:
        if clock is None:
            return self
        return replace(self, time_of_day=seconds_of_day(clock), dates=(clock.date(),))

    def as_elapsed(self) -> Hypnogram:
        """With its clock times taken for the time since the recording's start."""
        onsets = self.onsets + (self.time_of_day or 0)
        return replace(self, onsets=onsets, time_of_day=None, dates=())

    def at(self, times: Seconds) -> Stages:
        """The stage at each time. An artefact that is marked over a stage does not undo it."""
        first = np.searchsorted(times, self.onsets)
        last = np.searchsorted(times, self.onsets + self.durations)
        stages = np.full(len(times), UNSCORED)
        for begin, end, stage in zip(first.tolist(), last.tolist(), self.stages, strict=True):
            if stage != UNSCORED:
                stages[begin:end] = stage
        return stages

    @property
    def grid_start(self) -> float:
        """The earliest labelled time that lies on the grid of the first scored onset."""
        first = self.onsets[np.argmax(self.stages != UNSCORED)]
        return float(
            first
            - (first - self.onsets[0] + GRID_TOLERANCE_SECONDS) // EPOCH_SECONDS * EPOCH_SECONDS
        )

    @property
    def end(self) -> float:
        return float((self.onsets + self.durations).max())

    def epochs(self) -> Stages:
        """One stage an epoch, from `grid_start` to the last label."""
        return self.at(np.arange(self.grid_start + EPOCH_SECONDS / 2, self.end, EPOCH_SECONDS))


def seconds_of_day(clock: datetime) -> float:
    return clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6


def off_grid(seconds: Seconds, page: float = EPOCH_SECONDS) -> NDArray[np.bool_]:
    return np.abs(seconds - np.round(seconds / page) * page) > GRID_TOLERANCE_SECONDS


def refuse_pages(name: str, seconds: float) -> InputError:
    return InputError(
        f"{name} is scored in {seconds:g}-second pages, which do not map onto 30-second epochs "
        "without making labels up. Convert or rescore it. If its times are not in seconds, say "
        "so in their heading, as in 'onset [min]'."
    )


def refuse_blank_lines(hypnogram: Hypnogram) -> InputError:
    lines = listing((line for line, _ in hypnogram.blank_lines), 4)
    return InputError(
        f"{hypnogram.name}: line {lines} is blank, and may or may not be an epoch. Write ? for "
        "an unscored epoch, or remove the line."
    )
