"""Remember which subjects a network was trained, validated and tested on, across runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stgraph_kd.io.cohorts.source import Part, SubjectName
from stgraph_kd.io.cohorts.subjects import NightIdentity, find_with_pattern

# Whoever was trained on anywhere counts as trained on.
_PARTS_BY_EXPOSURE: tuple[Part, ...] = ("test", "validation", "train")


@dataclass(frozen=True)
class SubjectHistory:
    """The nights that earlier runs used, and each subject's part in their splits."""

    #: The nights. Each one's `known_as` names its subject.
    identities: list[NightIdentity] = field(default_factory=list)
    #: Each subject's part. A subject who is absent has not been in any split yet.
    parts: dict[str, Part] = field(default_factory=dict)
    #: Every `--subject-pattern` that was used to name the subjects.
    patterns: tuple[str, ...] = ()
    #: Digests of the files that were given as a stager's, which no later command may test against.
    stager_files: frozenset[str] = frozenset()

    @property
    def seen(self) -> set[str]:
        """The subjects on whom the weights were trained or validated."""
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
        """Return the history with the names added that a new pattern finds in its file names."""
        if pattern is None or pattern in self.patterns:
            return self
        identities = []
        for night in self.identities:
            text = find_with_pattern(pattern, night.path)
            if text:
                scope = night.names[0].scope if night.names else ""
                night = replace(night, names=(*night.names, SubjectName(scope, text)))
            identities.append(night)
        return replace(self, identities=identities, patterns=(*self.patterns, pattern))

    def with_nights(
        self, nights: Sequence[NightIdentity], subjects: Sequence[str]
    ) -> SubjectHistory:
        """Return the history with `nights` added. `subjects` names those, then the earlier ones."""
        identities = [
            replace(night, known_as=subject, path=Path(night.path.name))
            for night, subject in zip([*nights, *self.identities], subjects, strict=True)
        ]
        history = replace(self, identities=list(dict.fromkeys(identities)), parts={})
        for night, subject in zip(self.identities, subjects[len(nights) :], strict=True):
            if night.known_as in self.parts:
                _keep_most_exposed_part(history.parts, subject, self.parts[night.known_as])
        return history

    def with_parts(self, parts: Mapping[str, Part]) -> SubjectHistory:
        """Return the history with a new split added, and without subjects who are in no split."""
        merged = dict(self.parts)
        for subject, part in parts.items():
            _keep_most_exposed_part(merged, subject, part)
        identities = [night for night in self.identities if night.known_as in merged]
        return replace(self, identities=identities, parts=merged)


def _keep_most_exposed_part(parts: dict[str, Part], subject: str, part: Part) -> None:
    """Record a subject's set in `parts`. Train overrides validation, which overrides test."""
    parts[subject] = max(parts.get(subject, part), part, key=_PARTS_BY_EXPOSURE.index)
