"""The `Recording` that every file format is opened as. Its samples are read only on demand."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import date, datetime

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import printable
from stgraph_kd.io.hypnograms.events import Event, hypnogram_from_events
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram
from stgraph_kd.io.hypnograms.labels import parse_coding

Samples = NDArray[np.float32]

#: The first day that EDF can hold. Programs write it where the date is unknown or anonymised.
UNKNOWN_DATE = date(1985, 1, 1)

_FEW_CHANNELS = 16
_LEAST_SPREAD_MICROVOLTS = 1.5
_MICROVOLTS_IN = {"": 1e6, "m": 1e3, "milli": 1e3, "n": 1e-3, "nano": 1e-3}
_MICROVOLTS_IN |= dict.fromkeys(("u", "\u03bc", "micro", "mikro", "mc", "mk"), 1.0)


def microvolts_in(unit: str) -> float | None:
    """Return how many microvolts one `unit` is, or None if it is no voltage."""
    if unit == "NV":  # UCDDB's "normalised value". Nanovolts are nV.
        return None
    word = unicodedata.normalize("NFKC", unit).lower()
    match = re.fullmatch(r"(\w*?)v(?:o|ol|olts?)?", re.sub(r"[\s\[\]().]", "", word))
    return _MICROVOLTS_IN.get(match[1]) if match else None


def guess_microvolts(spread: float) -> float:
    """Guess how many microvolts a signal's unit is, from the `spread` of percentiles 5 to 95.

    Units lie a factor of 1,000 apart, so only one of them gives it the size that EEG has.
    """
    if spread <= 0:
        return 1.0
    return 1000.0 ** math.ceil(math.log(_LEAST_SPREAD_MICROVOLTS / spread, 1000))


def stated_kinds(types: Sequence[str]) -> list[str]:
    """Return the `Signal.kind` of each channel from its type in MNE or BIDS."""
    names = [name.lower().replace("heog", "eog").replace("veog", "eog") for name in types]
    # EEG is the default type, so it is believed only where some channel has another.
    is_typed = bool({"eog", "emg", "ecg"} & set(names))
    kinds = {"eeg": "eeg" if is_typed else "", "eog": "eog", "emg": "emg"}
    kinds |= dict.fromkeys(("misc", "bio"), "misc") | dict.fromkeys(("", "n/a"), "")
    return [kinds.get(name, "other") for name in names]


@dataclass(frozen=True)
class Signal:
    """One stored signal."""

    label: str
    sfreq: float
    unit: str
    #: Returns a slice of the samples as a new array, in `unit`, with any gaps filled by zeros. As
    #: with any slice, it is shorter at the end. `edf._load_samples` is one such function.
    load: Callable[[slice], Samples]
    #: The least and greatest value that the file can hold, where the format has them.
    rails: tuple[float, float] | None = None
    #: Where the format states it: "eeg", "eog", "emg", "misc", or "other" for the heart and so on.
    kind: str = ""
    #: The usual name for a label that is particular to one cohort, such as "Chin" for ISRUC's "X1".
    alias: str = ""
    #: The quantisation step in `unit`, where the format has one.
    step: float = 0.0
    #: False where a part costs as much to load as the whole.
    is_seekable: bool = True
    #: In a night that is joined from several files, which one it is from. The first is 0.
    file: int = 0
    is_marked_bad: bool = False


@dataclass
class Recording:
    """A file's signals and header, and the warnings that collect while it is read."""

    name: str
    signals: list[Signal]
    #: The duration in seconds, gaps included.
    duration: float
    #: The date and time of the first sample, if the file states them.
    clock: datetime | None = None
    #: The start and end, in seconds, of each stretch without data.
    gaps: list[tuple[float, float]] = field(default_factory=list)
    #: Reads the annotations in the file itself.
    events: Callable[[], Iterable[Event]] = tuple
    #: Reads the stages of a format that stores them as a list, given the user's coding.
    stage_list: Callable[[str | None], Hypnogram | None] | None = None
    #: Epochs that the provider is known to have cut from the end.
    epochs_cut: int = 0
    #: Warnings about what is doubtful but readable.
    notes: list[str] = field(default_factory=list)
    #: Messages that are worth showing, but are no warnings.
    remarks: list[str] = field(default_factory=list)
    #: Gives a context in which the file stays open, so that signals load faster but use memory.
    kept_open: Callable[[], AbstractContextManager[None]] = nullcontext

    def for_reading(self, channels: int) -> AbstractContextManager[None]:
        """Return a context that keeps the file open if many channels are to be read."""
        # To open a wide file anew for each of its signals takes longer than all the rest.
        return self.kept_open() if channels > _FEW_CHANNELS else nullcontext()

    def own_hypnogram(self, coding: str | None) -> Hypnogram | None:
        """Return the stages that are stored in the recording itself, or None if it has none."""
        if self.stage_list:
            hypnogram = self.stage_list(coding)
        else:
            hypnogram = hypnogram_from_events(self.name, self.events(), parse_coding(coding))
        return hypnogram and hypnogram.with_dialect("the recording's own stages")

    def note(self, doubt: str, *, is_doubt: bool = True) -> None:
        """Add a message to `notes`, or to `remarks` if it is no doubt, unless it is there."""
        notes = self.notes if is_doubt else self.remarks
        text = printable(f"{self.name}: {doubt}")
        if text not in notes:
            notes.append(text)
