"""The one rule of who is who. It sees all nights of a command together, and those of earlier runs.

Two nights are one person's if they are copies of each other, or if anything gives them one name:
a manifest, a cohort's layout, a feature night, a pattern, or a public cohort's way of naming
files. A night that nothing names stands for a person, unless it may be another night's: then
the command stops.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from stgraph_kd.errors import InputError
from stgraph_kd.io.cohorts.names import name_key, parse_file_name, person_number, subject_in
from stgraph_kd.io.cohorts.signature import Signature, find_copies
from stgraph_kd.io.cohorts.source import SubjectName

# With this many folders and no more nights in any, a folder looks like a person.
_FEWEST_PERSONAL_FOLDERS = 3
_MOST_NIGHTS_OF_A_PERSON = 4


@dataclass(frozen=True, kw_only=True)
class NightIdentity:
    """All that can tell whose night this is."""

    #: Every name that the person is given, the one to show first. Empty if nothing names them.
    names: tuple[SubjectName, ...]
    #: The recording. Of an earlier run's night, only the file's name is known.
    path: Path
    #: A hash of the stored bytes.
    content: str = ""
    signature: Signature = field(default_factory=Signature)
    #: Of an earlier run's night: what that run called the person, unique among all such runs.
    known_as: str = ""
    #: The names of labelled nights are shown first.
    unlabelled: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class People:
    #: For each night, the name to show. It is the same for one person, and differs for two.
    subjects: list[str]
    #: For each night, a number that its copies share.
    recordings: list[int]


class _Groups:
    """Numbered things, joined into groups."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def of(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index

    def join(self, indices: Iterable[int]) -> None:
        roots = {self.of(index) for index in indices}
        lowest = min(roots, default=0)
        for root in roots:
            self._parents[root] = lowest


def identify_subjects(nights: Sequence[NightIdentity]) -> People:
    """Who is who. Raises `InputError` where nights may be one person's and nothing settles it."""
    recordings = _Groups(len(nights))
    people = _Groups(len(nights))
    for copies in _copies(nights):
        recordings.join(copies)
        people.join(copies)
    for namesakes in (*_namesakes(nights), *_files_of_named_people(nights)):
        people.join(namesakes)
    persons = [people.of(index) for index in range(len(nights))]
    _stop_if_in_doubt(nights, persons)
    return People(_shown_names(nights, persons), list(map(recordings.of, range(len(nights)))))


def find_with_pattern(pattern: str, path: Path) -> str | None:
    """The first group of `--subject-pattern` in a file's name, or else in its path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--subject-pattern {pattern!r} is no regular expression: {error}."
        ) from None
    match = expression.search(path.name) or expression.search(path.as_posix())
    return (match[min(expression.groups, 1)] or None) if match else None


def _alike(keys: Iterable[Iterable[object]]) -> list[list[int]]:
    """From each night's keys, the nights that have each key."""
    holders = defaultdict(list)
    for index, own in enumerate(keys):
        for key in set(own):
            holders[key].append(index)
    return list(holders.values())


def _copies(nights: Sequence[NightIdentity]) -> Iterator[Sequence[int]]:
    yield from _alike([night.content] if night.content else [] for night in nights)
    yield from find_copies([night.signature for night in nights])


def _namesakes(nights: Sequence[NightIdentity]) -> Iterator[list[int]]:
    """A name holds within its scope. One without a scope holds in all."""
    everywhere = {name_key(name.text) for night in nights for name in night.names if not name.scope}

    def keys(night: NightIdentity) -> Iterator[object]:
        for scope, text in night.names:
            yield ("" if name_key(text) in everywhere else scope, name_key(text))
        for text in (night.path.stem, *(name.text for name in night.names)):
            if person := subject_in(text):
                yield ("", name_key(person))
        if night.known_as:
            yield night.known_as

    yield from _alike(map(keys, nights))


def _files_of_named_people(nights: Sequence[NightIdentity]) -> Iterator[tuple[int, int]]:
    """`anna_night2.edf` is a night of the anna whom a manifest names."""
    named = {
        name_key(name.text): index
        for index, night in enumerate(nights)
        for name in night.names
        if not name.scope
    }
    for index, night in enumerate(nights):
        if night.names:
            continue
        parsed = parse_file_name(night.path.stem)
        words = parsed.rest.split()
        stretches = {" ".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2)}
        # A bare number or letter within a longer name is too common to name anybody.
        keys = {key for key in stretches if len(key) > 1 and not key.replace(" ", "").isdigit()}
        keys |= {name_key(night.path.stem), parsed.rest, *parsed.numbers}
        yield from ((index, named[key]) for key in keys & named.keys())


def _stop_if_in_doubt(nights: Sequence[NightIdentity], persons: Sequence[int]) -> None:
    named = {person for night, person in zip(nights, persons, strict=True) if night.names}
    # An earlier run's nights cannot be renamed, so the doubt must be about one of ours.
    doubtful = {
        i for i, night in enumerate(nights) if persons[i] not in named and not night.known_as
    }
    if not doubtful:
        return
    numbers = [_person_numbers(night.path) for night in nights]
    for group in _similar_files(nights):
        for first in doubtful.intersection(group):
            for second in group:
                told_apart = (
                    numbers[first] and numbers[second] and not numbers[first] & numbers[second]
                )
                if persons[first] != persons[second] and not told_apart:
                    raise _unsettled(nights[first], nights[second])


def _person_numbers(path: Path) -> frozenset[str]:
    """From the file's name, or else from a folder above it."""
    in_folders = filter(None, map(person_number, path.parent.parts[-3:]))
    return parse_file_name(path.stem).numbers or frozenset(list(in_folders)[-1:])


def _similar_files(nights: Sequence[NightIdentity]) -> Iterator[list[int]]:
    """Groups of nights whose files are named or placed as one person's often are."""
    parsed = [parse_file_name(night.path.stem) for night in nights]
    folders = [night.path.parent for night in nights]
    in_folder = {folders[group[0]]: group for group in _alike([each] for each in folders)}
    own_folders = {night.path.parent for night in nights if not night.known_as}

    yield from _alike([name_key(night.path.stem)] for night in nights)
    yield from _alike([name.rest] if name.rest else [] for name in parsed)
    yield from _alike(_person_numbers(night.path) for night in nights)
    # "night1" alone numbers files, but beside other folders it numbers one person's nights.
    if len(own_folders) > 1:
        yield from _alike([] if name.rest else [f] for name, f in zip(parsed, folders, strict=True))
    sizes = [len(in_folder[folder]) for folder in own_folders]
    if len(sizes) >= _FEWEST_PERSONAL_FOLDERS and max(sizes) <= _MOST_NIGHTS_OF_A_PERSON:
        yield from (in_folder[folder] for folder in own_folders)

    def telling_fields(index: int) -> list[str]:
        # Most cohorts count from 1, so a number after a word says nothing against a named night.
        fields = parsed[index].fields
        if not nights[index].names:
            return list(fields)
        return [each for place, each in enumerate(fields) if place == 0 or not each.isdigit()]

    for group in _alike(map(telling_fields, range(len(nights)))):
        # What all files of a folder have in their names is the folder's name, and nobody's.
        if group != in_folder[folders[group[0]]]:
            yield group


def _unsettled(first: NightIdentity, second: NightIdentity) -> InputError:
    other = f"{second.path.name} of the earlier run" if second.known_as else second.path
    way_out = (
        "--subject-pattern, such as '^([^_]+)_' for the name up to its first underscore or '(.+)' "
        "if each file is another person"
    )
    if first.path.name == second.path.name:
        way_out = (
            "--subject-pattern, such as '([^/]+)/[^/]+$' if each folder is a person, '(.+)' if a "
            "file's name is one person in every folder, or '(.+/.+)' if each file is another"
        )
    return InputError(
        f"{first.path} and {other} may be one person's nights, which must not be split between "
        f"training and test. Say who is who with {way_out}; or with a manifest's subject column."
    )


def _shown_names(nights: Sequence[NightIdentity], persons: Sequence[int]) -> list[str]:
    """A person goes by the first of their names. Scopes are added where two people share one."""
    candidates = defaultdict(list)
    for night, person in zip(nights, persons, strict=True):
        scope, text = night.names[0] if night.names else SubjectName("", night.path.stem)
        is_earlier = bool(night.known_as)
        candidates[person].append((is_earlier, night.unlabelled, not night.names, text, scope))
    chosen = {person: min(each) for person, each in candidates.items()}
    ours = [text for is_earlier, _, _, text, _ in chosen.values() if not is_earlier]
    needs_scopes = len(set(ours)) < len(ours)
    shown: dict[int, str] = {}
    taken = set()
    for person in sorted(chosen, key=chosen.__getitem__):
        *_, text, scope = chosen[person]
        name = f"{scope}/{text}" if needs_scopes and scope else text
        while name in taken:
            name += "'"
        shown[person] = name
        taken.add(name)
    return [shown[person] for person in persons]
