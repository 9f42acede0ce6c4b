"""What weights have seen: the nights, each person's part in the split, and their naming."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stgraph_kd.io.cohorts.source import Part, SubjectName
from stgraph_kd.io.cohorts.subjects import NightIdentity, find_with_pattern

# Whoever was trained on anywhere counts as trained on.
_EXPOSURE: tuple[Part, ...] = ("test", "validation", "train")


@dataclass(frozen=True)
class SubjectHistory:
    #: Their `known_as` is the subject.
    identities: list[NightIdentity] = field(default_factory=list)
    #: By subject. One who is absent has had no part yet.
    parts: dict[str, Part] = field(default_factory=dict)
    #: Each `--subject-pattern` that named them.
    patterns: tuple[str, ...] = ()
    #: Digests of the files that were given as a stager's, which no later command may test against.
    stager_files: frozenset[str] = frozenset()

    @property
    def seen(self) -> set[str]:
        """The subjects who trained the weights or chose among them."""
        return {subject for subject, part in self.parts.items() if part != "test"}

    def merged_with(self, other: SubjectHistory) -> SubjectHistory:
        """Merge two runs' histories. Namesakes stay apart until `identify_subjects` joins them."""
        taken = {night.known_as for night in self.identities}
        names = {}
        for subject in sorted({night.known_as for night in other.identities}):
            names[subject] = subject
            while names[subject] in taken:
                names[subject] += "'"
            taken.add(names[subject])
        return SubjectHistory(
            self.identities + [replace(n, known_as=names[n.known_as]) for n in other.identities],
            self.parts | {names[subject]: part for subject, part in other.parts.items()},
            tuple(dict.fromkeys(self.patterns + other.patterns)),
            self.stager_files | other.stager_files,
        )

    def with_pattern(self, pattern: str | None) -> SubjectHistory:
        """A new pattern names the earlier nights too, where it fits their files."""
        if pattern is None or pattern in self.patterns:
            return self
        identities = []
        for night in self.identities:
            if text := find_with_pattern(pattern, night.path):
                scope = night.names[0].scope if night.names else ""
                night = replace(night, names=(*night.names, SubjectName(scope, text)))
            identities.append(night)
        return replace(self, identities=identities, patterns=(*self.patterns, pattern))

    def with_nights(
        self, nights: Sequence[NightIdentity], subjects: Sequence[str]
    ) -> SubjectHistory:
        """With new nights. `subjects` names those, and then the ones that were here before."""
        identities = [
            replace(night, known_as=subject, path=Path(night.path.name))
            for night, subject in zip([*nights, *self.identities], subjects, strict=True)
        ]
        history = replace(self, identities=list(dict.fromkeys(identities)), parts={})
        for night, subject in zip(self.identities, subjects[len(nights) :], strict=True):
            if part := self.parts.get(night.known_as):
                _expose(history.parts, subject, part)
        return history

    def with_parts(self, parts: Mapping[str, Part]) -> SubjectHistory:
        """Once weights have given these subjects these parts. Those without any are forgotten."""
        merged = dict(self.parts)
        for subject, part in parts.items():
            _expose(merged, subject, part)
        identities = [night for night in self.identities if night.known_as in merged]
        return replace(self, identities=identities, parts=merged)


def _expose(parts: dict[str, Part], subject: str, part: Part) -> None:
    parts[subject] = max(parts.get(subject, part), part, key=_EXPOSURE.index)
