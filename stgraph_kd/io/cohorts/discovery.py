"""From what a user points at to a list of nights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from stgraph_kd.errors import InputError, listing, printable, warn
from stgraph_kd.io.cohorts.folder import Folder
from stgraph_kd.io.cohorts.layouts import LAYOUTS, same_stem
from stgraph_kd.io.cohorts.manifest import read_manifest
from stgraph_kd.io.cohorts.names import names_somebody, subject_in
from stgraph_kd.io.cohorts.source import Name, Source
from stgraph_kd.io.cohorts.subjects import NightIdentity, find_with_pattern, identify
from stgraph_kd.io.recordings.formats import READERS, PathOrName, files_under, recordings_among

Data = PathOrName | Sequence[PathOrName]

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ISRUC_PREFERENCE = (".rec", ".edf", ".mat")


class Found(NamedTuple):
    sources: list[Source]
    #: Recordings that are no nights of their cohort, each with the reason.
    left_out: dict[Path, str]


def find_nights(
    data: Data, *, coding: str | None = None, subject_pattern: str | None = None, scorer: int = 1
) -> list[Source]:
    """The nights in folders or manifests, with their subjects as far as names can tell.

    It reads no samples, so it cannot know a copy as the commands do.

    Args:
        data: One or more folders, manifests or recordings.
        coding: What integer labels mean.
        subject_pattern: A regular expression whose first group finds the subject.
        scorer: Which of ISRUC's two scorers gives the labels.
    """
    sources, left_out = find_sources(
        data, coding=coding, subject_pattern=subject_pattern, scorer=scorer
    )
    people = identify([NightIdentity(names=each.names, path=each.place) for each in sources])
    warn(*notes_on_left_out(left_out), *notes_on_unnamed(sources))
    return [
        replace(source, subject=subject)
        for source, subject in zip(sources, people.subjects, strict=True)
    ]


def find_sources(
    data: Data,
    *,
    coding: str | None,
    subject_pattern: str | None,
    scorer: int,
    earlier_patterns: Sequence[str] = (),
    labelled: bool = True,
) -> Found:
    """The nights with all names that they are given. `identify` says who is who."""
    nights: dict[Path, Source] = {}
    left_out: dict[Path, str] = {}
    paths = _cohorts(data)
    folder_names = [
        path.resolve().stem if path.is_file() else path.resolve().name for path in paths
    ]
    for (path, only), name in zip(paths.items(), folder_names, strict=True):
        sources = []
        for source in _scan(path, only, scorer):
            if source.is_companion and not only:
                continue
            if labelled and source.model_scored:
                left_out[source.recording] = "only a model has scored them"
            elif source.passed_over and not only:
                left_out[source.recording] = source.passed_over
            else:
                sources.append(source)
        if not sources:
            raise InputError(
                f"{path} holds no nights. Point at a manifest, or at a folder of recordings "
                f"({', '.join(READERS)}) with their hypnograms, or of feature nights (.npz). "
                f"{' '.join(notes_on_left_out(left_out))}".strip()
            )
        cohort = printable(name if folder_names.count(name) == 1 else str(path))
        for source in sources:
            source = _with_names(source, subject_pattern, earlier_patterns)
            source = replace(source, cohort=source.cohort or cohort, coding=coding or source.coding)
            # A recording that two inputs reach keeps what either says of it.
            if twin := nights.get(source.recording.resolve()):
                names = tuple(dict.fromkeys(source.names + twin.names))
                source = replace(source, names=names, part=source.part or twin.part)
            nights[source.recording.resolve()] = source
    _check_pattern(list(nights.values()), subject_pattern)
    return Found(list(nights.values()), left_out)


def notes_on_left_out(left_out: Mapping[Path, str]) -> list[str]:
    notes = []
    for reason in dict.fromkeys(left_out.values()):
        names = [printable(path.name) for path, each in left_out.items() if each == reason]
        notes.append(f"Left out, since {reason}: {listing(names, 3)}.")
    return notes


def files_in(data: Data) -> list[Path]:
    """All files of the folders that nights are looked for in."""
    return [file for path in as_paths(data) if path.is_dir() for file in files_under(path)]


def notes_on_unnamed(sources: Sequence[Source]) -> list[str]:
    unnamed = [source.cohort for source in sources if not source.names]
    return [
        f"{cohort}: nothing names the subjects, so each of {unnamed.count(cohort)} files stands "
        "for one person. If somebody has several nights, give --subject-pattern or a manifest."
        for cohort in dict.fromkeys(unnamed)
    ]


def as_paths(data: Data) -> list[Path]:
    return [Path(data)] if isinstance(data, str | PathLike) else [Path(each) for each in data]


def _with_names(source: Source, pattern: str | None, earlier_patterns: Sequence[str]) -> Source:
    """A pattern adds a name and takes none away, so that it never parts one person's nights."""
    names = list(source.names)
    path = Path(printable(str(source.recording)))
    scope = names[0].scope if names else ""
    if not names and (person := subject_in(path.stem)):
        names.append(Name("", person))
    for earlier in earlier_patterns:
        if text := find_with_pattern(earlier, path):
            names.append(Name(scope, text))
    if pattern:
        if text := find_with_pattern(pattern, path):
            names.insert(0, Name(scope, text))
        elif not names:
            raise InputError(f"--subject-pattern {pattern!r} finds no subject in {path}.")
    return replace(source, names=tuple(dict.fromkeys(names)))


def _check_pattern(sources: Sequence[Source], pattern: str | None) -> None:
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


def _cohorts(data: Data) -> dict[Path, set[Path]]:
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


def _scan(path: Path, only: set[Path], scorer: int) -> list[Source]:
    """The nights of a manifest or a folder, or `only` some that lie directly in that folder."""
    if path.is_file():
        return read_manifest(path)
    files = sorted(filter(Path.is_file, path.iterdir())) if only else files_under(path)
    if (path / "dataset_description.json").exists():
        aside = {path / "derivatives", path / "sourcedata"}
        files = [file for file in files if not aside.intersection(file.parents)]
    recordings = dict.fromkeys(recordings_among(files))
    folder = Folder(
        path, list(recordings), [file for file in files if file not in recordings], scorer
    )
    if not only and (manifest := folder.beside(path / "_", "manifest.csv", "manifest.tsv")):
        return read_manifest(manifest)
    sources = [_source(file, folder) for file in recordings if file in only or not only]
    return _without_isruc_copies(sources)


def _source(path: Path, folder: Folder) -> Source:
    try:
        known = (layout(path, folder) for layout in LAYOUTS)
        return next(filter(None, known), None) or same_stem(path, folder)
    except InputError as error:
        return Source(path, None, "unreadable", fault=str(error))


def _without_isruc_copies(sources: list[Source]) -> list[Source]:
    """ISRUC's users keep renamed copies and the provider's arrays beside the recordings."""
    forms: dict[Path, list[Source]] = {}
    for source in sources:
        labels = source.hypnogram if source.layout == "ISRUC" else None
        forms.setdefault(labels or source.recording, []).append(source)

    def rank(source: Source) -> int:
        suffix = source.recording.suffix.lower()
        return _ISRUC_PREFERENCE.index(suffix) if suffix in _ISRUC_PREFERENCE else 0

    return [min(each, key=rank) for each in forms.values()]
