"""Opening the external teachers that `--teacher-outputs` and `--pretrained` name."""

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
        return [teacher.name for teacher in (*self.folders, self.yasa) if teacher]


@contextmanager
def open_external_teachers(
    folders: Sequence[str], pretrained: str | None, recordings: Sequence[Path]
) -> Iterator[ExternalTeachers]:
    with ExitStack() as stack:
        yasa = stack.enter_context(open_yasa()) if pretrained else None
        yield ExternalTeachers([OutputFolder(Path(folder), recordings) for folder in folders], yasa)
