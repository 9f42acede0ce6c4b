"""Read a manifest, the table that lists a cohort's nights. Unread columns are reported."""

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
_RECORDING_HEADINGS = (
    "recording", "psg", "edf", "file", "path",
    *(f"{name}{word}" for name in ("recording", "psg", "edf") for word in ("file", "path")),
)  # fmt: skip
HYPNOGRAM_HEADINGS = ("hypnogram", "hypno", "labels", "stages", "annotations")
_COMPANION_HEADING = re.compile(
    rf"(companion|headband|wearable|device)(?:recording)?{_FILE}\d*{_FILE}"
)
_SPLIT_HEADINGS = ("split", "partition", "subset", "datasplit")
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class ManifestRecord:
    """One row of a manifest, which remembers the headings whose cells have been read."""

    manifest: Path
    line: int
    #: The cells by their headings, as `normalise_text` spells those.
    cells: dict[str, str]
    used: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.manifest}, line {self.line}"

    def text(self, *headings: str) -> str:
        """Return the cell under the first of these headings that exists, and mark it as read."""
        heading = next((name for name in headings if name in self.cells), "")
        self.used.add(heading)
        return self.cells.get(heading, "")

    def path(self, *headings: str) -> Path | None:
        return self.as_path(self.text(*headings))

    def as_path(self, text: str) -> Path | None:
        """Return a cell as a path from the manifest's folder, or None if it is empty."""
        return self.manifest.parent / Path(text.replace("\\", "/")).expanduser() if text else None

    def hypnograms(self) -> dict[int, Path | None]:
        """Return the hypnograms by scorer's number. A heading without a number is scorer 1's."""
        by_scorer: dict[int, Path | None] = {}
        for word in HYPNOGRAM_HEADINGS:
            for heading, cell in self.cells.items():
                match = re.fullmatch(rf"{word}{_FILE}(\d{{0,2}}){_FILE}", heading)
                if not match:
                    continue
                number = int(match[1] or 1)
                if number not in by_scorer:
                    path = self.path(heading)  # This marks the column as read, even if it is blank.
                    by_scorer[number] = None if normalise_text(cell) in BLANK_CELLS else path
        return dict(sorted(by_scorer.items()))

    def names_a_file(self, heading: str) -> bool:
        """Return whether the cell under `heading` looks like a path, or names an existing file."""
        cell = self.cells[heading]
        if normalise_text(cell) in BLANK_CELLS or len(cell) > 255:
            return False
        path = self.as_path(cell)
        assert path is not None
        is_path = bool(re.search(r"[/\\].*\.[A-Za-z]\w{1,4}$", cell))
        return is_path or path.suffix.lower() in READERS or path.exists()


class Manifest(NamedTuple):
    sources: list[NightSource]
    #: Messages about unread columns. Those about columns of files are `doubts`, which are warnings.
    remarks: list[str]
    doubts: list[str]


def read_manifest(path: Path) -> Manifest:
    records = manifest_records(path, _RECORDING_HEADINGS)
    subject_column = subject_heading(path, [record.cells for record in records])
    first_lines: dict[Path, int] = {}
    sources = []
    for record in records:
        source = _read_source(record, subject_column)
        first = first_lines.setdefault(source.recording.resolve(), record.line)
        if first != record.line:
            raise InputError(
                f"{record}: {source.recording.name} is listed twice, first in line {first}."
            )
        sources.append(source)
    return Manifest(sources, *unread_columns(path, records))


def manifest_records(path: Path, headings: tuple[str, ...]) -> list[ManifestRecord]:
    """Return the rows of a table that has one of `headings`, without its comments."""
    records = (
        ManifestRecord(path, line, cells) for line, cells in read_records(path, set(headings))
    )
    return [record for record in records if not _is_comment(record, headings)]


def unread_columns(path: Path, records: list[ManifestRecord]) -> tuple[list[str], list[str]]:
    """Return remarks on the unread columns, and warnings about those of them that name files."""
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
    return ([remark] if others else []), ([doubt] if of_files else [])


def _read_source(record: ManifestRecord, subject_column: str | None) -> NightSource:
    """Return the night that one row of a manifest describes."""
    recording = record.path(*_RECORDING_HEADINGS)
    if recording is None:
        raise InputError(f"{record}: the recording is missing. Fill it in.")
    if subject_column and normalise_text(record.text(subject_column)) in BLANK_CELLS:
        raise InputError(f"{record}: the subject is missing. Fill it in.")
    name = record.text(subject_column) if subject_column else _subject_in_feature_file(recording)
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
        companions=_read_companions(record),
        part=_read_split(record),
    )


def _read_companions(record: ManifestRecord) -> tuple[Path, ...]:
    """Return the recordings of the same night by other devices that a manifest's row names."""
    paths = []
    for heading, cell in record.cells.items():
        match = _COMPANION_HEADING.fullmatch(heading)
        if not match or normalise_text(cell) in BLANK_CELLS:
            continue
        # Under a heading such as `device`, a cell may also hold a make or a serial number.
        if match[1] == "companion" or record.names_a_file(heading):
            paths.append(record.path(heading))
    return tuple(filter(None, paths))


def _is_comment(record: ManifestRecord, headings: tuple[str, ...]) -> bool:
    """Return whether a manifest's row begins with # and names no existing file under `headings`."""
    if not next(iter(record.cells.values())).startswith("#"):
        return False
    path = record.path(*headings)
    if path and path.is_file():
        return False
    if sum(map(bool, record.cells.values())) > 1 or (path and path.suffix):
        warn(f"{record}: it begins with # and names no file, so it is a note.")
    return True


def _subject_in_feature_file(recording: Path) -> str:
    """Return the subject stored in a file of precomputed features, or "" for any other file."""
    if recording.suffix.lower() != FEATURE_SUFFIX:
        return ""
    try:
        return open_features(recording).subject
    except InputError:  # It is reported with the other nights that cannot be read.
        return ""


def _read_split(record: ManifestRecord) -> Part | None:
    """Return the set (train, validation or test) that a manifest's row names, or None if blank."""
    text = record.text(*_SPLIT_HEADINGS)
    if normalise_text(text) in BLANK_CELLS:
        return None
    if normalise_text(text) not in _PARTS:
        raise InputError(f"{record}: the split is {text!r}. Write train, validation or test.")
    return _PARTS[normalise_text(text)]
