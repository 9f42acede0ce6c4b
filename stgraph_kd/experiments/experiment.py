"""All that is settled before training: the nights, the splits, the networks and the folder."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash

from stgraph_kd.cache import file_digest
from stgraph_kd.config import Settings
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.splits import Split
from stgraph_kd.experiments.design import ROLES, Design, Role
from stgraph_kd.runs import Run, Seen
from stgraph_kd.runs.seen import NightIdentity

_DROPOUT_FOR_SEVERAL_MONTAGES = 0.5


def identity(night: PreparedNight) -> NightIdentity:
    return NightIdentity(night.subject, night.source.scope, night.content)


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
    #: Whom the weights of earlier runs have seen.
    inherited: Seen
    device: torch.device
    workers: int

    def design(self, role: Role) -> Design:
        return self.teacher if role == "teacher" else self.student

    @property
    def channel_dropout(self) -> float:
        if self.settings.channel_dropout is not None:
            return self.settings.channel_dropout
        montages = {frozenset(night.channels) for night in self.nights}
        return _DROPOUT_FOR_SEVERAL_MONTAGES if len(montages) > 1 else 0.0

    def nights_of(self, subjects: Collection[str]) -> list[PreparedNight]:
        return [night for night in self.nights if night.subject in subjects]

    def unlabelled_beside(self, train: Collection[str]) -> list[PreparedNight]:
        """The unlabelled nights that are new, and that belong to nobody held out.

        A name is matched in any cohort, and within a file's name where nothing else names the
        subject: losing an unlabelled night costs little, and a leak costs the result.
        """
        held = [night for night in self.nights if night.subject not in train]
        names = {identity(night).person[1].lower() for night in held}
        held_contents = {night.content for night in held}
        names |= {
            identity(n).person[1].lower() for n in self.unlabelled if n.content in held_contents
        }
        inside = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, names))})(?![0-9])")
        known = {night.content for night in self.nights}
        return [
            night
            for night in self.unlabelled
            if night.content not in known
            and identity(night).person[1].lower() not in names
            and not (
                names and night.source.file_is_subject and inside.search(night.subject.lower())
            )
        ]

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What must be the same, beside the settings, for a command to resume in this folder."""
        work: dict[str, Any] = {"nights": {}}
        for mark, nights in (("", self.nights), (", unlabelled", self.unlabelled)):
            for night in nights:
                name = f"{night.source.recording.name} of {night.subject}{mark}"
                facts = repr((night.content, night.kept, night.channels)).encode()
                work["nights"][name] = xxhash.xxh3_64_hexdigest(facts + night.stages.tobytes())
        for role in ROLES:
            design = self.design(role)
            work[f"the earlier {role}"] = design.weights and file_digest(design.weights)
            work[f"the {role}'s graph"] = None
            if neighbours := design.spec.neighbours:
                digest = xxhash.xxh32_hexdigest(repr(neighbours).encode())
                work[f"the {role}'s graph"] = f"{sum(map(len, neighbours))} edges ({digest})"
        return work
