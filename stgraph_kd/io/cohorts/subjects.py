"""Decide which nights are one subject's, among all nights of a command and of earlier runs.

Two nights are one person's if they are copies of each other, or if anything gives them one name:
a manifest, a cohort's layout, a feature night, a pattern, or a public cohort's way of naming
files. A night that nothing names counts as a subject of its own. But if its file's name or folder
suggests that it shares a subject with another night, the command stops.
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
    """Everything that can tell whose night this is."""

    #: Every name that the person is given, the one to show first. Empty if nothing names them.
    names: tuple[SubjectName, ...]
    #: The recording. For an earlier run's night, only the file's name is known.
    path: Path
    #: A hash of the stored bytes.
    content: str = ""
    signature: Signature = field(default_factory=Signature)
    #: What an earlier run called the person, unique among such runs. It is empty for a new night.
    known_as: str = ""
    #: Whether the night has no whole scoring. Names from scored nights are preferred for display.
    unlabelled: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class People:
    #: For each night, the name to show. It is the same for one person, and differs for two.
    subjects: list[str]
    #: For each night, a number that its copies share.
    recordings: list[int]


class _DisjointSets:
    """A union-find structure over the indices up to `size`."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def root_of(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index

    def join(self, indices: Iterable[int]) -> None:
        roots = {self.root_of(index) for index in indices}
        lowest = min(roots, default=0)
        for root in roots:
            self._parents[root] = lowest


def identify_subjects(nights: Sequence[NightIdentity]) -> People:
    """Return each night's subject. Refuse nights that may or may not be one person's."""
    recordings = _DisjointSets(len(nights))
    people = _DisjointSets(len(nights))
    for copies in _groups_of_copies(nights):
        recordings.join(copies)
        people.join(copies)
    for namesakes in (*_groups_of_namesakes(nights), *_pair_files_with_named_subjects(nights)):
        people.join(namesakes)
    persons = [people.root_of(index) for index in range(len(nights))]
    _refuse_ambiguous_subjects(nights, persons)
    return People(
        _display_names(nights, persons), list(map(recordings.root_of, range(len(nights))))
    )


def find_with_pattern(pattern: str, path: Path) -> str | None:
    """Return the first group of `--subject-pattern` in a file's name, or else in its path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--subject-pattern {pattern!r} is no regular expression: {error}."
        ) from None
    match = expression.search(path.name) or expression.search(path.as_posix())
    if not match:
        return None
    return match[1 if expression.groups else 0] or None


def _group_by_key(keys: Iterable[Iterable[object]]) -> list[list[int]]:
    """Return for each key the indices of the nights that have it, given each night's keys."""
    holders = defaultdict(list)
    for index, night_keys in enumerate(keys):
        for key in set(night_keys):
            holders[key].append(index)
    return list(holders.values())


def _groups_of_copies(nights: Sequence[NightIdentity]) -> Iterator[Sequence[int]]:
    """Yield groups of indices of nights that are copies of one recording.

    Copies have the same hash of their stored bytes, or matching fingerprints of their signals.
    """
    yield from _group_by_key([night.content] if night.content else [] for night in nights)
    yield from find_copies([night.signature for night in nights])


def _groups_of_namesakes(nights: Sequence[NightIdentity]) -> Iterator[list[int]]:
    """Yield groups of indices of nights that share a subject's name in one scope (a data set).

    Nights to which an earlier run gave one name (`known_as`) form a group too.
    """
    # A name that any night has without a scope holds in all scopes.
    everywhere = {name_key(name.text) for night in nights for name in night.names if not name.scope}

    def keys(night: NightIdentity) -> Iterator[object]:
        for scope, text in night.names:
            yield ("" if name_key(text) in everywhere else scope, name_key(text))
        for text in (night.path.stem, *(name.text for name in night.names)):
            person = subject_in(text)
            if person:
                yield ("", name_key(person))
        if night.known_as:
            yield night.known_as

    yield from _group_by_key(map(keys, nights))


def _pair_files_with_named_subjects(nights: Sequence[NightIdentity]) -> Iterator[tuple[int, int]]:
    """Yield index pairs of an unnamed night, like `anna_night2.edf`, and a night of `anna`.

    A night is unnamed if it has no subject's name. Names local to one data set (scope) are skipped.
    """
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
        phrases = {" ".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2)}
        # A bare number or letter within a longer name is too common to name anybody.
        keys = {key for key in phrases if len(key) > 1 and not key.replace(" ", "").isdigit()}
        keys |= {name_key(night.path.stem), parsed.rest, *parsed.numbers}
        yield from ((index, named[key]) for key in keys & named.keys())


def _refuse_ambiguous_subjects(nights: Sequence[NightIdentity], person_ids: Sequence[int]) -> None:
    """Raise if a night without a subject's name has a path like that of another subject's night.

    `person_ids` gives each night's subject as a number. `known_as` is set for an earlier run's
    night.
    """
    named = {person for night, person in zip(nights, person_ids, strict=True) if night.names}
    # An earlier run's nights cannot be renamed, so only a new night can be in doubt.
    doubtful = {
        i for i, night in enumerate(nights) if person_ids[i] not in named and not night.known_as
    }
    if not doubtful:
        return
    numbers = [_person_numbers(night.path) for night in nights]
    for group in _groups_of_similar_files(nights):
        for first in doubtful.intersection(group):
            for second in group:
                are_numbered = numbers[first] and numbers[second]
                told_apart = are_numbered and numbers[first].isdisjoint(numbers[second])
                if person_ids[first] != person_ids[second] and not told_apart:
                    raise _ambiguous_subject_error(nights[first], nights[second])


def _person_numbers(path: Path) -> frozenset[str]:
    """Return the subject numbers in a file's name, as "7" in `p07`, or else in a folder above."""
    in_folders = filter(None, map(person_number, path.parent.parts[-3:]))
    return parse_file_name(path.stem).numbers or frozenset(list(in_folders)[-1:])


def _groups_of_similar_files(nights: Sequence[NightIdentity]) -> Iterator[list[int]]:
    """Yield groups of indices of nights whose files are named or placed like one person's."""
    parsed = [parse_file_name(night.path.stem) for night in nights]
    folders = [night.path.parent for night in nights]
    in_folder = {folders[group[0]]: group for group in _group_by_key([f] for f in folders)}
    new_folders = {night.path.parent for night in nights if not night.known_as}

    yield from _group_by_key([name_key(night.path.stem)] for night in nights)
    yield from _group_by_key([name.rest] if name.rest else [] for name in parsed)
    yield from _group_by_key(_person_numbers(night.path) for night in nights)
    # "night1" alone numbers files, but beside other folders it numbers one person's nights.
    if len(new_folders) > 1:
        named_folders = zip(parsed, folders, strict=True)
        yield from _group_by_key([] if name.rest else [folder] for name, folder in named_folders)
    sizes = [len(in_folder[folder]) for folder in new_folders]
    if len(sizes) >= _FEWEST_PERSONAL_FOLDERS and max(sizes) <= _MOST_NIGHTS_OF_A_PERSON:
        yield from (in_folder[folder] for folder in new_folders)

    def telling_fields(index: int) -> list[str]:
        # Most cohorts count from 1, so a number after a word says nothing against a named night.
        fields = parsed[index].fields
        if not nights[index].names:
            return list(fields)
        return [*fields[:1], *(text for text in fields[1:] if not text.isdigit())]

    for group in _group_by_key(map(telling_fields, range(len(nights)))):
        # What all files of a folder have in their names is the folder's name, and nobody's.
        if group != in_folder[folders[group[0]]]:
            yield group


def _ambiguous_subject_error(first: NightIdentity, second: NightIdentity) -> InputError:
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


def _display_names(nights: Sequence[NightIdentity], persons: Sequence[int]) -> list[str]:
    """Return for each night a unique name of its person, whose number is in `persons`.

    If two people share a name, all names are prefixed with their scope, which is their data set.
    """
    candidates = defaultdict(list)
    for night, person in zip(nights, persons, strict=True):
        scope, text = night.names[0] if night.names else SubjectName("", night.path.stem)
        is_earlier = bool(night.known_as)
        candidates[person].append((is_earlier, night.unlabelled, not night.names, text, scope))
    # The smallest tuple is that of a night that is new, labelled and named, in that order.
    chosen = {person: min(names) for person, names in candidates.items()}
    new_names = [text for is_earlier, _, _, text, _ in chosen.values() if not is_earlier]
    needs_scopes = len(set(new_names)) < len(new_names)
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
