"""The `Hypnogram`: sleep stages as a file gives them, before they are aligned with a recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.authors import Author
from stgraph_kd.io.hypnograms.labels import Coding, stage_of, unknown_label_error
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

Stages = NDArray[np.int64]
Seconds = NDArray[np.float64]

SECONDS_PER_DAY = 86_400
#: An onset that lies within this many seconds of an epoch boundary counts as on it.
GRID_TOLERANCE_SECONDS = 1.0


@dataclass
class ParseLog:
    """An account of how a file of labels was read, which `stgraph-kd inspect` prints."""

    #: The format or program that the file was recognised as, such as "NSRR XML".
    dialect: str = ""
    #: The columns that were used, each as a phrase such as "onset from 'Start'".
    columns: list[str] = field(default_factory=list)
    #: The rows, columns and events that were not used, each with the reason.
    passed_over: list[str] = field(default_factory=list)
    #: Warnings about assumptions that had to be made.
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Hypnogram:
    """A night's sleep stages, as bouts of one stage each, in time order.

    A bout is one label of the file, so it may last for one epoch or for many. `epochs` gives one
    stage for each 30-second epoch.
    """

    #: The file's path, for messages.
    name: str
    #: Each bout's stage, `[bout]`: 0 to 4 for W, N1, N2, N3 and REM, and -1 for unscored.
    stages: Stages
    #: Each bout's onset in seconds, `[bout]`.
    onsets: Seconds
    #: Each bout's duration in seconds, `[bout]`.
    durations: Seconds
    #: False for a list of labels without times, which is assumed to start with the recording.
    timed: bool = True
    #: The time of day at onset 0, in seconds. None if onsets count from the recording's start.
    time_of_day: float | None = None
    #: The dates that onset 0 may have: 01/02 has two readings.
    dates: tuple[date, ...] = ()
    #: Seconds after which its clock repeats: half a day for a 12-hour clock without AM and PM.
    period: float = SECONDS_PER_DAY
    #: Who gave the stages, as far as the file shows: "scorer", "model" or "unstated".
    author: Author = "unstated"
    #: In a model's table, the indices of the bouts that a scorer has marked as checked.
    checked: tuple[int, ...] = ()
    #: The onset and the text of each event that is no stage, such as "Lights off".
    events: tuple[tuple[float, str], ...] = ()
    #: The time of day at onset 0, in seconds, where a table has clock times beside onsets in
    #: seconds. Unlike `time_of_day`, it is not used to align the labels with a recording.
    began: float | None = None
    #: In a list without times, each blank line's number and the count of labels before it. Only
    #: the recording's length can tell whether those lines are epochs.
    blank_lines: tuple[tuple[int, int], ...] = ()
    #: An unknown word right above a list without times, which was taken for its title.
    title: str = ""
    #: How the file was read: its dialect, the columns used, and what was passed over.
    account: ParseLog = field(default_factory=ParseLog)

    @classmethod
    def from_list(cls, name: str, stages: Iterable[int]) -> Hypnogram:
        """Make a hypnogram without times from one stage for each epoch.

        Args:
            name: What messages call the hypnogram.
            stages: Each epoch's stage, as 0 to 4, or -1 for unscored.

        Returns:
            A hypnogram with one 30-second bout for each stage, from onset 0.
        """
        codes = np.fromiter(stages, np.int64)
        durations = np.full(len(codes), float(EPOCH_SECONDS))
        return cls(name, codes, np.arange(len(codes)) * durations, durations, timed=False)

    @classmethod
    def from_labels(cls, name: str, labels: Sequence[str], coding: Coding) -> Hypnogram | None:
        """Make a hypnogram without times from one text label for each epoch.

        Args:
            name: What messages call the hypnogram.
            labels: Each epoch's label as the file stores it, such as `"N2"` or `"2"`.
            coding: The stage of each integer code, and of any unusual word.

        Returns:
            The hypnogram, or None if there are no labels.

        Raises:
            InputError: A label names no stage.
        """
        stages = {}
        for label in dict.fromkeys(labels):
            stage = stage_of(label, coding)
            if stage is None:
                raise unknown_label_error(name, label, coding)
            stages[label] = stage
        return cls.from_list(name, [stages[label] for label in labels]) if stages else None

    @property
    def by_model(self) -> bool:
        """Whether the file shows that a model gave the stages."""
        return self.author == "model"

    def only_checked(self) -> Hypnogram:
        """Return a copy in which every bout that no scorer has marked as checked is unscored."""
        is_checked = np.isin(np.arange(len(self.stages)), self.checked)
        return replace(self, stages=np.where(is_checked, self.stages, UNSCORED))

    def with_dialect(self, dialect: str) -> Hypnogram:
        """Return a copy whose `account` names the format of its file.

        Args:
            dialect: The name of the format or program.
        """
        return replace(self, account=replace(self.account, dialect=dialect))

    def starting_at(self, clock: datetime | None) -> Hypnogram:
        """Return a copy whose onset 0 lies at a given date and time.

        Args:
            clock: The date and time of onset 0. With None, the hypnogram is returned as it is.
        """
        if clock is None:
            return self
        return replace(self, time_of_day=seconds_of_day(clock), dates=(clock.date(),))

    def as_elapsed(self) -> Hypnogram:
        """Return a copy whose clock times are read as the time since the recording's start."""
        onsets = self.onsets + (self.time_of_day or 0)
        return replace(self, onsets=onsets, time_of_day=None, dates=())

    def at(self, times: Seconds) -> Stages:
        """Look up the stage at each of several times.

        An unscored bout that overlaps a scored one, such as a marked artefact, leaves its stage.

        Args:
            times: Seconds in ascending order, counted as `onsets` are, `[time]`.

        Returns:
            The stages, `[time]`, with -1 where no scored bout covers the time.
        """
        first = np.searchsorted(times, self.onsets)
        last = np.searchsorted(times, self.onsets + self.durations)
        stages = np.full(len(times), UNSCORED)
        for begin, end, stage in zip(first.tolist(), last.tolist(), self.stages, strict=True):
            if stage != UNSCORED:
                stages[begin:end] = stage
        return stages

    @property
    def grid_start(self) -> float:
        """The onset of the first epoch, in seconds.

        The first scored bout fixes the 30-second grid. This is the earliest time on that grid
        that has a label, which may be an unscored one.
        """
        first_scored = self.onsets[np.argmax(self.stages != UNSCORED)]
        epochs_before = (first_scored - self.onsets[0] + GRID_TOLERANCE_SECONDS) // EPOCH_SECONDS
        return float(first_scored - epochs_before * EPOCH_SECONDS)

    @property
    def end(self) -> float:
        """The time at which the last bout ends, in seconds."""
        return float((self.onsets + self.durations).max())

    def epochs(self) -> Stages:
        """Give one stage for each 30-second epoch, from `grid_start` to the last label.

        Returns:
            The stage at the middle of each epoch, `[epoch]`, with -1 for unscored.
        """
        return self.at(np.arange(self.grid_start + EPOCH_SECONDS / 2, self.end, EPOCH_SECONDS))


def seconds_of_day(clock: datetime) -> float:
    return clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6


def is_off_grid(seconds: Seconds, page: float = EPOCH_SECONDS) -> NDArray[np.bool_]:
    """Return whether each time lies over a second from the nearest multiple of `page` seconds."""
    return np.abs(seconds - np.round(seconds / page) * page) > GRID_TOLERANCE_SECONDS


def page_length_error(name: str, seconds: float) -> InputError:
    """Return the error for a hypnogram whose pages (scoring epochs) do not last 30 seconds."""
    return InputError(
        f"{name} is scored in {seconds:g}-second pages, which do not map onto 30-second epochs "
        "without making labels up. Convert or rescore it. If its times are not in seconds, say "
        "so in their heading, as in 'onset [min]'."
    )


def refuse_blank_lines(hypnogram: Hypnogram) -> InputError:
    """Return the error for a list of labels whose blank lines may or may not be epochs."""
    lines = listing((line for line, _ in hypnogram.blank_lines), 4)
    return InputError(
        f"{hypnogram.name}: line {lines} is blank, and may or may not be an epoch. Write ? for "
        "an unscored epoch, or remove the line."
    )
