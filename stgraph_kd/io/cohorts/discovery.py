"""Find the nights in the folders, manifests and recordings that a user names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stgraph_kd.errors import InputError, listing, printable, warn
from stgraph_kd.io.cohorts.folder import CohortFolder
from stgraph_kd.io.cohorts.layouts import LAYOUTS, same_stem
from stgraph_kd.io.cohorts.manifest import read_manifest
from stgraph_kd.io.cohorts.names import names_somebody, subject_in
from stgraph_kd.io.cohorts.source import NightSource, SubjectName, subject_names
from stgraph_kd.io.cohorts.subjects import NightIdentity, find_with_pattern, identify_subjects
from stgraph_kd.io.recordings.formats import (
    READERS,
    UNREAD_FORMAT,
    DataPaths,
    as_paths,
    files_under,
    is_of_unread_format,
    is_recording,
    recordings_among,
)

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ISRUC_PREFERENCE = (".rec", ".edf", ".mat")


@dataclass
class DiscoveredNights:
    sources: list[NightSource] = field(default_factory=list)
    #: The files that were skipped, each with the reason.
    left_out: dict[Path, str] = field(default_factory=dict)
    manifests: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    #: What was not read and is unlikely to matter, such as a manifest's column of ages.
    remarks: list[str] = field(default_factory=list)

    @property
    def files(self) -> set[Path]:
        """Every file that is either used or reported as left out."""
        used = (file for source in self.sources for file in source.files)
        return {*used, *self.left_out, *self.manifests}

    @property
    def notes(self) -> list[str]:
        notes = []
        for reason in dict.fromkeys(self.left_out.values()):
            names = [printable(path.name) for path, why in self.left_out.items() if why == reason]
            notes.append(f"Left out, since {reason}: {listing(names, 3)}.")
        return notes + self.doubts


def find_nights(
    data: DataPaths,
    *,
    coding: str | None = None,
    subject_pattern: str | None = None,
    scorer: int = 1,
) -> list[NightSource]:
    """Find the nights in folders or manifests, and pair each with its hypnogram and subject.

    The layouts of Sleep-EDF, ISRUC, MASS, HMC, NSRR, Dreem DOD, UCDDB and BIDS are recognised. Any
    other recording takes the hypnogram with its file name, or else its own annotations. Recordings
    that only a model has scored are left out, with an `InputWarning` like all that are skipped.

    Subjects are told apart by names alone. No samples are read, so a renamed copy of a recording is
    not recognised here, as it is by the commands.

    Args:
        data: One or more folders, manifests or recordings.
        coding: What integer labels mean, as a name such as `"aasm"` or as `"0=W,1=N1,..."`. It
            overrides the coding of a layout or a manifest.
        subject_pattern: A regular expression whose first group finds the subject in a file's name,
            or else in its path. It can join nights, but never parts those that share another name.
        scorer: Which of ISRUC's two scorers gives the labels.

    Returns:
        A `NightSource` for each night, with its `recording`, `hypnogram`, `subject` and `coding`.

    Raises:
        InputError: If an input holds no nights, or if files may be one person's and neither a
            manifest nor `subject_pattern` says whether they are.
    """
    found = find_sources(data, coding=coding, subject_pattern=subject_pattern, scorer=scorer)
    sources = found.sources
    people = identify_subjects(
        [NightIdentity(names=source.names, path=source.absolute_path) for source in sources]
    )
    warn(*found.notes, *notes_on_unnamed(sources))
    return [
        replace(source, subject=subject)
        for source, subject in zip(sources, people.subjects, strict=True)
    ]


def find_sources(
    data: DataPaths,
    *,
    coding: str | None,
    subject_pattern: str | None,
    scorer: int,
    earlier_patterns: Sequence[str] = (),
    labelled: bool = True,
) -> DiscoveredNights:
    """Return the nights with all their subject names, for `identify_subjects` to compare."""
    nights: dict[Path, NightSource] = {}
    found = DiscoveredNights()
    paths = _group_into_cohorts(data)
    folder_names = [
        path.resolve().stem if path.is_file() else path.resolve().name for path in paths
    ]
    for (path, named_files), name in zip(paths.items(), folder_names, strict=True):
        sources = []
        for source in _scan_cohort(path, named_files, scorer, found):
            if source.is_companion and not named_files:
                continue
            if labelled and source.model_scored:
                found.left_out[source.recording] = "only a model has scored them"
            elif source.skip_reason and not named_files:
                found.left_out[source.recording] = source.skip_reason
            else:
                sources.append(source)
        if not sources:
            raise InputError(
                f"{path} holds no nights. Point at a manifest, or at a folder of recordings "
                f"({', '.join(READERS)}) with their hypnograms, or of feature nights (.npz). "
                f"{' '.join(found.notes)}".strip()
            )
        cohort = printable(name if folder_names.count(name) == 1 else str(path))
        for source in sources:
            source = _add_subject_names(source, subject_pattern, earlier_patterns)
            source = replace(source, cohort=source.cohort or cohort, coding=coding or source.coding)
            key = source.recording.resolve()
            nights[key] = _merge_sources(nights[key], source) if key in nights else source
    found.sources = list(nights.values())
    _refuse_generic_subject_names(found.sources, subject_pattern)
    _note_unused_files(as_paths(data), found)
    return found


def _merge_sources(first: NightSource, second: NightSource) -> NightSource:
    """Merge two descriptions of one recording's files and subject. A manifest's entries win.

    `part` is train, validation or test, and `companions` are other devices' recordings.
    """
    if first.layout != "manifest":
        first, second = second, first
    if second.layout == "manifest":
        for attribute in ("hypnogram", "part", "coding"):
            ours, theirs = getattr(first, attribute), getattr(second, attribute)
            if not (ours and theirs) or ours == theirs:
                continue
            if attribute != "hypnogram" or ours.resolve() != theirs.resolve():
                raise InputError(
                    f"Two manifests list {first.recording}, one with {ours} and one with {theirs}. "
                    "Keep one. A second scorer's stages go into a column hypnogram2."
                )
    companions = {path.resolve(): path for path in first.companions + second.companions}
    return replace(
        first,
        hypnogram=first.hypnogram or second.hypnogram,
        names=tuple(dict.fromkeys(first.names + second.names)),
        part=first.part or second.part,
        coding=first.coding or second.coding,
        scorers=first.scorers or second.scorers,
        model_files=first.model_files or second.model_files,
        companions=tuple(companions.values()),
    )


def _note_unused_files(named: Sequence[Path], found: DiscoveredNights) -> None:
    """Add to `found.left_out` each file that the user named and that is neither used nor listed."""
    files = [path for path in named if path.is_file()]
    accounted = {path.resolve() for path in found.files} if files else set()
    for path in files:
        if path.resolve() not in accounted:
            found.left_out[path] = (
                "their folder's manifest or layout does not use them"
                if is_recording(path)
                else "they are neither a recording that we read nor a night's hypnogram"
            )


def files_in(data: DataPaths) -> list[Path]:
    """Return all files under the folders among `data`."""
    return [file for path in as_paths(data) if path.is_dir() for file in files_under(path)]


def notes_on_unnamed(sources: Sequence[NightSource]) -> list[str]:
    """Return a warning for each cohort with nights whose subject nothing names."""
    unnamed = [source.cohort for source in sources if not source.names]
    return [
        f"{cohort}: nothing names the subjects, so each of {unnamed.count(cohort)} files stands "
        "for one person. If somebody has several nights, give --subject-pattern or a manifest."
        for cohort in dict.fromkeys(unnamed)
    ]


def _add_subject_names(
    source: NightSource, pattern: str | None, earlier_patterns: Sequence[str]
) -> NightSource:
    """Return the source with the subject names added that its file name and the patterns give.

    These are the `--subject-pattern` of this run and of earlier runs. A scope is a name's data set.
    """
    # No name is taken away, so that a pattern never parts one person's nights.
    names = list(source.names)
    path = Path(printable(str(source.recording)))
    scope = names[0].scope if names else ""
    if not names:
        names += subject_names(subject_in(path.stem))
    for earlier in earlier_patterns:
        text = find_with_pattern(earlier, path)
        if text:
            names.append(SubjectName(scope, text))
    if pattern:
        text = find_with_pattern(pattern, path)
        if text:
            names.insert(0, SubjectName(scope, text))
        elif not names:
            raise InputError(f"--subject-pattern {pattern!r} finds no subject in {path}.")
    return replace(source, names=tuple(dict.fromkeys(names)))


def _refuse_generic_subject_names(sources: Sequence[NightSource], pattern: str | None) -> None:
    """Refuse a pattern that makes one subject of several folders' files named like `psg`."""
    if not pattern:
        return
    first_with_stem: dict[str, Path] = {}
    for source in sources:
        path = source.recording
        if source.names[0].text in (path.name, path.stem) and not names_somebody(path.stem):
            other = first_with_stem.setdefault(path.stem, path)
            if other.parent != path.parent:
                raise InputError(
                    f"--subject-pattern {pattern!r} makes one person of {other} and {path}, by a "
                    "name that is nobody's. If each folder is a person, give '([^/]+)/[^/]+$'."
                )


def _group_into_cohorts(data: DataPaths) -> dict[Path, set[Path]]:
    """Map each cohort's folder or manifest to its files that were named singly, if any."""
    cohorts: dict[Path, set[Path]] = {}
    paths = as_paths(data)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such folder or manifest.")
        if path.is_dir() or path.suffix.lower() in _MANIFEST_SUFFIXES:
            cohorts[path] = set()
        elif path.parent not in paths:
            cohorts.setdefault(path.parent, set()).add(path)
    return cohorts


def _scan_cohort(
    path: Path, named_files: set[Path], scorer: int, found: DiscoveredNights
) -> list[NightSource]:
    """Return the nights of a manifest or a folder, or only those of the folder's `named_files`.

    `scorer` picks one of ISRUC's two scorers. Skipped files and warnings are added to `found`.
    """
    if path.is_file():
        return _read_manifest_sources(path, found)
    files = sorted(filter(Path.is_file, path.iterdir())) if named_files else files_under(path)
    if (path / "dataset_description.json").exists():
        skipped = {path / "derivatives", path / "sourcedata"}
        files = [file for file in files if not skipped.intersection(file.parents)]
    recordings = dict.fromkeys(recordings_among(files))
    others = [file for file in files if file not in recordings]
    folder = CohortFolder(path, list(recordings), others, scorer)
    if not named_files:
        manifest = _find_folder_manifest(folder, found)
        if manifest:
            return _read_manifest_sources(manifest, found)
        found.left_out |= dict.fromkeys(filter(is_of_unread_format, files), UNREAD_FORMAT)
    wanted = [file for file in recordings if file in named_files or not named_files]
    return _without_isruc_copies([_recognise_night(file, folder) for file in wanted])


def _find_folder_manifest(folder: CohortFolder, found: DiscoveredNights) -> Path | None:
    """Return the folder's `manifest.csv` or `manifest.tsv`, or None.

    If there is only a `manifest.xlsx`, it is added to `found.left_out`.
    """
    inside = folder.root / "_"  # What lies beside this imaginary file lies in the root.
    csv, tsv, workbook = (
        folder.find_beside(inside, f"manifest.{s}") for s in ("csv", "tsv", "xlsx")
    )
    if csv and tsv:
        raise InputError(
            f"{folder.root} has {csv.name} and {tsv.name}. Name the one that you mean."
        )
    if workbook and not (csv or tsv):
        found.left_out[workbook] = "a workbook is read only if it is named in place of its folder"
    return csv or tsv


def _read_manifest_sources(path: Path, found: DiscoveredNights) -> list[NightSource]:
    """Return a manifest's nights, and add its path and its warnings to `found`."""
    manifest = read_manifest(path)
    found.manifests.append(path)
    found.doubts += manifest.doubts
    found.remarks += manifest.remarks
    return manifest.sources


def _recognise_night(path: Path, folder: CohortFolder) -> NightSource:
    """Return a recording's files and subject, by the first known data set whose naming fits it.

    Otherwise the hypnogram is sought by its stem. An error is returned as the source's `fault`.
    """
    try:
        source = next(filter(None, (layout(path, folder) for layout in LAYOUTS)), None)
        if source is None:
            return same_stem(path, folder)
        model_files = () if source.hypnogram else folder.model_files(path)
        new_files = tuple(file for file in model_files if file not in source.model_files)
        return replace(source, model_files=new_files, model_scored=False) if new_files else source
    except InputError as error:
        return NightSource(path, None, "unreadable", fault=str(error))


def _without_isruc_copies(sources: list[NightSource]) -> list[NightSource]:
    """Keep one recording for each ISRUC hypnogram, of the copies as .rec, .edf and .mat."""
    by_night: dict[Path, list[NightSource]] = {}
    for source in sources:
        labels = source.hypnogram if source.layout == "ISRUC" else None
        by_night.setdefault(labels or source.recording, []).append(source)

    def rank(source: NightSource) -> int:
        suffix = source.recording.suffix.lower()
        return _ISRUC_PREFERENCE.index(suffix) if suffix in _ISRUC_PREFERENCE else 0

    return [min(copies, key=rank) for copies in by_night.values()]
