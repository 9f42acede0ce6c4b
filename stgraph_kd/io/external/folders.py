"""Matching the files in an external stager's output folder with the nights that they are for."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from stgraph_kd.errors import InputError, listing, printable
from stgraph_kd.io.cohorts.names import without_recording_suffix
from stgraph_kd.io.cohorts.source import NightSource
from stgraph_kd.io.hypnograms.authors import COPY_ENDINGS, MODEL_ENDINGS
from stgraph_kd.io.hypnograms.formats import HYPNOGRAM_SUFFIXES
from stgraph_kd.io.recordings.formats import files_under, is_recording

_ENDING = re.compile(rf"([ ._-]({MODEL_ENDINGS}|{COPY_ENDINGS}|hypno(gram)?|stages|events))+$")
# Scorers' programs write these formats, so a night's hypnogram in one is never a stager's output.
_SCORER_SUFFIXES = (".edf", ".xml", ".rml")
_UNREAD_WORKBOOKS = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers")


class OutputFolder:
    """A folder of one stager's outputs, as `--teacher-outputs` names it.

    A night's file has the recording's stem, perhaps with an ending such as `_PRED` or `_yasa`.

    Args:
        recordings: All recordings that will be looked up. Those that have the same name are told
            apart by their folders.
    """

    def __init__(self, path: Path, recordings: Sequence[Path]) -> None:
        if not path.is_dir():
            raise InputError(
                f"{path} is no folder. Give --teacher-outputs one, with a file a night."
            )
        self.name = printable(path.name)
        distinct = {recording.resolve(): recording for recording in recordings}
        self._recordings_per_key = Counter(map(night_key, distinct.values()))
        self._files_by_key = defaultdict(list)
        for file in stager_files(path):
            self._files_by_key[night_key(file)].append(file)
        if recordings and not any(map(self._candidates, recordings)):
            raise InputError(
                f"{path} has no table for any night. Name each as its recording, such as "
                f"{printable(recordings[0].stem)}.csv."
            )
        self._workbooks = [f for f in files_under(path) if f.suffix.lower() in _UNREAD_WORKBOOKS]

    def note_on_unread(self, recording: Path) -> str | None:
        """Return a warning if files that begin with a night's name are not read, or else None."""
        pattern = re.compile(rf"{re.escape(night_key(recording))}([ ._-]+[^\W\d].*)?")
        unread = []
        for key, files in self._files_by_key.items():
            if key not in self._recordings_per_key:
                unread += files
        unread += self._workbooks
        names = [printable(file.name) for file in unread if pattern.fullmatch(night_key(file))]
        if not names:
            return None
        return (
            f"{listing(names, 3)} in {self.name} is not read. If it holds corrections, save it as "
            f"{printable(recording.stem)}_corrected.csv."
        )

    def files_of(self, source: NightSource) -> list[Path]:
        """Return the files in this folder that hold the stager's output for a night."""
        recording = source.recording
        files = self._candidates(recording)
        if source.hypnogram and source.hypnogram.suffix.lower() in _SCORER_SUFFIXES:
            files = [file for file in files if file.resolve() != source.hypnogram.resolve()]
        if self._recordings_per_key[night_key(recording)] > 1:
            folder = recording.absolute().parent.name
            named = [f for f in files if f.parent.name == folder or f.stem.startswith(f"{folder}_")]
            if files and not named:
                raise InputError(
                    f"{files[0]} may be for any recording of that name. Call this one's "
                    f"{folder}_{recording.stem}{files[0].suffix}."
                )
            files = named
        # U-Sleep writes a folder for each pair of channels, and one for all together.
        files = [file for file in files if file.parent.name == "majority"] or files
        # A JSON file beside another file only describes that one.
        return [file for file in files if file.suffix.lower() != ".json"] or files

    def _candidates(self, recording: Path) -> list[Path]:
        """Return the external stager's output files for a recording, found by their names.

        For `a/night.edf`, files named like `a_night.csv` are preferred to those like `night.csv`.
        """
        key = night_key(recording)
        with_folder = without_recording_suffix(f"{recording.absolute().parent.name.lower()}_{key}")
        return self._files_by_key.get(with_folder) or self._files_by_key.get(key, [])


def stager_files(folder: Path) -> list[Path]:
    """Return the files under a folder that may be a stager's output."""
    suffixes = (*HYPNOGRAM_SUFFIXES, ".npy")
    return [f for f in files_under(folder) if f.suffix.lower() in suffixes and not is_recording(f)]


def night_key(path: Path) -> str:
    """Return the name that a recording and its outputs share: the stem without known endings."""
    stem = re.sub(r"\.(edf|bdf|rec|fif)$", "", _ENDING.sub("", path.stem.lower()))
    return without_recording_suffix(stem)
