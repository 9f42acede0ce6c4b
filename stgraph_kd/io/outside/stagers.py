"""The outside stagers that a command names."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stgraph_kd.io.outside.folders import OutputFolder
from stgraph_kd.io.outside.pretrained import Yasa, open_yasa


@dataclass(frozen=True)
class OutsideStagers:
    folders: Sequence[OutputFolder]
    yasa: Yasa | None

    @property
    def names(self) -> list[str]:
        return [each.name for each in (*self.folders, self.yasa) if each]


@contextmanager
def open_stagers(
    folders: Sequence[str], pretrained: str | None, recordings: Sequence[Path]
) -> Iterator[OutsideStagers]:
    with ExitStack() as stack:
        yasa = stack.enter_context(open_yasa()) if pretrained else None
        yield OutsideStagers([OutputFolder(Path(each), recordings) for each in folders], yasa)
