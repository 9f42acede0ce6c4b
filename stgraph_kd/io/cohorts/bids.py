"""BIDS data sets, which have no standard for stages."""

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
    if not (match := re.fullmatch(r"((sub-[^_]+).*)_eeg", path.stem)):
        return None
    root = next((p.parent for p in path.absolute().parents if p.name == match[2]), folder.root)
    participants = root / "participants.tsv"
    people = _people(participants, participants.stat().st_mtime) if participants.exists() else {}
    source = NightSource(
        path, None, "BIDS", subject_names(people.get(match[2], match[2]), _scope(root))
    )
    beside = [each.stem for each in folder.recordings_beside(path)]
    if _acquisition(path.stem) == "headband" and _beside_as("psg", path, folder):
        source = replace(source, is_companion=True)
    if _acquisition(path.stem) == "psg":
        source = replace(source, companions=_beside_as("headband", path, folder))
    events = _events(path, match[1], folder)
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


def _beside_as(acquisition: str, recording: Path, folder: CohortFolder) -> tuple[Path, ...]:
    """The same session's recording by another device, if there is one."""
    stem = _ACQUISITION.sub(f"_acq-{acquisition}", recording.stem).lower()
    return tuple(sorted(p for p in folder.recordings_beside(recording) if p.stem.lower() == stem))[
        :1
    ]


def _events(recording: Path, stem: str, folder: CohortFolder) -> Path | None:
    """The recording's own events may be only the lights, and its stages those of `acq-scoring`."""
    own = _acquisition(stem)
    session = f"{_ACQUISITION.sub('', stem)}_events.tsv".lower()
    found = sorted(folder.others_beside(recording))
    found = [path for path in found if _ACQUISITION.sub("", path.name).lower() == session]
    exact = [p for p in found if _acquisition(p.name) == own]
    scorings = [p for p in found if re.match(rf"{re.escape(own)}\w*scor", _acquisition(p.name))]
    others = [p for p in found if _acquisition(p.name).startswith(own or "psg")]
    if found == exact:
        return only_one(recording, exact)
    for candidates in (scorings, exact, others):
        if staged := [path for path in candidates if _has_stages(path)]:
            return only_one(recording, staged)
    # The reader will say what it lacks, or find stages that only --coding names.
    return next(iter(exact), None)


def _acquisition(name: str) -> str:
    match = _ACQUISITION.search(name)
    return match[1].lower() if match else ""


def _has_stages(events: Path) -> bool:
    rows = read_rows(events)
    if rows and re.search("stag", rows[0].text, re.IGNORECASE):
        return True
    words = {cell for row in rows for cell in row.cells}
    return any(stage_of_word(word) not in (None, UNSCORED) for word in words)


@cache
def _people(participants: Path, _modified: float) -> dict[str, str]:
    return {
        record["participantid"]: f"pid-{record['pid']}"
        for _, record in read_records(participants, {"participantid"})
        if normalise_text(record.get("pid", "")) not in ("", "na")
    }


def _scope(root: Path) -> str:
    """Subjects are numbered within a data set. Without its description, that is not known."""
    return root.absolute().name if (root / "dataset_description.json").exists() else ""
