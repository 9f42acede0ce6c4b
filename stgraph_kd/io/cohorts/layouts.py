"""Public cohorts as their providers lay them out.

A layout is a function that is shown one recording. It returns the night if it knows the name.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from stgraph_kd.errors import printable
from stgraph_kd.io.cohorts.source import Name, Source
from stgraph_kd.io.hypnograms.formats import HYPNOGRAM_SUFFIXES, is_staging_output
from stgraph_kd.io.hypnograms.labels import plain
from stgraph_kd.io.recordings.features import open_features
from stgraph_kd.io.recordings.formats import FEATURE_SUFFIX
from stgraph_kd.io.tables import read_records

_LABEL_WORDS = (
    "hypnogram|hypno|hyp|stages?|staging|sleepstages|scoring|sleepscoring|labels|annotations?|"
    "events|nsrr|profusion"
)


@dataclass(frozen=True)
class Folder:
    """A cohort's folder, and the files in it that are no recordings."""

    root: Path
    others: list[Path]
    scorer: int = 1

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.others:
            index[path.name.lower()].append(path)
        return index

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.others:
            if path.suffix.lower() in HYPNOGRAM_SUFFIXES:
                index[re.sub(rf"[ ._-]({_LABEL_WORDS})$", "", path.stem.lower())].append(path)
        return index

    def named(self, recording: Path, *names: str, anywhere: bool = False) -> Path | None:
        """The first of `names` that lies beside `recording`, in any letter case."""
        for name in names:
            for path in self._by_name.get(name.lower(), ()):
                if anywhere or path.parent == recording.parent:
                    return path
        return None

    def matching(self, pattern: str) -> Path | None:
        return next((p for p in self.others if re.fullmatch(pattern, p.name, re.IGNORECASE)), None)

    def of_same_stem(self, recording: Path) -> list[Path]:
        stem = recording.stem.lower()
        stems = dict.fromkeys((stem, re.sub(r"[ ._-](psg|raw|eeg)$", "", stem)))
        found = [path for each in stems for path in self._by_stem.get(each, ())]
        found = [path for path in found if path.parent == recording.parent] or found
        found = [path for path in found if not is_staging_output(path)]
        # A JSON file beside another hypnogram describes the recording.
        return [path for path in found if path.suffix.lower() != ".json"] or found


def _called(subject: str | None, scope: str = "") -> tuple[Name, ...]:
    return (Name(printable(scope), printable(subject)),) if subject else ()


def feature_night(path: Path, _: Folder) -> Source | None:
    if path.suffix.lower() != FEATURE_SUFFIX:
        return None
    subject = open_features(path).subject
    return Source(path, None, "feature nights", _called(subject))


def sleep_edf(path: Path, folder: Folder) -> Source | None:
    if not re.fullmatch(r"S[CT][47]\d{3}[A-Z]\w-PSG", path.stem, re.IGNORECASE):
        return None
    hypnogram = folder.matching(rf"{path.stem[:6]}\w\w-Hypnogram\.edf")
    # Cassette recordings run for most of a day.
    wake = 30.0 if path.stem.upper().startswith("SC") else None
    return Source(path, hypnogram, "Sleep-EDF", usual_wake_minutes=wake)


def isruc(path: Path, folder: Folder) -> Source | None:
    if not (match := re.fullmatch(r"(\d+)\.(?:rec|edf)|subject(\d+)\.mat", path.name.lower())):
        return None
    number = match[1] or match[2]
    names = [f"{number}_{folder.scorer}{suffix}" for suffix in (".txt", ".xlsx")]
    if path.suffix.lower() == ".edf" and not folder.named(
        path, f"{number}_1.txt", f"{number}_1.xlsx"
    ):
        return None
    home = path.absolute().parent
    subject = number
    if match[2]:
        # The provider's arrays lie apart from the labels, which stay in the subject's folder.
        labels = [p for name in names for p in folder.others if p.name.lower() == name]
        hypnogram = max(
            labels, key=lambda p: len(set(p.parts[:-1]) & set(path.parts)), default=None
        )
    else:
        hypnogram = folder.named(path, *names)
        if home.name == number:
            home = home.parent
            # Only subgroup II has a folder for each night within the subject's.
            if home.name.isdigit() and number in "12" and not (home / "3").exists():
                subject = home.name
                home = home.parent
    # Numbers restart in each subgroup.
    return Source(path, hypnogram, "ISRUC", _called(subject, home.name), coding="isruc")


def mass(path: Path, folder: Folder) -> Source | None:
    if not (match := re.fullmatch(r"(\d\d-\d\d-\d{4})[ _]PSG", path.stem, re.IGNORECASE)):
        return None
    return Source(path, folder.matching(rf"{match[1]}[ _]Base\.edf"), "MASS")


def hmc(path: Path, folder: Folder) -> Source | None:
    names = [f"{path.stem}_sleepscoring{suffix}" for suffix in (".edf", ".txt")]
    if re.fullmatch(r"SN\d{3}", path.stem, re.IGNORECASE) and (
        labels := folder.named(path, *names)
    ):
        return Source(path, labels, "HMC", _called(path.stem.upper()))
    return None


def nsrr(path: Path, folder: Folder) -> Source | None:
    names = [f"{path.stem}-{flavour}.xml" for flavour in ("nsrr", "profusion")]
    if not (hypnogram := folder.named(path, *names, anywhere=True)):
        return None
    # Names are cohort, visit and person: shhs1-200001 and shhs2-200001 are one person.
    if match := re.fullmatch(r"([a-z]+)\d?-(?:.*-)?([a-z]*\d{3,})", path.stem.lower()):
        return Source(path, hypnogram, "NSRR", _called(f"{match[1]}-{match[2]}"))
    return Source(path, hypnogram, "NSRR")


def dreem(path: Path, _: Folder) -> Source | None:
    if path.suffix.lower() != ".h5":
        return None
    # Only the provider's own names, which are UUIDs, are known to be one for each person.
    is_own = re.fullmatch(r"[0-9a-f-]+", path.stem)
    return Source(path, None, "Dreem DOD", _called(path.stem if is_own else None))


def ucddb(path: Path, folder: Folder) -> Source | None:
    if hypnogram := re.fullmatch(r"ucddb\d+", path.stem) and folder.named(
        path, f"{path.stem}_stage.txt"
    ):
        return Source(path, hypnogram, "UCDDB", _called(path.stem), coding="ucddb")
    return None


@cache
def _people(participants: Path, _modified: float) -> dict[str, str]:
    return {
        record["participantid"]: f"pid-{record['pid']}"
        for _, record in read_records(participants, {"participantid"})
        if plain(record.get("pid", "")) not in ("", "na")
    }


def _bids_scope(root: Path) -> str:
    """Subjects are numbered within a data set. Without its description, that is not known."""
    return root.absolute().name if (root / "dataset_description.json").exists() else ""


def bids(path: Path, folder: Folder) -> Source | None:
    if not (match := re.fullmatch(r"((sub-[^_]+).*)_eeg", path.stem)):
        return None
    root = next((p.parent for p in path.absolute().parents if p.name == match[2]), folder.root)
    participants = root / "participants.tsv"
    people = _people(participants, participants.stat().st_mtime) if participants.exists() else {}
    source = Source(path, None, "BIDS", _called(people.get(match[2], match[2]), _bids_scope(root)))
    if events := folder.named(path, f"{match[1]}_events.tsv"):
        found = [events]
    else:
        # cEEGrid keeps each scoring under an acquisition label of its own.
        session = re.sub(r"_acq-[^_]+", "", match[1])
        found = [
            p for p in folder.others if re.sub(r"_acq-[^_]+", "", p.name) == f"{session}_events.tsv"
        ]
        acquisition = re.search(r"_acq-[^_]+|$", match[1].lower())
        found = [p for p in found if acquisition and acquisition[0] in p.name.lower()]
        found = [p for p in found if "acq-psg" in p.name.lower()] or found
    if not found:
        return source
    header = found[0].read_bytes()[:1000].lower()
    if b"stage_ai" in header and b"stage_hum" not in header:
        return replace(source, model_scored=True)
    return replace(source, hypnogram=found[0], coding="aasm" if b"stage_hum" in header else None)


def same_stem(path: Path, folder: Folder) -> Source:
    found = folder.of_same_stem(path)
    source = Source(path, next(iter(found), None), "recordings beside hypnograms")
    if len(found) > 1:
        names = " and ".join(str(each) for each in found)
        return replace(
            source, fault=f"{path} has several hypnograms: {names}. Keep one, or write a manifest."
        )
    return source


LAYOUTS: tuple[Callable[[Path, Folder], Source | None], ...] = (
    feature_night, sleep_edf, isruc, mass, hmc, nsrr, dreem, ucddb, bids,
)  # fmt: skip
