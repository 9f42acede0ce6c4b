"""What every file format is opened as: headers now, samples on demand."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import printable
from stgraph_kd.io.hypnograms.hypnogram import Event, Hypnogram, from_events
from stgraph_kd.io.hypnograms.labels import parse_coding

Samples = NDArray[np.float32]

_MICROVOLTS_IN = {"": 1e6, "m": 1e3, "milli": 1e3, "n": 1e-3, "nano": 1e-3}
_MICROVOLTS_IN |= dict.fromkeys(("u", "\u03bc", "micro", "mikro", "mc", "mk"), 1.0)


def microvolts_in(unit: str) -> float | None:
    """How many microvolts `unit` is, or None if it is no voltage."""
    word = unicodedata.normalize("NFKC", unit).lower()
    match = re.fullmatch(r"(\w*?)v(?:o|ol|olts?)?", re.sub(r"[\s\[\]().]", "", word))
    return _MICROVOLTS_IN.get(match[1]) if match else None


@dataclass(frozen=True)
class Signal:
    """One stored signal."""

    label: str
    sfreq: float
    unit: str
    #: Returns a new array of all samples, in `unit`, with any gaps filled by zeros. Each format's
    #: module has one, such as `edf._load`.
    load: Callable[[], Samples]
    #: The least and greatest value that the file can hold, where the format has them.
    rails: tuple[float, float] | None = None
    #: The kind of channel, where the format states it.
    kind: str = ""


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

    def own_hypnogram(self, coding: str | None) -> Hypnogram | None:
        if self.stage_list:
            return self.stage_list(coding)
        return from_events(self.name, self.events(), parse_coding(coding))

    def note(self, doubt: str) -> None:
        if (text := printable(f"{self.name}: {doubt}")) not in self.notes:
            self.notes.append(text)
