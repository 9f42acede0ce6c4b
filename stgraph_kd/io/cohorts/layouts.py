"""Recognise the nights of public cohorts, as their providers lay them out.

A layout is a function that is given one recording and its folder. It returns the night if the
file's name belongs to its cohort, and None otherwise.
"""

import re
from collections.abc import Callable
from pathlib import Path

from stgraph_kd.errors import InputError
from stgraph_kd.io.cohorts.bids import bids
from stgraph_kd.io.cohorts.folder import CohortFolder
from stgraph_kd.io.cohorts.names import MASS_NIGHT, NSRR_VISIT_AND_PERSON, SLEEP_EDF_NIGHT
from stgraph_kd.io.cohorts.source import NightSource, subject_names
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.recordings.edf import open_edf
from stgraph_kd.io.recordings.features import open_features
from stgraph_kd.io.recordings.formats import EDF_SUFFIXES, FEATURE_SUFFIX


def feature_night(path: Path, _: CohortFolder) -> NightSource | None:
    if path.suffix.lower() != FEATURE_SUFFIX:
        return None
    subject = open_features(path).subject
    return NightSource(path, None, "feature nights", subject_names(subject))


def sleep_edf(path: Path, folder: CohortFolder) -> NightSource | None:
    if not re.fullmatch(rf"{SLEEP_EDF_NIGHT}-PSG", path.stem, re.IGNORECASE):
        return None
    hypnogram = folder.find_by_pattern(path, rf"{path.stem[:6]}\w\w-Hypnogram\.edf")
    # Cassette recordings run for most of a day.
    wake = 30.0 if path.stem.upper().startswith("SC") else None
    return NightSource(path, hypnogram, "Sleep-EDF", usual_wake_minutes=wake)


def isruc(path: Path, folder: CohortFolder) -> NightSource | None:
    """Return the night of an ISRUC recording: `N.rec`, `N.edf` or `subjectN.mat`."""
    match = re.fullmatch(r"(\d+)\.(?:rec|edf)|subject(\d+)\.mat", path.name.lower())
    if not match:
        return None
    number = match[1] or match[2]
    if path.suffix.lower() == ".edf" and not _find_isruc_labels(path, folder, f"{number}_1"):
        return None
    subgroup = path.absolute().parent
    subject = number
    if not match[2] and subgroup.name == number:
        subgroup = subgroup.parent
        # Only subgroup II has a folder for each night within the subject's.
        is_night_number = number in ("1", "2")
        if subgroup.name.isdigit() and is_night_number and not (subgroup / "3").exists():
            subject = subgroup.name
            subgroup = subgroup.parent
    files = {f"scorer {n}": _find_isruc_labels(path, folder, f"{number}_{n}") for n in (1, 2)}
    scorers = tuple((name, file) for name, file in files.items() if file)
    return NightSource(
        path,
        files[f"scorer {folder.scorer}"],
        "ISRUC",
        subject_names(subject, subgroup.name),  # Numbers restart in each subgroup.
        coding="isruc",
        scorers=scorers if len(scorers) > 1 else (),
    )


def _find_isruc_labels(recording: Path, folder: CohortFolder, stem: str) -> Path | None:
    """Return the hypnogram with this stem beside a recording, or the nearest one to a .mat."""
    names = f"{stem}.txt", f"{stem}.xlsx"
    if recording.suffix.lower() != ".mat":
        return folder.find_beside(recording, *names)
    # The provider's arrays lie apart from the labels, which stay in the subject's folder.
    files = [path for name in names for path in folder.find_anywhere(name)]
    return max(files, key=lambda p: len(set(p.parts[:-1]) & set(recording.parts)), default=None)


def mass(path: Path, folder: CohortFolder) -> NightSource | None:
    match = re.fullmatch(rf"({MASS_NIGHT})[ _]PSG", path.stem, re.IGNORECASE)
    if not match:
        return None
    names = (rf"{match[1]}[ _]{word}\.edf" for word in ("Base", "Annotations"))
    labels = next(filter(None, (folder.find_by_pattern(path, name) for name in names)), None)
    return NightSource(path, labels, "MASS")


def hmc(path: Path, folder: CohortFolder) -> NightSource | None:
    if not re.fullmatch(r"SN\d{3}", path.stem, re.IGNORECASE):
        return None
    names = [f"{path.stem}_sleepscoring{suffix}" for suffix in (".edf", ".txt")]
    labels = folder.find_beside(path, *names)
    return NightSource(path, labels, "HMC", subject_names(path.stem.upper())) if labels else None


def nsrr(path: Path, folder: CohortFolder) -> NightSource | None:
    if path.name.lower().startswith("homepap-home-"):
        return NightSource(path, None, "NSRR", skip_reason="HomePAP's home studies have no EEG")
    names = [f"{path.stem}{ending}" for ending in ("-nsrr.xml", "-profusion.xml", ".stg.txt")]
    names.append(f"{path.stem}.allscore.txt")
    hypnogram = folder.find_by_name(path, *names)
    if not hypnogram:
        return None
    # Names are cohort, visit and person: shhs1-200001 and shhs2-200001 are one person.
    if match := re.fullmatch(rf"([a-z]+){NSRR_VISIT_AND_PERSON}(?:-nsrr)?", path.stem.lower()):
        return NightSource(path, hypnogram, "NSRR", subject_names(f"{match[1]}-{match[2]}"))
    return NightSource(path, hypnogram, "NSRR")


def dreem(path: Path, folder: CohortFolder) -> NightSource | None:
    if path.suffix.lower() != ".h5":
        return None
    # Only the provider's own names, which are UUIDs, are known to be one for each person.
    is_uuid = re.fullmatch(r"[0-9a-f-]+", path.stem)
    # The recording holds the consensus. Each scorer's own stages are published in a folder.
    scorers = tuple(
        (file.parent.name.replace("_", " "), file)
        for file in folder.find_anywhere(f"{path.stem}.json")
        if re.fullmatch(r"scorer_\d+", file.parent.name)
    )
    names = subject_names(path.stem if is_uuid else None)
    return NightSource(path, None, "Dreem DOD", names, coding="aasm", scorers=scorers)


def ucddb(path: Path, folder: CohortFolder) -> NightSource | None:
    if re.fullmatch(r"ucddb\d+_lifecard", path.stem):
        return NightSource(
            path, None, "UCDDB", skip_reason="they are Holter recordings of the heart"
        )
    hypnogram = folder.find_beside(path, f"{path.stem}_stage.txt")
    if hypnogram and re.fullmatch(r"ucddb\d+", path.stem):
        return NightSource(path, hypnogram, "UCDDB", subject_names(path.stem), coding="ucddb")
    return None


def _is_one_channel_of_a_night(path: Path, folder: CohortFolder) -> bool:
    """Return whether an EDF file lies among other recordings and is named after its one signal."""
    if path.suffix.lower() not in EDF_SUFFIXES or len(folder.recordings_beside(path)) == 1:
        return False
    labels = [normalise_text(signal.label) for signal in open_edf(path).signals]
    return len(labels) == 1 and labels[0] == normalise_text(path.stem)


def same_stem(path: Path, folder: CohortFolder) -> NightSource:
    """Return the night of a recording that no layout knows, with the hypnogram of its name."""
    hypnogram, of_models = folder.find_by_stem(path)
    if hypnogram is None and _is_one_channel_of_a_night(path, folder):
        raise InputError(
            f"{path} seems to be one channel of a night that has a file for each. Join them in a "
            "manifest: one under recording, and the others under companion, companion2 and so on."
        )
    return NightSource(path, hypnogram, "recordings beside hypnograms", model_files=of_models)


LAYOUTS: tuple[Callable[[Path, CohortFolder], NightSource | None], ...] = (
    feature_night, sleep_edf, isruc, mass, hmc, nsrr, dreem, ucddb, bids,
)  # fmt: skip
