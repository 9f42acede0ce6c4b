"""What every file format is opened as: headers now, samples on demand."""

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
from stgraph_kd.io.hypnograms.events import Event, from_events
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram
from stgraph_kd.io.hypnograms.labels import parse_coding

Samples = NDArray[np.float32]

#: The first day that EDF can hold, which writers give where they know or tell no other.
UNKNOWN_DATE = date(1985, 1, 1)

_FEW_CHANNELS = 16
_LEAST_SPREAD_MICROVOLTS = 1.5
_MICROVOLTS_IN = {"": 1e6, "m": 1e3, "milli": 1e3, "n": 1e-3, "nano": 1e-3}
_MICROVOLTS_IN |= dict.fromkeys(("u", "\u03bc", "micro", "mikro", "mc", "mk"), 1.0)


def microvolts_in(unit: str) -> float | None:
    """How many microvolts `unit` is, or None if it is no voltage."""
    if unit == "NV":  # UCDDB's "normalised value". Nanovolts are nV.
        return None
    word = unicodedata.normalize("NFKC", unit).lower()
    match = re.fullmatch(r"(\w*?)v(?:o|ol|olts?)?", re.sub(r"[\s\[\]().]", "", word))
    return _MICROVOLTS_IN.get(match[1]) if match else None


def guess_microvolts(spread: float) -> float:
    """Guess how many microvolts a signal's unit is, from its 5th to 95th percentile.

    Units lie a factor of 1,000 apart, so only one of them gives it the size that EEG has.
    """
    if spread <= 0:
        return 1.0
    return 1000.0 ** math.ceil(math.log(_LEAST_SPREAD_MICROVOLTS / spread, 1000))


def stated_kinds(types: Sequence[str]) -> list[str]:
    """From the channel types of MNE or BIDS."""
    names = [each.lower().replace("heog", "eog").replace("veog", "eog") for each in types]
    # What nobody has typed is called EEG, so that says something only beside other types.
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
    #: Returns a new array of these samples, in `unit`, with any gaps filled by zeros. As with any
    #: slice, it is shorter at the end. Each format's module has one, such as `edf._load`.
    load: Callable[[slice], Samples]
    #: The least and greatest value that the file can hold, where the format has them.
    rails: tuple[float, float] | None = None
    #: Where the format states it: "eeg", "eog", "emg", "misc", or "other" for the heart and so on.
    kind: str = ""
    #: What the label means, where it does so in one cohort only.
    alias: str = ""
    #: The difference between two values that the file can hold, where the format has one.
    step: float = 0.0
    #: False where a part costs as much to load as the whole.
    is_seekable: bool = True
    #: In a night that is joined from several files, which one it is from. The first is 0.
    file: int = 0
    is_marked_bad: bool = False


@dataclass
class Recording:
    name: str
    signals: list[Signal]
    duration: float
    clock: datetime | None = None
    #: From and to, in seconds, of stretches without data.
    gaps: list[tuple[float, float]] = field(default_factory=list)
    #: Reads the annotations in the file itself.
    events: Callable[[], Iterable[Event]] = tuple
    #: Reads the stages of a format that stores them as a list, given the user's coding.
    stage_list: Callable[[str | None], Hypnogram | None] | None = None
    #: Epochs that the provider is known to have cut from the end.
    epochs_cut: int = 0
    #: What is doubtful but readable.
    notes: list[str] = field(default_factory=list)
    #: What is worth saying, but no reason for a warning.
    remarks: list[str] = field(default_factory=list)
    #: Within this, signals load faster, and what has been read stays in memory while there is room.
    kept_open: Callable[[], AbstractContextManager[None]] = nullcontext

    def for_reading(self, channels: int) -> AbstractContextManager[None]:
        """To open a wide file anew for each of its signals takes longer than all the rest."""
        return self.kept_open() if channels > _FEW_CHANNELS else nullcontext()

    def own_hypnogram(self, coding: str | None) -> Hypnogram | None:
        if self.stage_list:
            hypnogram = self.stage_list(coding)
        else:
            hypnogram = from_events(self.name, self.events(), parse_coding(coding))
        return hypnogram and hypnogram.with_dialect("the recording's own stages")

    def note(self, doubt: str, *, is_doubt: bool = True) -> None:
        notes = self.notes if is_doubt else self.remarks
        if (text := printable(f"{self.name}: {doubt}")) not in notes:
            notes.append(text)
