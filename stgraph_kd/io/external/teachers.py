"""The external teachers that a command names."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stgraph_kd.io.external.folders import OutputFolder
from stgraph_kd.io.external.pretrained import Yasa, open_yasa


@dataclass(frozen=True)
class ExternalTeachers:
    folders: Sequence[OutputFolder]
    yasa: Yasa | None

    @property
    def names(self) -> list[str]:
        return [each.name for each in (*self.folders, self.yasa) if each]


@contextmanager
def open_external_teachers(
    folders: Sequence[str], pretrained: str | None, recordings: Sequence[Path]
) -> Iterator[ExternalTeachers]:
    with ExitStack() as stack:
        yasa = stack.enter_context(open_yasa()) if pretrained else None
        yield ExternalTeachers([OutputFolder(Path(each), recordings) for each in folders], yasa)
