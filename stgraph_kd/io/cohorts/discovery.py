"""From what a user points at to a list of nights and their subjects."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.io.cohorts.layouts import LAYOUTS, Folder, same_stem
from stgraph_kd.io.cohorts.manifest import read_manifest
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.recordings.formats import (
    READERS,
    PathOrName,
    files_under,
    is_recording,
    outside_runs,
)

Data = PathOrName | Sequence[PathOrName]

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_NIGHT_WORDS = r"night|nacht|nuit|session|sess?|visit|day|run|rec|week|time"
# What is left of a name without these is the person.
_NIGHT_MARK = re.compile(
    rf"(?<![a-z])(?:{_NIGHT_WORDS})[ _-]?(?:\d+|[a-d]\b)"
    r"|(?<=\d)[ _-]?(?:[nvst]\d{1,2}|[a-d]|pre|post|baseline|follow[ _-]?up)$"
    r"|(?<=\d)[ _-]\d{1,2}$"
    r"|(?:19|20)\d\d[_-]?[01]\d[_-]?[0-3]\d"
)


def as_paths(data: Data) -> list[Path]:
    return [Path(data)] if isinstance(data, str | PathLike) else [Path(each) for each in data]


def _source(path: Path, folder: Folder) -> Source:
    try:
        known = (layout(path, folder) for layout in LAYOUTS)
        return next(filter(None, known), None) or same_stem(path, folder)
    except InputError as error:
        return Source(path, None, path.stem, "unreadable", fault=str(error))


def _without_copies(sources: list[Source]) -> list[Source]:
    """ISRUC's users keep renamed copies and the provider's arrays beside the recordings."""
    preference = (".rec", ".edf", ".mat")
    best: dict[Path, Source] = {}
    for source in sources:
        key = (
            source.hypnogram if source.layout == "ISRUC" and source.hypnogram else source.recording
        )
        best[key] = min(
            best.get(key, source),
            source,
            key=lambda s: (
                preference.index(s.recording.suffix.lower()) if s.layout == "ISRUC" else 0
            ),
        )
    return list(best.values())


def _scan(path: Path, only: set[Path], scorer: int) -> list[Source]:
    """The nights of a manifest or a folder, or `only` some that lie directly in that folder."""
    if path.is_file():
        return read_manifest(path)
    files = outside_runs(
        sorted(filter(Path.is_file, path.iterdir())) if only else files_under(path)
    )
    if (path / "dataset_description.json").exists():
        aside = {path / "derivatives", path / "sourcedata"}
        files = [file for file in files if not aside.intersection(file.parents)]
    recordings = {file: None for file in files if is_recording(file)}
    folder = Folder(path, [file for file in files if file not in recordings], scorer)
    if not only and (manifest := folder.named(path / "_", "manifest.csv", "manifest.tsv")):
        return read_manifest(manifest)
    return _without_copies([_source(f, folder) for f in recordings if f in only or not only])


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


def _name_subjects(sources: list[Source], pattern: str) -> list[Source]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--subject-pattern {pattern!r} is no regular expression: {error}."
        ) from None
    named = []
    for source in sources:
        path = source.recording
        match = expression.search(path.name) or expression.search(path.as_posix())
        if not match or not (subject := match[min(expression.groups, 1)]):
            raise InputError(f"--subject-pattern {pattern!r} finds no subject in {path}.")
        scope = "" if source.file_is_subject else source.scope
        named.append(replace(source, subject=subject, scope=scope, file_is_subject=False))
    return named


def _let_files_stand_for_people(sources: list[Source], where: Path) -> None:
    people = defaultdict(list)
    several_folders = len({source.recording.parent for source in sources}) > 1
    names = [source.recording.stem.lower() for source in sources]
    # "patient_1" to "patient_9" are nine people, but "anna_1", "anna_2" and "ben_1" are two.
    counted = [re.fullmatch(r"(.*[a-z])[ _-]?0?[1-3]", name) for name in names]
    if all(counted) and len({match[1] for match in counted if match}) > 1:
        names = [match[1] for match in counted if match]
    for source, name in zip(sources, names, strict=True):
        # "night1" alone numbers files, but within "p01/" it numbers that person's nights.
        person = _NIGHT_MARK.sub("", name).strip(" _-")
        people[person or (source.recording.parent if several_folders else name)].append(source)
    for nights in people.values():
        if len(nights) > 1:
            raise InputError(
                f"{nights[0].recording} and {nights[1].recording} look like one person's nights, "
                "which must not be split between training and test. Say who is who with "
                "--subject-pattern, such as '^([^_]+)_' for the name up to its first underscore "
                "or '(.+)' if each file is another person, or with a manifest."
            )
    warn(
        f"{where}: nothing names the subjects, so each of {len(sources)} files stands for one "
        "person. If somebody has several nights, give --subject-pattern or a manifest."
    )


def _qualify(sources: list[Source]) -> list[Source]:
    """Where cohorts that know their people use one name for two, add the cohort to it."""
    scopes = defaultdict(set)
    for source in sources:
        if source.scope and not source.file_is_subject:
            scopes[source.subject].add(source.scope)
    if all(len(each) == 1 for each in scopes.values()):
        return sources
    return [
        replace(s, subject=f"{s.scope}/{s.subject}") if s.scope and not s.file_is_subject else s
        for s in sources
    ]


def find_nights(
    data: Data,
    *,
    coding: str | None = None,
    subject_pattern: str | None = None,
    scorer: int = 1,
    labelled: bool = True,
) -> list[Source]:
    """The nights in one or more folders or manifests."""
    nights: dict[Path, Source] = {}
    paths = _cohorts(data)
    for path, only in paths.items():
        sources = _scan(path, only, scorer)
        if labelled and (unscored := [s.recording.name for s in sources if s.model_scored]):
            warn(f"Left out, since only a model has scored them: {listing(unscored, 3)}.")
            sources = [source for source in sources if not source.model_scored]
        if not sources:
            raise InputError(
                f"{path} holds no nights. Point at a manifest, or at a folder of recordings "
                f"({', '.join(READERS)}) with their hypnograms, or of feature nights (.npz)."
            )
        if subject_pattern:
            sources = _name_subjects(sources, subject_pattern)
        elif unnamed := [source for source in sources if source.file_is_subject]:
            _let_files_stand_for_people(unnamed, path)
        name = path.resolve().stem if path.is_file() else path.resolve().name
        cohort = name if [each.resolve().stem for each in paths].count(name) <= 1 else str(path)
        for source in sources:
            nights[source.recording.resolve()] = replace(
                source,
                cohort=source.cohort or cohort,
                scope=cohort if source.file_is_subject else source.scope,
                coding=coding or source.coding,
            )
    return _qualify(list(nights.values()))
