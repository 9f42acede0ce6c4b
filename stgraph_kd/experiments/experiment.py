"""All that is settled before training: the nights, the splits, the networks and the folder."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from stgraph_kd.cache import file_digest
from stgraph_kd.config import Settings
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.splits import Split
from stgraph_kd.experiments.design import ROLES, Design, Role
from stgraph_kd.io.cohorts.history import History
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.runs import Run
from stgraph_kd.runs.folder import describe_nights
from stgraph_kd.sleep import UNSCORED
from stgraph_kd.training.hyperparameters import Hyperparameters

_DROPOUT_FOR_SEVERAL_MONTAGES = 0.5
_TEACHERS_OF_A_STUDY = 4


@dataclass(frozen=True, kw_only=True)
class Experiment:
    command: str
    data: list[Path]
    settings: Settings
    run: Run
    nights: list[PreparedNight]
    unlabelled: list[PreparedNight]
    #: For each channel, how it was asked for.
    requests: dict[str, str]
    teacher: Design
    student: Design
    #: For each method, the weights whose terms these networks cannot have, and why.
    unusable: dict[str, dict[str, str]]
    splits: list[Split]
    #: These nights and those of the earlier runs, and the part that each person had in those.
    history: History
    device: torch.device
    workers: int
    #: False in a folder that was begun before format 3, whose trainings go on as they began.
    has_current_defaults: bool
    #: Of the cohort as a whole. Each night has its own.
    doubts: tuple[str, ...]
    #: What results call the outside stagers. Empty if there are none.
    outside_name: str
    #: Whether the student would learn the teacher's graph through a head, for want of channels.
    has_graph_head: bool

    def design(self, role: Role) -> Design:
        return self.teacher if role == "teacher" else self.student

    def with_student_width(self, width: int | None) -> Experiment:
        return replace(self, student=self.student.with_spec(width=width)) if width else self

    @property
    def can_afford_more(self) -> bool:
        """Whether this is a study whose networks are cheap enough to train several, and longer."""
        designs = self.teacher, self.student
        is_cheap = not any(design.has_large_steps or design.adapter for design in designs)
        is_ours = self.has_current_defaults and not self.settings.paper
        return self.command == "tune" and is_cheap and is_ours

    @property
    def teachers(self) -> int:
        settings = self.settings
        if settings.teachers:
            return settings.teachers
        learns = Hyperparameters.from_settings(settings).knobs.get("feedback")
        if learns or "feedback" in getattr(settings, "space", ()) or not self.can_afford_more:
            return 1
        if self.teacher.is_trained:
            return sum(self.teacher.weights_of(k) is not None for k in range(_TEACHERS_OF_A_STUDY))
        return _TEACHERS_OF_A_STUDY

    @property
    def reference(self) -> str | None:
        """The outside stagers' name, if scores are against them for want of any scorer."""
        return None if self.nights[0].is_scored else self.outside_name

    @property
    def channel_dropout(self) -> float:
        if self.settings.channel_dropout is not None:
            return self.settings.channel_dropout
        montages = {frozenset(night.channels) for night in self.nights}
        return _DROPOUT_FOR_SEVERAL_MONTAGES if len(montages) > 1 else 0.0

    def nights_of(self, subjects: Collection[str]) -> list[PreparedNight]:
        return [night for night in self.nights if night.subject in subjects]

    def unlabelled_beside(self, train: Collection[str]) -> list[PreparedNight]:
        """The unlabelled nights of everyone who is not held out from this training."""
        held_out = {night.subject for night in self.nights} - set(train)
        return [
            night
            for night in self.unlabelled
            if night.subject not in held_out and night.source.part in (None, "train")
        ]

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What must be the same, beside the settings, for a command to resume in this folder."""
        nights = describe_nights(
            (night.source, mark, (night.content, night.kept, night.channels), _scorers(night))
            for mark, group in (("", self.nights), (", unlabelled", self.unlabelled))
            for night in group
        )
        listed = sorted({(n.subject, n.source.part) for n in self.nights if n.source.part})
        work: dict[str, Any] = {"nights": nights, "the manifest's split": listed or None}
        taught = [n.outside for n in self.nights + self.unlabelled if n.outside is not None]
        # A model's own last digits depend on the machine, so only files are compared.
        is_from_files = self.history.stager_files and not self.settings.pretrained
        of_files = taught if is_from_files else []
        of_files += [night.votes for night in self.nights if night.votes is not None]
        hashes = sorted(xxhash.xxh3_64_hexdigest(each.tobytes()) for each in of_files)
        work["the teacher's outputs"] = (
            xxhash.xxh32_hexdigest("".join(hashes).encode()) if hashes else None
        )
        for role in ROLES:
            design = self.design(role)
            work[f"the earlier {role}"] = design.weights and file_digest(design.weights)
            work[f"the {role}'s graph"] = None
            if neighbours := design.spec.neighbours:
                digest = xxhash.xxh32_hexdigest(repr(neighbours).encode())
                work[f"the {role}'s graph"] = f"{sum(map(len, neighbours))} edges ({digest})"
        return work


def _scorers(night: PreparedNight) -> Stages:
    return np.where(night.by_scorer, night.stages, UNSCORED)
