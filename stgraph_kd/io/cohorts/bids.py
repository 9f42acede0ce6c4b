"""Pair the recordings of a BIDS data set with their stages, for which BIDS has no standard."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from stgraph_kd.io.cohorts.folder import CohortFolder, only_one
from stgraph_kd.io.cohorts.source import NightSource, subject_names
from stgraph_kd.io.hypnograms.labels import normalise_text, stage_of_word
from stgraph_kd.io.tables import read_records, read_rows
from stgraph_kd.sleep import UNSCORED

_ACQUISITION = re.compile(r"_acq-([^_]+)")
_SLEEP_TASK = re.compile(r"_task-[^_]*(sleep|nap|night|psg)", re.IGNORECASE)


def bids(path: Path, folder: CohortFolder) -> NightSource | None:
    """Return the night of a `sub-*_eeg` recording, with its events file and any headband."""
    match = re.fullmatch(r"((sub-[^_]+).*)_eeg", path.stem)
    if not match:
        return None
    entities, subject = match.groups()
    root = next((p.parent for p in path.absolute().parents if p.name == subject), folder.root)
    participants = root / "participants.tsv"
    if participants.exists():
        subject = _read_person_ids(participants, participants.stat().st_mtime).get(subject, subject)
    source = NightSource(path, None, "BIDS", subject_names(subject, _data_set_name(root)))
    beside = [recording.stem for recording in folder.recordings_beside(path)]
    if _acq_label(path.stem) == "headband" and _find_acquisition("psg", path, folder):
        source = replace(source, is_companion=True)
    if _acq_label(path.stem) == "psg":
        source = replace(source, companions=_find_acquisition("headband", path, folder))
    events = _find_events_file(path, entities, folder)
    is_other_task = not _SLEEP_TASK.search(path.stem) and any(map(_SLEEP_TASK.search, beside))
    if is_other_task and not (events and _has_stages(events)):
        return replace(source, skip_reason="their task is not sleep")
    if events is None:
        return source
    header = events.read_bytes()[:1000].lower()
    if b"stage_ai" in header and b"stage_hum" not in header:
        return replace(source, model_scored=True, model_files=(events,))
    source = replace(source, hypnogram=events)
    polysomnogram = _ACQUISITION.sub("_acq-psg", path.stem).lower()
    if polysomnogram != path.stem.lower() and polysomnogram in map(str.lower, beside):
        return replace(source, skip_reason="they were recorded beside a PSG, which is used")
    return source


def _find_acquisition(acquisition: str, recording: Path, folder: CohortFolder) -> tuple[Path, ...]:
    """Return the same session's recording with this `acq-` label, in a tuple that may be empty."""
    stem = _ACQUISITION.sub(f"_acq-{acquisition}", recording.stem).lower()
    matches = sorted(p for p in folder.recordings_beside(recording) if p.stem.lower() == stem)
    return tuple(matches[:1])


def _find_events_file(recording: Path, stem: str, folder: CohortFolder) -> Path | None:
    """Return the BIDS `_events.tsv` with a recording's stages, or else the recording's own, if any.

    `stem` is what precedes `_events.tsv` in its name. Files of another `acq-` label are tried too.
    """
    acq = _acq_label(stem)
    session = f"{_ACQUISITION.sub('', stem)}_events.tsv".lower()
    beside = sorted(folder.others_beside(recording))
    files = [path for path in beside if _ACQUISITION.sub("", path.name).lower() == session]
    exact = [p for p in files if _acq_label(p.name) == acq]
    scorings = [p for p in files if re.match(rf"{re.escape(acq)}\w*scor", _acq_label(p.name))]
    related = [p for p in files if _acq_label(p.name).startswith(acq or "psg")]
    if files == exact:
        return only_one(recording, exact)
    # The recording's own events may be only the lights, and its stages those of `acq-scoring`.
    for candidates in (scorings, exact, related):
        staged = list(filter(_has_stages, candidates))
        if staged:
            return only_one(recording, staged)
    # The reader will say what it lacks, or find stages that only --coding names.
    return next(iter(exact), None)


def _acq_label(name: str) -> str:
    """Return the lower-case value of `acq-` in a file's name, which is empty if it has none."""
    match = _ACQUISITION.search(name)
    return match[1].lower() if match else ""


def _has_stages(events: Path) -> bool:
    """Return whether a BIDS events file has a heading with "stag", or a cell that names a stage."""
    rows = read_rows(events)
    if rows and re.search("stag", rows[0].text, re.IGNORECASE):
        return True
    words = {cell for row in rows for cell in row.cells}
    return any(stage_of_word(word) not in (None, UNSCORED) for word in words)


@cache
def _read_person_ids(participants: Path, _modified: float) -> dict[str, str]:
    """Map each `participant_id` of a BIDS `participants.tsv` to its `pid` (person), if it has one.

    `_modified` is the file's time of change, and only keys the cache.
    """
    return {
        record["participantid"]: f"pid-{record['pid']}"
        for _, record in read_records(participants, {"participantid"})
        if normalise_text(record.get("pid", "")) not in ("", "na")
    }


def _data_set_name(root: Path) -> str:
    """Return the folder's name if it is the root of a BIDS data set, or else ""."""
    return root.absolute().name if (root / "dataset_description.json").exists() else ""
