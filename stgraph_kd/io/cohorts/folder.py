"""Index the files of a cohort's folder, and find those that hold a recording's labels."""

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


def _stem_variants(recording: Path) -> list[str]:
    """Return a recording's lower-case stem, and last the stem without an ending like `-psg`."""
    stem = recording.stem.lower()
    return list(dict.fromkeys((stem, without_recording_suffix(stem))))


def _group_by_folder(paths: Iterable[Path]) -> dict[Path, set[Path]]:
    index = defaultdict(set)
    for path in paths:
        index[path.parent].add(path)
    return dict(index)


def _is_generic_hypnogram(path: Path) -> bool:
    """Return whether a file is named like `hypnogram.txt`, and so after no recording."""
    words = ("hypnogram", "hypno", "stages", "staging", "scoring")
    return path.stem.lower() in words and path.suffix.lower() in HYPNOGRAM_SUFFIXES


@dataclass(frozen=True)
class CohortFolder:
    root: Path
    recordings: list[Path]
    #: All files that are not recordings.
    others: list[Path]
    #: Which of ISRUC's two scorers gives the labels.
    scorer: int = 1

    @cached_property
    def _others_by_name(self) -> dict[str, list[Path]]:
        """The files that are not recordings, by their lower-case name."""
        index = defaultdict(list)
        for path in self.others:
            index[path.name.lower()].append(path)
        return index

    @cached_property
    def _hypnograms_by_stem(self) -> dict[str, list[Path]]:
        """Possible hypnograms by lower-case stem, with and without endings such as `_stages`."""
        index = defaultdict(list)
        for path in self.others:
            if path.suffix.lower() in HYPNOGRAM_SUFFIXES:
                stem = path.stem.lower()
                for key in {stem, re.sub(rf"([ ._-]({_LABEL_WORDS})){{1,2}}$", "", stem)}:
                    index[key].append(path)
        return index

    @cached_property
    def _recordings_by_stem(self) -> dict[str, list[Path]]:
        """The recordings by their lower-case stem without an ending such as `-psg`."""
        index = defaultdict(list)
        for path in self.recordings:
            index[_stem_variants(path)[-1]].append(path)
        return index

    @cached_property
    def _recordings_by_folder(self) -> dict[Path, set[Path]]:
        return _group_by_folder(self.recordings)

    @cached_property
    def _others_by_folder(self) -> dict[Path, set[Path]]:
        """The files that are not recordings, by their folder."""
        return _group_by_folder(self.others)

    def recordings_beside(self, recording: Path) -> set[Path]:
        """Return the recordings in the same folder, `recording` itself included."""
        return self._recordings_by_folder.get(recording.parent, set())

    def others_beside(self, recording: Path) -> set[Path]:
        return self._others_by_folder.get(recording.parent, set())

    def find_beside(self, recording: Path, *names: str) -> Path | None:
        """Return the first of `names` that lies beside `recording`, in any letter case."""
        paths = (path for name in names for path in self._others_by_name.get(name.lower(), ()))
        return next((path for path in paths if path.parent == recording.parent), None)

    def find_anywhere(self, name: str) -> list[Path]:
        return self._others_by_name.get(name.lower(), [])

    def find_by_name(self, recording: Path, *names: str) -> Path | None:
        """Return the first of `names` that belongs to this recording, in whichever folder."""
        for name in names:
            paths = self._closest_label_files(recording, self.find_anywhere(name))
            if paths:
                return only_one(recording, paths)
        return None

    def find_by_pattern(self, recording: Path, pattern: str) -> Path | None:
        """Return the nearest file whose name matches, for cohorts with unique names for nights."""
        paths = [path for path in self.others if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        return only_one(recording, _nearest(recording, paths))

    def model_files(self, recording: Path) -> tuple[Path, ...]:
        """Return the files that are named after a recording and hold a model's stages for it."""
        namesakes = self._hypnograms_named_after(recording)
        belonging = (path for path in namesakes if self._may_belong(recording, path))
        return tuple(filter(holds_a_models_stages, belonging))

    def _hypnograms_named_after(self, recording: Path) -> list[Path]:
        """Return the possible hypnograms with a recording's stem, with or without its `-psg`."""
        index = self._hypnograms_by_stem
        paths = (path for stem in _stem_variants(recording) for path in index.get(stem, ()))
        return list(dict.fromkeys(paths))

    def find_by_stem(self, recording: Path) -> tuple[Path | None, tuple[Path, ...]]:
        """Return the hypnogram named after a recording, and the files of a model's stages."""
        namesakes = self._hypnograms_named_after(recording)
        generic = []
        if len(self.recordings_beside(recording)) == 1:
            generic = sorted(filter(_is_generic_hypnogram, self.others_beside(recording)))
        # A lone file cannot hide a scorer's, so it is not opened here to see who made it.
        has_rivals = len(namesakes) + len(generic) > 1
        is_a_models = holds_a_models_stages if has_rivals else is_named_as_a_models
        of_models = list(filter(is_a_models, namesakes))
        of_scorers = [path for path in namesakes if path not in of_models]
        candidates = self._closest_label_files(recording, of_scorers) or generic
        # A JSON file beside another hypnogram describes the recording.
        without_json = [path for path in candidates if path.suffix.lower() != ".json"]
        hypnogram = only_one(recording, without_json or candidates)
        return hypnogram, tuple(path for path in of_models if self._may_belong(recording, path))

    def _closest_label_files(self, recording: Path, candidates: Collection[Path]) -> list[Path]:
        """Return the candidates nearest to a recording. Refuse one that may be another's."""
        neighbours = self.others_beside(recording)
        beside = [path for path in candidates if path in neighbours]
        if beside:
            return beside
        nearest = _nearest(recording, [c for c in candidates if self._may_belong(recording, c)])
        for path in nearest:
            for rival in self._recordings_by_stem[_stem_variants(recording)[-1]]:
                is_elsewhere = rival.parent != recording.parent
                is_as_near = _folder_distance(rival, path) <= _folder_distance(recording, path)
                if is_elsewhere and is_as_near and self._may_belong(rival, path):
                    raise InputError(
                        f"{path} may be the hypnogram of {recording} or of {rival}. Put it beside "
                        "its own, or write a manifest."
                    )
        return nearest

    def _may_belong(self, recording: Path, labels: Path) -> bool:
        """Return whether a file of labels lies where it can be this recording's.

        Away from the recording, it needs a folder named for labels, or a name that only this night
        has. It is never taken from among other recordings, or from a folder of predictions.
        """
        if labels.parent == recording.parent:
            return True
        label_folders = set(labels.parent.parts) - set(recording.parent.parts)
        label_numbers = _numbers_in(label_folders)
        recording_numbers = _numbers_in(set(recording.parent.parts) - set(labels.parent.parts))
        if label_numbers and recording_numbers and label_numbers != recording_numbers:
            return False
        is_among_recordings = labels.parent in self._recordings_by_folder
        if is_among_recordings or any(map(_MODEL_FOLDER.search, label_folders)):
            return False
        namesakes = self._recordings_by_stem[_stem_variants(recording)[-1]]
        is_unique = all(namesake.parent == recording.parent for namesake in namesakes)
        is_unique = is_unique and names_somebody(recording.stem)
        return is_unique or all(map(_LABEL_FOLDER.search, label_folders))


def _numbers_in(folders: Iterable[str]) -> set[int]:
    return {int(number) for folder in folders for number in re.findall(r"\d+", folder)}


def _folder_distance(recording: Path, labels: Path) -> int:
    """Return how many folder names are in the path of one file and not in the other's."""
    return len(set(recording.parent.parts) ^ set(labels.parent.parts))


def _nearest(recording: Path, paths: list[Path]) -> list[Path]:
    least = min((_folder_distance(recording, path) for path in paths), default=0)
    return [path for path in paths if _folder_distance(recording, path) == least]


def only_one(recording: Path, hypnograms: list[Path]) -> Path | None:
    """Return the recording's one hypnogram, or None if it has none. Refuse several."""
    if len(hypnograms) > 1:
        names = " and ".join(map(str, hypnograms))
        raise InputError(
            f"{recording} has several hypnograms: {names}. Keep one, or write a manifest."
        )
    return next(iter(hypnograms), None)
