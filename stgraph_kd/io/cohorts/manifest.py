"""A table that lists a cohort's nights."""

import re
from pathlib import Path

from stgraph_kd.errors import InputError, warn
from stgraph_kd.io.cohorts.names import BLANK, subject_heading
from stgraph_kd.io.cohorts.source import Name, Part, Source
from stgraph_kd.io.hypnograms.labels import plain
from stgraph_kd.io.recordings.features import open_features
from stgraph_kd.io.recordings.formats import FEATURE_SUFFIX, READERS
from stgraph_kd.io.tables import read_records

_RECORDING = ("recording", "psg", "edf", "file", "path")
_HYPNOGRAM = ("hypnogram", "hypno", "labels", "stages", "annotations")
_COMPANION = re.compile(r"(companion|headband|wearable|device)(?:file|recording)?\d?")
_SPLIT = ("split", "partition", "subset")
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Record = dict[str, str]


def read_manifest(path: Path) -> list[Source]:
    """Paths count from the manifest's folder."""
    records = {
        line: record
        for line, record in read_records(path, set(_RECORDING))
        if not _is_note(path, line, record)
    }
    subject = subject_heading(path, list(records.values()))
    lines_of: dict[Path, int] = {}
    sources = []
    for line, record in records.items():
        where = f"{path}, line {line}"
        if (recording := _path(path, _cell(record, _RECORDING))) is None:
            raise InputError(f"{where}: the recording is missing. Fill it in.")
        if (first := lines_of.setdefault(recording.resolve(), line)) != line:
            raise InputError(f"{where}: {recording.name} is listed twice, first in line {first}.")
        if subject and plain(record[subject]) in BLANK:
            raise InputError(f"{where}: the subject is missing. Fill it in.")
        name = record[subject] if subject else _own_subject(recording)
        sources.append(
            Source(
                recording,
                _path(path, _cell(record, _HYPNOGRAM)),
                "manifest",
                names=(Name("", name),) if name else (),
                cohort=record.get("cohort", ""),
                coding=record.get("coding") or None,
                companions=_companions(path, record),
                part=_part(where, _cell(record, _SPLIT)),
            )
        )
    return sources


def _cell(record: Record, headings: tuple[str, ...]) -> str:
    return next((record[heading] for heading in headings if heading in record), "")


def _path(manifest: Path, text: str) -> Path | None:
    return manifest.parent / Path(text.replace("\\", "/")).expanduser() if text else None


def _companions(manifest: Path, record: Record) -> tuple[Path, ...]:
    """Under a device's name, a cell may also be its make or number. Those are no files."""
    found = []
    for heading, cell in record.items():
        if match := _COMPANION.fullmatch(heading):
            path = None if plain(cell) in BLANK else _path(manifest, cell)
            if path and (match[1] == "companion" or path.suffix.lower() in READERS):
                found.append(path)
    return tuple(found)


def _is_note(manifest: Path, line: int, record: Record) -> bool:
    """A row that begins with # is a night all the same, if its recording is there."""
    if not next(iter(record.values())).startswith("#"):
        return False
    recording = _path(manifest, _cell(record, _RECORDING))
    if recording and recording.is_file():
        return False
    if sum(map(bool, record.values())) > 1 or (recording and recording.suffix):
        warn(f"{manifest}, line {line}: it begins with # and names no file, so it is a note.")
    return True


def _own_subject(recording: Path) -> str:
    if recording.suffix.lower() != FEATURE_SUFFIX:
        return ""
    try:
        return open_features(recording).subject
    except InputError:  # It is reported with the other nights that cannot be read.
        return ""


def _part(where: str, text: str) -> Part | None:
    if plain(text) in BLANK:
        return None
    if plain(text) not in _PARTS:
        raise InputError(f"{where}: the split is {text!r}. Write train, validation or test.")
    return _PARTS[plain(text)]
