"""Which reader opens which recording."""

import csv
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from stgraph_kd.errors import InputError, as_input_error
from stgraph_kd.io.limits import read_small_file
from stgraph_kd.io.recordings.arrays import open_dreem, open_isruc_arrays
from stgraph_kd.io.recordings.edf import open_edf
from stgraph_kd.io.recordings.mne_formats import open_raw, open_with_mne
from stgraph_kd.io.recordings.recording import Recording, stated_kinds

if TYPE_CHECKING:
    from mne.io import BaseRaw

type PathOrName = str | PathLike[str]
#: Files, folders or manifests.
type DataPaths = PathOrName | Sequence[PathOrName]
type PathOrRaw = "PathOrName | BaseRaw"

EDF_SUFFIXES = (".edf", ".bdf", ".rec")
FEATURE_SUFFIX = ".npz"
READERS: dict[str, Callable[[Path], Recording]] = {
    **dict.fromkeys(EDF_SUFFIXES, open_edf),
    **dict.fromkeys((".fif", ".vhdr", ".set"), open_with_mne),
    ".h5": open_dreem,
    ".mat": open_isruc_arrays,
}
_OTHER_FORMATS = (".xdf", ".xdfz", ".gdf", ".cnt", ".mff", ".nwb", ".trc", ".ebm", ".acq", ".gz")
UNREAD_FORMAT = "we do not read their format. Unpack them, or save them as EDF or FIF"

# Labels that mean something in one cohort only.
_ISRUC_LABELS = {"X1": "Chin", "24": "Chin"}
_SHHS_LABELS = {"EEG": "C4-A1"} | dict.fromkeys(
    ("EEG(SEC)", "EEG2", "EEG 2", "EEG SEC", "EEG(SEC2)"), "C3-A2"
)
_MESA_LABELS = {"EEG1": "Fz-Cz", "EEG2": "Cz-Oz", "EEG3": "C4-M1"}
_NUMBERED_CHIN = {f"EMG{number}": f"Chin{number}" for number in "123"}


def _cohort_labels(path: Path, coding: str | None) -> dict[str, str]:
    name = path.name.lower()
    if (
        coding == "isruc"
        or re.fullmatch(r"\d+\.rec|subject\d+\.mat", name)
        or (path.stem.isdigit() and path.with_name(f"{path.stem}_1.txt").exists())
    ):
        return _ISRUC_LABELS
    if name.startswith("shhs"):
        return _SHHS_LABELS
    if name.startswith("mesa-"):
        return _MESA_LABELS
    if name.startswith(("cfs-", "ccshs-", "homepap-")):
        return _NUMBERED_CHIN
    return {}


def _bids_channels(recording: Path) -> tuple[dict[str, str], set[str]]:
    """Each channel's kind, and the channels whose status is bad."""
    table = recording.with_name(f"{recording.stem.removesuffix('_eeg')}_channels.tsv")
    if not recording.stem.endswith("_eeg") or not table.is_file():
        return {}, set()
    with as_input_error(table, "a BIDS table of channels"):
        # BIDS prescribes UTF-8 and tabs, and staging is installed without our table reader's needs.
        lines = read_small_file(table).decode("utf-8-sig", "replace").splitlines()
        rows = {row["name"]: row for row in csv.DictReader(lines, delimiter="\t")}
    kinds = stated_kinds([row.get("type") or "" for row in rows.values()])
    bad = {name for name, row in rows.items() if row.get("status") == "bad"}
    return dict(zip(rows, kinds, strict=True)), bad


def open_recording(source: PathOrRaw, coding: str | None = None) -> Recording:
    if not isinstance(source, str | PathLike):
        return open_raw(source)
    path = Path(source)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a recording in it.")
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path} is no recording that we read. These are: {', '.join(READERS)}.")
    recording = READERS[path.suffix.lower()](path)
    aliases = _cohort_labels(path, coding)
    kinds, bad = _bids_channels(path)
    recording.signals = [
        replace(
            signal,
            alias=aliases.get(signal.label.upper(), ""),
            kind=kinds.get(signal.label) or signal.kind,
            is_marked_bad=signal.is_marked_bad or signal.label in bad,
        )
        for signal in recording.signals
    ]
    return recording


def is_recording(path: Path) -> bool:
    """Whether a file claims to hold signals. A damaged one does, so that it gets reported."""
    suffix = path.suffix.lower()
    if suffix in EDF_SUFFIXES:
        try:
            return bool(open_edf(path).signals)
        except InputError:
            return not re.search(r"hypno|scoring|annot| base$", path.stem.lower())
    if suffix == ".mat":
        return bool(re.fullmatch(r"subject\d+", path.stem.lower()))
    return suffix in READERS or suffix == FEATURE_SUFFIX


def is_of_unread_format(path: Path) -> bool:
    """Whether it is a recording, by its suffix, in a format that has no reader here."""
    is_packed_table = path.suffix.lower() == ".gz" and Path(path.stem).suffix.lower() not in READERS
    return path.suffix.lower() in _OTHER_FORMATS and not is_packed_table


def as_paths(data: DataPaths) -> list[Path]:
    return [Path(data)] if isinstance(data, str | PathLike) else [Path(each) for each in data]


def recordings_among(files: Sequence[Path]) -> list[Path]:
    """Without the later parts of a split FIF, which are read with its first."""
    present = set(files)

    def continues(path: Path) -> bool:
        first = re.sub(r"-\d+(?=\.fif$)|(?<=_split-)\d+(?=_.*\.fif$)", _first_part, path.name)
        return first != path.name and path.with_name(first) in present

    return [path for path in files if not continues(path) and is_recording(path)]


def _first_part(number: re.Match[str]) -> str:
    return "" if number[0].startswith("-") else "01"


def files_under(folder: Path) -> list[Path]:
    """All files in a tree, without hidden ones, our run folders, and other programs' litter."""
    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link may lead back to a folder above it.
        if (real := os.path.realpath(parent)) in visited or _is_run(Path(parent), names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(found)


def _is_run(folder: Path, names: list[str]) -> bool:
    """A run folder among the data holds arrays that are no nights."""
    if "run.json" not in names:
        return False
    try:
        return {"format", "id", "work"} <= json.loads((folder / "run.json").read_bytes()).keys()
    except OSError, ValueError, AttributeError:
        return False
