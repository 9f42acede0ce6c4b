"""A table that lists a cohort's nights."""

from pathlib import Path

from stgraph_kd.errors import InputError
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.tables import read_records

_HEADINGS = {
    "recording": ("recording", "psg", "edf", "file", "path"),
    "hypnogram": ("hypnogram", "hypno", "labels", "stages", "annotations"),
    "subject": ("subject", "subjectid", "participant", "participantid", "patient", "person"),
    "coding": ("coding",),
    "cohort": ("cohort",),
}


def read_manifest(path: Path) -> list[Source]:
    """Paths count from the manifest's folder."""
    sources: list[Source] = []
    for line, record in read_records(path, set(_HEADINGS["recording"])):
        cells = {
            role: next((record[word] for word in words if word in record), None)
            for role, words in _HEADINGS.items()
        }
        has_subjects = cells["subject"] is not None
        for role in ("recording", "subject") if has_subjects else ("recording",):
            if not cells[role]:
                raise InputError(f"{path}, line {line}: the {role} is missing. Fill it in.")
        recording, hypnogram = (
            path.parent / Path(text.replace("\\", "/")).expanduser()
            if (text := cells[role])
            else None
            for role in ("recording", "hypnogram")
        )
        assert recording is not None
        sources.append(
            Source(
                recording,
                hypnogram,
                subject=cells["subject"] or recording.stem,
                layout="manifest",
                cohort=cells["cohort"] or "",
                coding=cells["coding"] or None,
                file_is_subject=not has_subjects,
            )
        )
    return sources
