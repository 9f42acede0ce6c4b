"""Opening a recording in any format, and finding the recordings in a folder."""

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
#: One path or several, each of a recording, a folder or a manifest.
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
_UNREAD_SUFFIXES = (".xdf", ".xdfz", ".gdf", ".cnt", ".mff", ".nwb", ".trc", ".ebm", ".acq", ".gz")
UNREAD_FORMAT = "we do not read their format. Unpack them, or save them as EDF or FIF"

# These labels have their meaning in one cohort only.
_ISRUC_LABELS = {"X1": "Chin", "24": "Chin"}
_SHHS_LABELS = {"EEG": "C4-A1"} | dict.fromkeys(
    ("EEG(SEC)", "EEG2", "EEG 2", "EEG SEC", "EEG(SEC2)"), "C3-A2"
)
_MESA_LABELS = {"EEG1": "Fz-Cz", "EEG2": "Cz-Oz", "EEG3": "C4-M1"}
_NUMBERED_CHIN = {f"EMG{number}": f"Chin{number}" for number in "123"}


def _cohort_label_aliases(path: Path, coding: str | None) -> dict[str, str]:
    """Map a public cohort's own signal labels to the usual channel names, or return {}.

    The cohort is recognised by the file's name, or by the name of its coding of stages.
    """
    name = path.name.lower()
    if (
        (coding or "").lower() == "isruc"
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


def _read_bids_channels(recording: Path) -> tuple[dict[str, str], set[str]]:
    """Return each channel's kind and the bad channels, from a BIDS `_channels.tsv`, if any."""
    table = recording.with_name(f"{recording.stem.removesuffix('_eeg')}_channels.tsv")
    if not recording.stem.endswith("_eeg") or not table.is_file():
        return {}, set()
    with as_input_error(table, "a BIDS table of channels"):
        # BIDS prescribes UTF-8 and tabs, and an install for staging lacks what `read_rows` needs.
        lines = read_small_file(table).decode("utf-8-sig", "replace").splitlines()
        rows = {row["name"]: row for row in csv.DictReader(lines, delimiter="\t")}
    kinds = stated_kinds([row.get("type") or "" for row in rows.values()])
    bad = {name for name, row in rows.items() if row.get("status") == "bad"}
    return dict(zip(rows, kinds, strict=True)), bad


def open_recording(source: PathOrRaw, coding: str | None = None) -> Recording:
    """Open a recording or an `mne.io.Raw`. `coding` only helps to recognise ISRUC's labels."""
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
    aliases = _cohort_label_aliases(path, coding)
    kinds, bad = _read_bids_channels(path)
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
    """Return whether a file claims to hold signals. A damaged one does, so that it is reported."""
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
    """Return whether a file's suffix is that of a recording format that has no reader here."""
    is_packed_table = path.suffix.lower() == ".gz" and Path(path.stem).suffix.lower() not in READERS
    return path.suffix.lower() in _UNREAD_SUFFIXES and not is_packed_table


def as_paths(data: DataPaths) -> list[Path]:
    return [Path(data)] if isinstance(data, str | PathLike) else [Path(path) for path in data]


def recordings_among(files: Sequence[Path]) -> list[Path]:
    """Return the files that are recordings. A split FIF counts once, as its first part."""
    present = set(files)

    def is_later_part(path: Path) -> bool:
        # MNE names the parts x.fif and x-1.fif, and BIDS x_split-01_eeg.fif and x_split-02_eeg.fif.
        first = re.sub(r"-\d+(?=\.fif$)", "", path.name)
        first = re.sub(r"(?<=_split-)\d+(?=_.*\.fif$)", "01", first)
        return first != path.name and path.with_name(first) in present

    return [path for path in files if not is_later_part(path) and is_recording(path)]


def files_under(folder: Path) -> list[Path]:
    """Return all files in a tree, without hidden ones, run folders and other programs' litter."""
    files = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link may lead back to a folder above it.
        real = os.path.realpath(parent)
        if real in visited or _is_run_folder(Path(parent), names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        files += [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(files)


def _is_run_folder(folder: Path, names: list[str]) -> bool:
    """Return whether a folder, whose files have these `names`, is the output of a training run."""
    if "run.json" not in names:
        return False
    try:
        return {"format", "id", "work"} <= json.loads((folder / "run.json").read_bytes()).keys()
    except OSError, ValueError, AttributeError:
        return False
