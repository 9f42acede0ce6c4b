"""Which file of a stager's folder belongs to which night."""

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
# Scorers' programs write these. One that is the night's hypnogram stays so, wherever it lies.
_OF_SCORERS = (".edf", ".xml", ".rml")
_UNREAD_WORKBOOKS = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers")


class OutputFolder:
    """A night's file has its stem, perhaps with an ending such as `_PRED` or `_yasa`.

    Args:
        recordings: All that will be asked for, since namesakes are told apart by their folders.
    """

    def __init__(self, path: Path, recordings: Sequence[Path]) -> None:
        if not path.is_dir():
            raise InputError(
                f"{path} is no folder. Give --teacher-outputs one, with a file a night."
            )
        self.name = printable(path.name)
        self._namesakes = Counter(
            night_key(each) for each in {r.resolve(): r for r in recordings}.values()
        )
        self._files = defaultdict(list)
        for file in stager_files(path):
            self._files[night_key(file)].append(file)
        if recordings and not any(map(self._candidates, recordings)):
            raise InputError(
                f"{path} has no table for any night. Name each as its recording, such as "
                f"{printable(recordings[0].stem)}.csv."
            )
        self._workbooks = [f for f in files_under(path) if f.suffix.lower() in _UNREAD_WORKBOOKS]

    def note_on_unread(self, recording: Path) -> str | None:
        """On files that begin with a night's name and are no night's, such as a scorer's copy."""
        own = re.compile(rf"{re.escape(night_key(recording))}([ ._-]+[^\W\d].*)?")
        strays = (
            f for key, files in self._files.items() if key not in self._namesakes for f in files
        )
        names = [
            printable(f.name) for f in (*strays, *self._workbooks) if own.fullmatch(night_key(f))
        ]
        if not names:
            return None
        return (
            f"{listing(names, 3)} in {self.name} is not read. If it holds corrections, save it as "
            f"{printable(recording.stem)}_corrected.csv."
        )

    def files_of(self, source: NightSource) -> list[Path]:
        recording = source.recording
        found = self._candidates(recording)
        if (labels := source.hypnogram) and labels.suffix.lower() in _OF_SCORERS:
            found = [file for file in found if file.resolve() != labels.resolve()]
        if self._namesakes[night_key(recording)] > 1:
            home = recording.absolute().parent.name
            own = [f for f in found if f.parent.name == home or f.stem.startswith(f"{home}_")]
            if found and not own:
                raise InputError(
                    f"{found[0]} may be for any recording of that name. Call this one's "
                    f"{home}_{recording.stem}{found[0].suffix}."
                )
            found = own
        # U-Sleep writes a folder for each pair of channels, and one for all together.
        found = [file for file in found if file.parent.name == "majority"] or found
        # A JSON file beside another describes it.
        return [file for file in found if file.suffix.lower() != ".json"] or found

    def _candidates(self, recording: Path) -> list[Path]:
        longer = f"{recording.absolute().parent.name.lower()}_{night_key(recording)}"
        return self._files.get(without_recording_suffix(longer)) or self._files.get(
            night_key(recording), []
        )


def stager_files(folder: Path) -> list[Path]:
    """Those that may be a stager's output."""
    suffixes = (*HYPNOGRAM_SUFFIXES, ".npy")
    return [f for f in files_under(folder) if f.suffix.lower() in suffixes and not is_recording(f)]


def night_key(path: Path) -> str:
    stem = re.sub(r"\.(edf|bdf|rec|fif)$", "", _ENDING.sub("", path.stem.lower()))
    return without_recording_suffix(stem)
