"""From what a user points at to a list of nights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stgraph_kd.errors import InputError, listing, printable, warn
from stgraph_kd.io.cohorts.folder import CohortFolder
from stgraph_kd.io.cohorts.layouts import LAYOUTS, same_stem
from stgraph_kd.io.cohorts.manifest import read_manifest
from stgraph_kd.io.cohorts.names import names_somebody, subject_in
from stgraph_kd.io.cohorts.source import NightSource, SubjectName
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
    #: Files that are no nights of their cohort, each with the reason.
    left_out: dict[Path, str] = field(default_factory=dict)
    manifests: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    #: What was not read and is unlikely to matter, such as a manifest's column of ages.
    remarks: list[str] = field(default_factory=list)

    @property
    def files(self) -> set[Path]:
        """All that are used, or are said not to be."""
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
    """The nights in folders or manifests, with their subjects as far as names can tell.

    It reads no samples, so it cannot know a copy as the commands do.

    Args:
        data: One or more folders, manifests or recordings.
        coding: What integer labels mean.
        subject_pattern: A regular expression whose first group finds the subject.
        scorer: Which of ISRUC's two scorers gives the labels.
    """
    found = find_sources(data, coding=coding, subject_pattern=subject_pattern, scorer=scorer)
    sources = found.sources
    people = identify_subjects(
        [NightIdentity(names=each.names, path=each.absolute_path) for each in sources]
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
    """The nights with all names that they are given. `identify_subjects` says who is who."""
    nights: dict[Path, NightSource] = {}
    found = DiscoveredNights()
    paths = _cohorts(data)
    folder_names = [
        path.resolve().stem if path.is_file() else path.resolve().name for path in paths
    ]
    for (path, only), name in zip(paths.items(), folder_names, strict=True):
        sources = []
        for source in _scan(path, only, scorer, found):
            if source.is_companion and not only:
                continue
            if labelled and source.model_scored:
                found.left_out[source.recording] = "only a model has scored them"
            elif source.skip_reason and not only:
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
            source = _with_names(source, subject_pattern, earlier_patterns)
            source = replace(source, cohort=source.cohort or cohort, coding=coding or source.coding)
            twin = nights.get(source.recording.resolve())
            nights[source.recording.resolve()] = _merged(twin, source) if twin else source
    found.sources = list(nights.values())
    _check_pattern(found.sources, subject_pattern)
    _leave_out_unused(as_paths(data), found)
    return found


def _merged(first: NightSource, second: NightSource) -> NightSource:
    """A recording that two inputs reach keeps what either says of it. A manifest comes first."""
    if first.layout != "manifest":
        first, second = second, first
    if second.layout == "manifest":
        for what in ("hypnogram", "part", "coding"):
            ours, theirs = (getattr(each, what) for each in (first, second))
            is_same_file = (
                what == "hypnogram" and ours and theirs and ours.resolve() == theirs.resolve()
            )
            if ours and theirs and ours != theirs and not is_same_file:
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


def _leave_out_unused(named: Sequence[Path], found: DiscoveredNights) -> None:
    """Whatever happened to a file that the user has named, it does not vanish in silence."""
    files = [path for path in named if path.is_file()]
    accounted = {path.resolve() for path in found.files} if files else set()
    for path in files:
        if path.resolve() not in accounted:
            is_readable = is_recording(path)
            found.left_out[path] = (
                "their folder's manifest or layout does not use them"
                if is_readable
                else "they are neither a recording that we read nor a night's hypnogram"
            )


def files_in(data: DataPaths) -> list[Path]:
    """All files of the folders that nights are looked for in."""
    return [file for path in as_paths(data) if path.is_dir() for file in files_under(path)]


def notes_on_unnamed(sources: Sequence[NightSource]) -> list[str]:
    unnamed = [source.cohort for source in sources if not source.names]
    return [
        f"{cohort}: nothing names the subjects, so each of {unnamed.count(cohort)} files stands "
        "for one person. If somebody has several nights, give --subject-pattern or a manifest."
        for cohort in dict.fromkeys(unnamed)
    ]


def _with_names(
    source: NightSource, pattern: str | None, earlier_patterns: Sequence[str]
) -> NightSource:
    """A pattern adds a name and takes none away, so that it never parts one person's nights."""
    names = list(source.names)
    path = Path(printable(str(source.recording)))
    scope = names[0].scope if names else ""
    if not names and (person := subject_in(path.stem)):
        names.append(SubjectName("", person))
    for earlier in earlier_patterns:
        if text := find_with_pattern(earlier, path):
            names.append(SubjectName(scope, text))
    if pattern:
        if text := find_with_pattern(pattern, path):
            names.insert(0, SubjectName(scope, text))
        elif not names:
            raise InputError(f"--subject-pattern {pattern!r} finds no subject in {path}.")
    return replace(source, names=tuple(dict.fromkeys(names)))


def _check_pattern(sources: Sequence[NightSource], pattern: str | None) -> None:
    """A name such as `psg`, in every person's folder, would make one person of all."""
    first_with: dict[str, Path] = {}
    for source in sources if pattern else ():
        path = source.recording
        if source.names[0].text in (path.name, path.stem) and not names_somebody(path.stem):
            other = first_with.setdefault(path.stem, path)
            if other.parent != path.parent:
                raise InputError(
                    f"--subject-pattern {pattern!r} makes one person of {other} and {path}, by a "
                    "name that is nobody's. If each folder is a person, give '([^/]+)/[^/]+$'."
                )


def _cohorts(data: DataPaths) -> dict[Path, set[Path]]:
    """Each folder or manifest is a cohort. So are the recordings named from one folder."""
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


def _scan(path: Path, only: set[Path], scorer: int, found: DiscoveredNights) -> list[NightSource]:
    """The nights of a manifest or a folder, or `only` some that lie directly in that folder."""
    if path.is_file():
        return _listed_in(path, found)
    files = sorted(filter(Path.is_file, path.iterdir())) if only else files_under(path)
    if (path / "dataset_description.json").exists():
        aside = {path / "derivatives", path / "sourcedata"}
        files = [file for file in files if not aside.intersection(file.parents)]
    recordings = dict.fromkeys(recordings_among(files))
    folder = CohortFolder(
        path, list(recordings), [file for file in files if file not in recordings], scorer
    )
    if not only and (manifest := _own_manifest(folder, found)):
        return _listed_in(manifest, found)
    if not only:
        found.left_out |= dict.fromkeys(filter(is_of_unread_format, files), UNREAD_FORMAT)
    sources = [_source(file, folder) for file in recordings if file in only or not only]
    return _without_isruc_copies(sources)


def _own_manifest(folder: CohortFolder, found: DiscoveredNights) -> Path | None:
    inside = folder.root / "_"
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


def _listed_in(path: Path, found: DiscoveredNights) -> list[NightSource]:
    manifest = read_manifest(path)
    found.manifests.append(path)
    found.doubts += manifest.doubts
    found.remarks += manifest.remarks
    return manifest.sources


def _source(path: Path, folder: CohortFolder) -> NightSource:
    try:
        known = (layout(path, folder) for layout in LAYOUTS)
        if (source := next(filter(None, known), None)) is None:
            return same_stem(path, folder)
        found = () if source.hypnogram else folder.model_files(path)
        if further := tuple(file for file in found if file not in source.model_files):
            return replace(source, model_files=further, model_scored=False)
        return source
    except InputError as error:
        return NightSource(path, None, "unreadable", fault=str(error))


def _without_isruc_copies(sources: list[NightSource]) -> list[NightSource]:
    """ISRUC's users keep renamed copies and the provider's arrays beside the recordings."""
    forms: dict[Path, list[NightSource]] = {}
    for source in sources:
        labels = source.hypnogram if source.layout == "ISRUC" else None
        forms.setdefault(labels or source.recording, []).append(source)

    def rank(source: NightSource) -> int:
        suffix = source.recording.suffix.lower()
        return _ISRUC_PREFERENCE.index(suffix) if suffix in _ISRUC_PREFERENCE else 0

    return [min(each, key=rank) for each in forms.values()]
