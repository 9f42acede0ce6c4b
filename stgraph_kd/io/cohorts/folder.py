"""A cohort's folder, and which of its files may hold a recording's labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stgraph_kd.errors import InputError
from stgraph_kd.io.cohorts.names import names_somebody, without_recording_suffix
from stgraph_kd.io.hypnograms.authors import COPY_ENDINGS, MODEL_ENDINGS, is_named_as_a_models
from stgraph_kd.io.hypnograms.formats import HYPNOGRAM_SUFFIXES, holds_a_models_stages

_LABEL_WORDS = (
    "hypnogram|hypno|hyp|stages?|stg|staging|sleepstages|scoring|sleepscoring|labels|annotations?|"
    f"events|nsrr|profusion|edf|bdf|rec|{MODEL_ENDINGS}|{COPY_ENDINGS}"
)
_LABEL_FOLDER = re.compile(r"hyp|stag|scor|label|annot|event|^(xml|txt|csv|rml)s?$", re.IGNORECASE)
_MODEL_FOLDER = re.compile(r"pred|auto|model|yasa|u-?sleep|gssc", re.IGNORECASE)


def _stems(recording: Path) -> list[str]:
    stem = recording.stem.lower()
    return list(dict.fromkeys((stem, without_recording_suffix(stem))))


def _by_folder(paths: Iterable[Path]) -> dict[Path, set[Path]]:
    index = defaultdict(set)
    for path in paths:
        index[path.parent].add(path)
    return dict(index)


def _is_unnamed_hypnogram(path: Path) -> bool:
    words = ("hypnogram", "hypno", "stages", "staging", "scoring")
    return path.stem.lower() in words and path.suffix.lower() in HYPNOGRAM_SUFFIXES


@dataclass(frozen=True)
class CohortFolder:
    root: Path
    recordings: list[Path]
    #: The files that are no recordings.
    others: list[Path]
    scorer: int = 1

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.others:
            index[path.name.lower()].append(path)
        return index

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.others:
            if path.suffix.lower() in HYPNOGRAM_SUFFIXES:
                stem = path.stem.lower()
                for each in {stem, re.sub(rf"([ ._-]({_LABEL_WORDS})){{1,2}}$", "", stem)}:
                    index[each].append(path)
        return index

    @cached_property
    def _recordings_by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.recordings:
            index[_stems(path)[-1]].append(path)
        return index

    @cached_property
    def _recordings_by_folder(self) -> dict[Path, set[Path]]:
        return _by_folder(self.recordings)

    @cached_property
    def _others_by_folder(self) -> dict[Path, set[Path]]:
        return _by_folder(self.others)

    def recordings_beside(self, recording: Path) -> set[Path]:
        return self._recordings_by_folder.get(recording.parent, set())

    def others_beside(self, recording: Path) -> set[Path]:
        return self._others_by_folder.get(recording.parent, set())

    def find_beside(self, recording: Path, *names: str) -> Path | None:
        """The first of `names` that lies beside `recording`, in any letter case."""
        found = (path for name in names for path in self._by_name.get(name.lower(), ()))
        return next((path for path in found if path.parent == recording.parent), None)

    def find_anywhere(self, name: str) -> list[Path]:
        return self._by_name.get(name.lower(), [])

    def find_by_name(self, recording: Path, *names: str) -> Path | None:
        """The first of `names` that is this recording's, wherever it lies."""
        for name in names:
            if found := self._own(recording, self._by_name.get(name.lower(), ())):
                return only_one(recording, found)
        return None

    def find_by_pattern(self, recording: Path, pattern: str) -> Path | None:
        """For a cohort whose names are one night's wherever they lie."""
        found = [path for path in self.others if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        return only_one(recording, _nearest(recording, found))

    def model_files(self, recording: Path) -> tuple[Path, ...]:
        """For a recording whose layout gives it no hypnogram."""
        own = (path for path in self._namesakes(recording) if self._may_belong(recording, path))
        return tuple(filter(holds_a_models_stages, own))

    def _namesakes(self, recording: Path) -> list[Path]:
        stems = _stems(recording)
        return list(dict.fromkeys(path for stem in stems for path in self._by_stem.get(stem, ())))

    def find_by_stem(self, recording: Path) -> tuple[Path | None, tuple[Path, ...]]:
        """The recording's hypnogram, and the files of stagers, which must not hide it."""
        found = self._namesakes(recording)
        unnamed = []
        if len(self.recordings_beside(recording)) == 1:
            unnamed = sorted(filter(_is_unnamed_hypnogram, self.others_beside(recording)))
        # A lone file has nothing to hide. Its author is seen when it is read.
        has_rivals = len(found) + len(unnamed) > 1
        of_models = list(
            filter(holds_a_models_stages if has_rivals else is_named_as_a_models, found)
        )
        own = self._own(recording, [path for path in found if path not in of_models]) or unnamed
        # A JSON file beside another hypnogram describes the recording.
        hypnogram = only_one(recording, [p for p in own if p.suffix.lower() != ".json"] or own)
        return hypnogram, tuple(path for path in of_models if self._may_belong(recording, path))

    def _own(self, recording: Path, candidates: Collection[Path]) -> list[Path]:
        """Of files with its name, those that cannot be another recording's."""
        neighbours = self.others_beside(recording)
        if beside := [path for path in candidates if path in neighbours]:
            return beside
        found = _nearest(recording, [c for c in candidates if self._may_belong(recording, c)])
        for path in found:
            for rival in self._recordings_by_stem[_stems(recording)[-1]]:
                is_as_near = _distance(rival, path) <= _distance(recording, path)
                if (
                    rival.parent != recording.parent
                    and is_as_near
                    and self._may_belong(rival, path)
                ):
                    raise InputError(
                        f"{path} may be the hypnogram of {recording} or of {rival}. Put it beside "
                        "its own, or write a manifest."
                    )
        return found

    def _may_belong(self, recording: Path, labels: Path) -> bool:
        """Labels elsewhere lie in a folder for labels, or have a name that only one night has."""
        if labels.parent == recording.parent:
            return True
        namesakes = self._recordings_by_stem[_stems(recording)[-1]]
        theirs = set(labels.parent.parts) - set(recording.parent.parts)
        ours = set(recording.parent.parts) - set(labels.parent.parts)
        is_for_others = labels.parent in self._recordings_by_folder or (
            _numbers(theirs) and _numbers(ours) and _numbers(theirs) != _numbers(ours)
        )
        if is_for_others or any(map(_MODEL_FOLDER.search, theirs)):
            return False
        is_unique = all(each.parent == recording.parent for each in namesakes)
        is_unique = is_unique and names_somebody(recording.stem)
        return is_unique or all(map(_LABEL_FOLDER.search, theirs))


def _numbers(folders: Iterable[str]) -> set[int]:
    return {int(number) for folder in folders for number in re.findall(r"\d+", folder)}


def _distance(recording: Path, labels: Path) -> int:
    return len(set(recording.parent.parts) ^ set(labels.parent.parts))


def _nearest(recording: Path, found: list[Path]) -> list[Path]:
    least = min((_distance(recording, path) for path in found), default=0)
    return [path for path in found if _distance(recording, path) == least]


def only_one(recording: Path, found: list[Path]) -> Path | None:
    if len(found) > 1:
        names = " and ".join(map(str, found))
        raise InputError(
            f"{recording} has several hypnograms: {names}. Keep one, or write a manifest."
        )
    return next(iter(found), None)
