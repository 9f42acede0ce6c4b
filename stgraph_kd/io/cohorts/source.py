"""Where one night of a cohort lies, and whose it is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from stgraph_kd.errors import InputError
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.night import OpenNight, open_night


@dataclass(frozen=True)
class Source:
    recording: Path
    #: None where the stages are in the recording, or where there are none.
    hypnogram: Path | None
    subject: str
    layout: str
    #: The cohort within which `subject` is one person. Empty where it is that anywhere.
    scope: str = ""
    #: The nights that share a montage and get a score of their own.
    cohort: str = ""
    coding: str | None = None
    #: Minutes of wake that this cohort's literature keeps around sleep, if it trims.
    usual_wake_minutes: float | None = None
    #: True where nothing names the person, so that the file has to stand for one.
    file_is_subject: bool = False
    #: True for a recording whose only stages are a model's, which are no labels.
    model_scored: bool = False
    #: Why the night cannot be used, if finding it already showed that.
    fault: str = ""

    def open(self, *, labelled: bool = True) -> OpenNight:
        if self.fault:
            raise InputError(self.fault)
        return open_night(self.recording, self.hypnogram, self.coding, labelled=labelled)


class ScoredNight(Protocol):
    """What results need of a night, whether or not its samples have been prepared."""

    @property
    def source(self) -> Source: ...

    @property
    def kept(self) -> slice:
        """The epochs that are left after trimming."""

    @property
    def stages(self) -> Stages:
        """Of those epochs."""

    @property
    def wake_minutes(self) -> float | None:
        """The minutes of wake that trimming kept, or None if it kept all."""
