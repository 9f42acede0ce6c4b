"""Where one night of a cohort lies, and whose it is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, printable
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram, Stages
from stgraph_kd.io.night import OpenNight, open_night

Part = Literal["train", "validation", "test"]


class SubjectName(NamedTuple):
    #: The data set within which `text` is one person. Empty where it is that anywhere.
    scope: str
    text: str


def subject_names(subject: str | None, scope: str = "") -> tuple[SubjectName, ...]:
    return (SubjectName(printable(scope), printable(subject)),) if subject else ()


@dataclass(frozen=True)
class NightSource:
    recording: Path
    #: None where the stages are in the recording, or where there are none.
    hypnogram: Path | None
    layout: str
    #: What the person is called. Empty where nothing says, so that the file has to stand for one.
    names: tuple[SubjectName, ...] = ()
    #: The person, once `identify_subjects` has seen all nights together.
    subject: str = ""
    #: Where a manifest puts that person.
    part: Part | None = None
    #: The nights that share a montage and get a score of their own.
    cohort: str = ""
    coding: str | None = None
    #: Minutes of wake that this cohort's literature keeps around sleep, if it trims.
    usual_wake_minutes: float | None = None
    #: True for a recording whose only stages are a model's, which are no labels.
    model_scored: bool = False
    #: Stagers' files that were found with it. They are never its hypnogram.
    model_files: tuple[Path, ...] = ()
    #: Where several scored it, each one's name and hypnogram.
    scorers: tuple[tuple[str, Path], ...] = ()
    #: Why its cohort's layout leaves it out, unless the file is given by name. Said of several.
    skip_reason: str = ""
    #: Other devices' recordings of the same night, such as a headband's.
    companions: tuple[Path, ...] = ()
    #: True for such a recording itself, which is no night unless it is given by name.
    is_companion: bool = False
    #: Why the night cannot be used, if finding it already showed that.
    fault: str = ""

    @property
    def name(self) -> str:
        """What results call the night."""
        return printable(self.recording.stem)

    @property
    def absolute_path(self) -> Path:
        return Path(printable(str(self.recording.absolute())))

    @property
    def files(self) -> list[Path]:
        """All that it names."""
        of_scorers = (path for _, path in self.scorers)
        named = self.recording, self.hypnogram, *self.companions, *self.model_files, *of_scorers
        return list(dict.fromkeys(filter(None, named)))

    def open(self, *, labelled: bool = True, labels: Hypnogram | None = None) -> OpenNight:
        """`labels` is its hypnogram, if that has been read already."""
        if self.fault:
            raise InputError(self.fault)
        return open_night(self.recording, labels or self.hypnogram, self.coding, labelled=labelled)


class ScoredNight(Protocol):
    """What results need of a night, whether or not its samples have been prepared."""

    @property
    def source(self) -> NightSource: ...

    @property
    def kept(self) -> slice:
        """The epochs that are left after trimming."""

    @property
    def stages(self) -> Stages:
        """Of those epochs."""

    @property
    def by_scorer(self) -> NDArray[np.bool_]:
        """For each of those epochs, whether its stage is a scorer's, and not a model's."""

    @property
    def wake_minutes(self) -> float | None:
        """The minutes of wake that trimming kept, or None if it kept all."""
