"""A table that lists a cohort's nights. Each of its columns is read, or is reported."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.io.cohorts.names import BLANK_CELLS, subject_heading
from stgraph_kd.io.cohorts.source import NightSource, Part, SubjectName
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.recordings.features import open_features
from stgraph_kd.io.recordings.formats import FEATURE_SUFFIX, READERS
from stgraph_kd.io.tables import read_records

_FILE = r"(?:file|path|filename)?"
_RECORDING = (
    "recording", "psg", "edf", "file", "path",
    *(f"{name}{word}" for name in ("recording", "psg", "edf") for word in ("file", "path")),
)  # fmt: skip
HYPNOGRAM_HEADINGS = ("hypnogram", "hypno", "labels", "stages", "annotations")
_COMPANION = re.compile(rf"(companion|headband|wearable|device)(?:recording)?{_FILE}\d*{_FILE}")
_SPLIT = ("split", "partition", "subset", "datasplit")
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Record:
    """One row, which keeps track of the cells that are read."""

    manifest: Path
    line: int
    #: By their `normalise_text` heading.
    cells: dict[str, str]
    used: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.manifest}, line {self.line}"

    def text(self, *headings: str) -> str:
        """The cell under the first of these headings that the table has."""
        heading = next((each for each in headings if each in self.cells), "")
        self.used.add(heading)
        return self.cells.get(heading, "")

    def path(self, *headings: str) -> Path | None:
        return self.as_path(self.text(*headings))

    def as_path(self, text: str) -> Path | None:
        """Paths count from the manifest's folder."""
        return self.manifest.parent / Path(text.replace("\\", "/")).expanduser() if text else None

    def hypnograms(self) -> dict[int, Path | None]:
        """By the scorer's number, which is 1 for a heading without any."""
        found: dict[int, Path | None] = {}
        for word in HYPNOGRAM_HEADINGS:
            for heading in self.cells:
                match = re.fullmatch(rf"{word}{_FILE}(\d{{0,2}}){_FILE}", heading)
                if match and (number := int(match[1] or 1)) not in found:
                    path = self.path(heading)
                    found[number] = (
                        None if normalise_text(self.cells[heading]) in BLANK_CELLS else path
                    )
        return dict(sorted(found.items()))

    def names_a_file(self, heading: str) -> bool:
        cell = self.cells[heading]
        if normalise_text(cell) in BLANK_CELLS or len(cell) > 255:
            return False
        path = self.as_path(cell)
        assert path is not None
        is_path = bool(re.search(r"[/\\].*\.[A-Za-z]\w{1,4}$", cell))
        return is_path or path.suffix.lower() in READERS or path.exists()


class Manifest(NamedTuple):
    sources: list[NightSource]
    #: On the columns that were not read. Those that name files are doubts.
    remarks: list[str]
    doubts: list[str]


def read_manifest(path: Path) -> Manifest:
    records = manifest_records(path, _RECORDING)
    subject = subject_heading(path, [record.cells for record in records])
    lines_of: dict[Path, int] = {}
    sources = []
    for record in records:
        source = _source(record, subject)
        if (first := lines_of.setdefault(source.recording.resolve(), record.line)) != record.line:
            raise InputError(
                f"{record}: {source.recording.name} is listed twice, first in line {first}."
            )
        sources.append(source)
    return Manifest(sources, *unread_columns(path, records))


def manifest_records(path: Path, headings: tuple[str, ...]) -> list[Record]:
    """The rows of a table that has one of `headings`, without its notes."""
    records = (Record(path, line, cells) for line, cells in read_records(path, set(headings)))
    return [record for record in records if not _is_note(record, headings)]


def unread_columns(path: Path, records: list[Record]) -> tuple[list[str], list[str]]:
    """A remark on the columns that nothing has read, and a doubt on those that name files."""
    names_files: dict[str, bool] = {}
    for record in records:
        for heading, cell in record.cells.items():
            if heading not in record.used and normalise_text(cell) not in BLANK_CELLS:
                names_files[heading] = names_files.get(heading) or record.names_a_file(heading)
    of_files = [heading for heading, has_files in names_files.items() if has_files]
    others = [heading for heading in names_files if heading not in of_files]
    remark = f"{path}: these columns are not read: {listing(others, 40)}."
    doubt = (
        f"{path}: the files under {listing(of_files, 40)} are not read. The headings for files "
        "are recording, hypnogram, hypnogram2 and companion."
    )
    return [remark] * bool(others), [doubt] * bool(of_files)


def _source(record: Record, subject: str | None) -> NightSource:
    if (recording := record.path(*_RECORDING)) is None:
        raise InputError(f"{record}: the recording is missing. Fill it in.")
    if subject and normalise_text(record.text(subject)) in BLANK_CELLS:
        raise InputError(f"{record}: the subject is missing. Fill it in.")
    name = record.text(subject) if subject else _own_subject(recording)
    hypnograms = record.hypnograms()
    scorers = {f"scorer {number}": path for number, path in hypnograms.items() if path}
    return NightSource(
        recording,
        next(iter(scorers.values()), None),
        "manifest",
        names=(SubjectName("", name),) if name else (),
        cohort=record.text("cohort"),
        coding=record.text("coding") or None,
        scorers=tuple(scorers.items()) if len(hypnograms) > 1 else (),
        companions=_companions(record),
        part=_part(record),
    )


def _companions(record: Record) -> tuple[Path, ...]:
    """Under a device's name, a cell may also be its make or number. Those are no files."""
    found = []
    for heading, cell in record.cells.items():
        match = _COMPANION.fullmatch(heading)
        if match and normalise_text(cell) not in BLANK_CELLS:
            is_file = match[1] == "companion" or record.names_a_file(heading)
            found += [record.path(heading)] if is_file else []
    return tuple(filter(None, found))


def _is_note(record: Record, headings: tuple[str, ...]) -> bool:
    """A row that begins with # is a night all the same, if its file is there."""
    if not next(iter(record.cells.values())).startswith("#"):
        return False
    path = record.path(*headings)
    if path and path.is_file():
        return False
    if sum(map(bool, record.cells.values())) > 1 or (path and path.suffix):
        warn(f"{record}: it begins with # and names no file, so it is a note.")
    return True


def _own_subject(recording: Path) -> str:
    if recording.suffix.lower() != FEATURE_SUFFIX:
        return ""
    try:
        return open_features(recording).subject
    except InputError:  # It is reported with the other nights that cannot be read.
        return ""


def _part(record: Record) -> Part | None:
    text = record.text(*_SPLIT)
    if normalise_text(text) in BLANK_CELLS:
        return None
    if normalise_text(text) not in _PARTS:
        raise InputError(f"{record}: the split is {text!r}. Write train, validation or test.")
    return _PARTS[normalise_text(text)]
