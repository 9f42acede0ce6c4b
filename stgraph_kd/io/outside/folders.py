"""Which file of a stager's folder belongs to which night."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from stgraph_kd.errors import InputError, listing, printable
from stgraph_kd.io.outside.tables import TABLE_SUFFIXES
from stgraph_kd.io.recordings.formats import files_under

_ENDINGS = r"pred(ictions?|icted)?|proba?s?|probabilities|hypno(gram|density)?|yasa|u-?sleep|gssc"
_ENDING = re.compile(rf"([ ._-]({_ENDINGS}))+$")
_OF_RECORDING = re.compile(r"[ ._-](psg|raw|eeg)$")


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
            _key(each) for each in {r.resolve(): r for r in recordings}.values()
        )
        self._files = defaultdict(list)
        for file in files_under(path):
            if file.suffix.lower() in (*TABLE_SUFFIXES, ".npy"):
                self._files[_key(file)].append(file)
        if recordings and not any(map(self._candidates, recordings)):
            raise InputError(
                f"{path} has no table for any night. Name each as its recording, such as "
                f"{printable(recordings[0].stem)}.csv."
            )

    def file_of(self, recording: Path) -> Path | None:
        found = self._candidates(recording)
        if self._namesakes[_key(recording)] > 1:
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
        if len(found) > 1:
            raise InputError(f"{recording} has several tables: {listing(found, 3)}. Keep one.")
        return next(iter(found), None)

    def _candidates(self, recording: Path) -> list[Path]:
        longer = f"{recording.absolute().parent.name.lower()}_{_key(recording)}"
        return self._files.get(_OF_RECORDING.sub("", longer)) or self._files.get(
            _key(recording), []
        )


def _key(path: Path) -> str:
    stem = re.sub(r"\.(edf|bdf|rec|fif)$", "", _ENDING.sub("", path.stem.lower()))
    return _OF_RECORDING.sub("", stem)
