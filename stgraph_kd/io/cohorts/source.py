"""Describe where the files of one night lie, and whose night it is."""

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
    #: The data set within which `text` names one person. It is empty if the name holds everywhere.
    scope: str
    text: str


def subject_names(subject: str | None, scope: str = "") -> tuple[SubjectName, ...]:
    return (SubjectName(printable(scope), printable(subject)),) if subject else ()


@dataclass(frozen=True)
class NightSource:
    """The files of one night, and its subject. `find_nights` returns one for each night."""

    #: The file of signals or features.
    recording: Path
    #: The file of stages, or None if the stages are in the recording or there are none.
    hypnogram: Path | None
    #: How the night was recognised, such as `"Sleep-EDF"` or `"manifest"`.
    layout: str
    #: Every name that the subject is given. Without any, the file counts as a subject of its own.
    names: tuple[SubjectName, ...] = ()
    #: The subject's one name, which is set once all nights have been compared.
    subject: str = ""
    #: The part of the split that a manifest assigns the subject to, if any.
    part: Part | None = None
    #: The name of the cohort, whose nights share a montage and get a score of their own.
    cohort: str = ""
    #: What the hypnogram's integer labels mean, in the form that `read_night` takes.
    coding: str | None = None
    #: Minutes of wake that this cohort's literature keeps around sleep, if it trims.
    usual_wake_minutes: float | None = None
    #: True for a recording whose only stages are a model's, which are no labels.
    model_scored: bool = False
    #: Files of a model's stages that were found with the recording. They are never its hypnogram.
    model_files: tuple[Path, ...] = ()
    #: Each scorer's name and hypnogram, if the night has several scorers.
    scorers: tuple[tuple[str, Path], ...] = ()
    #: Why the layout skips the file unless it is given by name, worded to follow "Left out, since".
    skip_reason: str = ""
    #: Other devices' recordings of the same night, such as a headband's.
    companions: tuple[Path, ...] = ()
    #: Whether this is another night's companion, which is skipped unless it is given by name.
    is_companion: bool = False
    #: Why the night cannot be used, if finding it already showed that.
    fault: str = ""

    @property
    def name(self) -> str:
        """The night's name in results, which is the recording's file name without its suffix."""
        return printable(self.recording.stem)

    @property
    def absolute_path(self) -> Path:
        """The recording's absolute path for display, with bytes that are not UTF-8 replaced."""
        return Path(printable(str(self.recording.absolute())))

    @property
    def files(self) -> list[Path]:
        """The recording, and all its hypnograms, companions and files of a model's stages."""
        of_scorers = (path for _, path in self.scorers)
        named = self.recording, self.hypnogram, *self.companions, *self.model_files, *of_scorers
        return list(dict.fromkeys(filter(None, named)))

    def open(self, *, labelled: bool = True, labels: Hypnogram | None = None) -> OpenNight:
        """Read the night's headers and labels, but not yet its samples.

        Args:
            labelled: Whether to read the labels from their file.
            labels: The night's hypnogram, if it has been read already.

        Returns:
            An `OpenNight`, whose `stages` are `[epoch]` and whose `read` loads the samples.
        """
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
        """The stages of the kept epochs."""

    @property
    def by_scorer(self) -> NDArray[np.bool_]:
        """For each kept epoch, whether its stage is a scorer's, and not a model's."""

    @property
    def wake_minutes(self) -> float | None:
        """The minutes of wake that trimming kept, or None if it kept all."""
