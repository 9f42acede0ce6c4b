"""The outside stagers of a run, and what they say of each night."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.outside.folders import OutputFolder
from stgraph_kd.io.outside.pretrained import Yasa, open_yasa
from stgraph_kd.io.outside.tables import read_probabilities
from stgraph_kd.io.recordings.recording import Samples


class Opinion(NamedTuple):
    #: [epoch, stage]
    probabilities: Samples
    #: None if it was computed here, and so is surely this night's.
    file: Path | None


@dataclass(frozen=True)
class OutsideStagers:
    folders: Sequence[OutputFolder]
    yasa: Yasa | None

    @property
    def name(self) -> str:
        return " + ".join(each.name for each in (*self.folders, self.yasa) if each)

    def wrote(self, source: Source) -> bool:
        """Whether what looks like the night's hypnogram is one of these stagers' files."""
        files = (folder.file_of(source.recording) for folder in self.folders)
        hypnogram = source.hypnogram
        return hypnogram is not None and any(hypnogram.samefile(each) for each in files if each)

    def opinions(self, source: Source, night: OpenNight, digests: tuple[str, str]) -> list[Opinion]:
        opinions = []
        for folder in self.folders:
            if file := folder.file_of(source.recording):
                opinions.append(Opinion(read_probabilities(file, night, source.coding), file))
            else:
                night.recording.note(f"{folder.name} has no table for it.")
        if self.yasa:
            opinions.append(Opinion(self.yasa.probabilities(night, digests), None))
        return opinions


@contextmanager
def open_stagers(
    folders: Sequence[str], pretrained: str | None, recordings: Sequence[Path]
) -> Iterator[OutsideStagers]:
    with ExitStack() as stack:
        yasa = stack.enter_context(open_yasa()) if pretrained else None
        yield OutsideStagers([OutputFolder(Path(each), recordings) for each in folders], yasa)
