"""Compare subjects' names, and find the subject in the name of a file, folder or column."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stgraph_kd.errors import InputError, listing

_NSRR = "shhs|mesa|mros|sof|cfs|ccshs|chat|homepap|wsc|abc|apples|bestair"
#: What a table's cell holds, after `normalise_text`, where nobody filled it in.
BLANK_CELLS = ("", "na", "nan", "none", "null", "unknown", "?")
_SUBJECT_HEADING = re.compile(
    r"(?:subject|subj|sub|participant|patient|pat|person|proband|volunteer|individual|sleeper)s?"
    r"(?:id|identifier|no|nr|num|number|code|name)?|pid|nsrrid|mrn"
)
#: How public cohorts begin a night's file name. The groups of Sleep-EDF's name the person.
SLEEP_EDF_NIGHT = r"(S[CT])[47](\d\d)\d[A-Z]\w"
MASS_NIGHT = r"\d\d-\d\d-\d{4}"
#: What follows the name of an NSRR cohort: the visit, and then the person as a group.
NSRR_VISIT_AND_PERSON = r"\d?-(?:.*-)?([a-z]*\d{3,})"
# Public cohorts whose file names hold the person, wherever the files lie.
_COHORT_NAMES = (
    (rf"{SLEEP_EDF_NIGHT}(?![a-z0-9])", lambda m: m[1].upper() + m[2]),
    (rf"{MASS_NIGHT}(?=[ _]PSG|$)", lambda m: m[0]),
    (r"ucddb\d{3}", lambda m: m[0].lower()),
    (rf"({_NSRR}){NSRR_VISIT_AND_PERSON}", lambda m: f"{m[1]}-{m[2]}".lower()),
)

_NIGHT_WORDS = r"night|nacht|nuit|session|sess?|visit|day|run|rec|recording|week|time|part|split"
_DATE = r"(?:19|20)\d\d[_.-]?[01]\d[_.-]?[0-3]\d"
_TIME = r"[t _-]?\d\d[-:.h]?\d\d(?:[-:.]?\d\d)?"
_NIGHT_MARK = re.compile(
    rf"(?<![a-z])(?:{_NIGHT_WORDS})[ _-]?(?:\d+|[a-d](?![a-z]))"
    r"|(?<=\d)[ _-]?(?:[nvst]\d{1,2}|[a-d])(?![a-z0-9])"
    r"|(?<=\d)[ _-]\d{1,2}$"
    rf"|(?<!\d){_DATE}(?:{_TIME})?(?!\d)"
)
_PERSON_WORDS = r"p|pp|pt|pat|patient|sub|subj|subject|participant|person|vp|id"
_PERSON_NUMBER = re.compile(rf"(?:(?<![a-z0-9])(?:{_PERSON_WORDS})|^s)[ _-]?(\d+)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These name a kind of file, a place or a group, and never one person.
_GENERIC_WORD = re.compile(
    rf"(?:psg|raw|eeg|edf|sleep|data|export|task|acq|copy|of|{_NIGHT_WORDS}|{_PERSON_WORDS}"
    r"|site|lab|home|clinic|cent(?:er|re)|cohort|group|study|batch|sim|train|test|val"
    r"|control|ctrl|hc|healthy|normal|case|male|female|young|old|[mf])s?\d*|(?:19|20)\d\d"
)


class FileName(NamedTuple):
    #: The `name_key` of what is left without the marks of a night, such as `night2` or a date.
    rest: str
    #: Numbers that are called a person's, as in `p07` or `subject_7`.
    numbers: frozenset[str]
    #: The name's other parts that could name somebody, in order.
    fields: tuple[str, ...]


def name_key(name: str) -> str:
    """Return a key for comparing names that ignores case, accents, separators and leading zeros.

    >>> {name_key(name) for name in ("P-007", "p7", "P 07")}, name_key("José") == name_key("JOSE")
    ({'p 7'}, True)
    """
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", _fold_spelling(name).strip())
    # These categories are punctuation, separators and control characters.
    text = "".join(" " if unicodedata.category(sign)[0] in "PZC" else sign for sign in text)
    return " ".join(re.sub(r"0*(\d+)", r" \1 ", text).split()) or name


def subject_heading(table: object, records: Sequence[Mapping[str, str]]) -> str | None:
    """Return the heading of the column of subjects, if any. `table` names the table in errors."""
    headings = list(filter(_SUBJECT_HEADING.fullmatch, records[0])) if records else []
    if len(headings) < 2:
        return next(iter(headings), None)
    rows = {tuple(name_key(record[heading]) for heading in headings) for record in records}
    if any(len(set(column)) < len(rows) for column in zip(*rows, strict=True)):
        raise InputError(
            f"{table}: the columns {listing(headings)} disagree on who is who. Keep one."
        )
    return "subject" if "subject" in headings else headings[0]


def subject_in(name: str) -> str | None:
    """Return the subject in a name that follows a public cohort's scheme, or None in any other.

    >>> subject_in("SC4012E0-PSG"), subject_in("shhs2-200001"), subject_in("night1")
    ('SC01', 'shhs-200001', None)
    """
    for pattern, person in _COHORT_NAMES:
        if match := re.search(rf"(?<![a-z0-9]){pattern}", name, re.IGNORECASE):
            return person(match)
    return None


def parse_file_name(stem: str) -> FileName:
    """Split a file's stem into the parts that may tell whose night it is.

    >>> parse_file_name("P07_night2_placebo")
    FileName(rest='p 7 placebo', numbers=frozenset({'7'}), fields=('placebo',))
    """
    text = _fold_spelling(stem)
    if _UUID.search(text):
        return FileName(name_key(text), frozenset(), ())
    text = _NIGHT_MARK.sub(" ", text).strip(" _-")
    numbers = frozenset(str(int(number)) for number in _PERSON_NUMBER.findall(text))
    # "ab12drug" is two fields, and "3fa85f" is one.
    others = re.sub(r"(?<=\d)(?=[a-z]{3,}(?![a-z0-9]))", " ", _PERSON_NUMBER.sub(" ", text))
    fields = [field for field in re.split(r"[\s_.,()\[\]-]+", others) if field]
    fields = [name_key(field) for field in fields if not _GENERIC_WORD.fullmatch(field)]
    return FileName(name_key(text) if text else "", numbers, tuple(fields))


def names_somebody(stem: str) -> bool:
    """Return whether a stem can be one person's, as `p07` can and `psg` or `night1` cannot."""
    parsed = parse_file_name(stem)
    return bool(parsed.numbers or parsed.fields or _UUID.search(stem.lower()))


def without_recording_suffix(stem: str) -> str:
    """Drop the part of a lower-case stem that the night's other files need not share.

    >>> without_recording_suffix("p07-psg")
    'p07'
    """
    return re.sub(r"[ ._-](psg|raw|eeg)$", "", stem)


def person_number(folder: str) -> str | None:
    """Return the number in a folder's name such as `p07` or `sub-07`, or None in any other."""
    match = _PERSON_NUMBER.fullmatch(_fold_spelling(folder))
    return str(int(match[1])) if match else None


def _fold_spelling(name: str) -> str:
    """Return a name in lower case and without accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)).casefold()
