"""Stage labels: the words and integer codes that scorers' programs write."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from stgraph_kd.errors import InputError, choose
from stgraph_kd.sleep import N1, N2, N3, REM, UNSCORED, W

Coding = Mapping[str, int]


def _coding(stages: tuple[int, ...], unscored: tuple[int, ...]) -> Coding:
    return {str(code): stage for code, stage in enumerate(stages)} | dict.fromkeys(
        map(str, unscored), UNSCORED
    )


CODINGS: dict[str, Coding] = {
    "aasm": _coding((W, N1, N2, N3, REM), (-1, -2, 8)),
    "isruc": {"0": W, "1": N1, "2": N2, "3": N3, "5": REM},
    "nsrr": _coding((W, N1, N2, N3, N3, REM), (6, 9)),
    "ucddb": _coding((W, REM, N1, N2, N3, N3), (6, 7, 8, 9)),
}

_SPELLINGS = {
    W: "w wk wake awake waking wakefulness wach eveil veille veglia vigilia wakker s0 n0 stage0",
    N1: "n1 s1 nrem1 nonrem1 stage1",
    N2: "n2 s2 nrem2 nonrem2 stage2",
    N3: "n3 s3 nrem3 nonrem3 stage3 n4 s4 nrem4 nonrem4 stage4 sws stage34 n34",
    REM: "r rem sp",
    # Luna's L is "lights", not light sleep.
    UNSCORED: "? u uns unscored notscored nostage unknown undefined a art artefact artifact "
    "m mt mvt movement movementtime l",
}
_WORDS = {word: stage for stage, words in _SPELLINGS.items() for word in words.split()}


def plain(text: str) -> str:
    """Lower-case letters and digits, without accents: how words from files are compared."""
    return "".join(
        c for c in unicodedata.normalize("NFKD", text.lower()) if c.isalnum() or c == "?"
    )


@lru_cache(maxsize=4096)
def stage_of_word(text: str) -> int | None:
    """The stage that a label names in words, if any.

    >>> [stage_of_word(text) for text in ("Sleep stage 4", "SLEEP-REM", "NREM2", "Arousal", "4")]
    [3, 4, 2, None, None]
    """
    word = re.sub(r"^sleep|sleep$", "", plain(text))
    word = re.sub(r"^(stadium|stade)", "stage", word)
    return _WORDS.get(word, _WORDS.get(word.removeprefix("stage")))


def as_code(text: str) -> str | None:
    """`2`, `2.0` and `2,0` are all the code 2."""
    match = re.fullmatch(r"\+?(-?\d{1,9})(?:[.,]0*)?", text)
    return str(int(match[1])) if match else None


def stage_of(text: str, coding: Coding) -> int | None:
    return coding.get(as_code(text) or plain(text), stage_of_word(text))


def parse_coding(coding: str | None) -> Coding:
    """A coding by its name, or spelt out as `0=W,1=N1,Vaken=W`."""
    if not coding:
        return {}
    if "=" not in coding:
        return choose(CODINGS, coding.lower(), "coding")
    table = {}
    for pair in coding.split(","):
        label, _, name = (part.strip() for part in pair.partition("="))
        if (stage := stage_of_word(name)) is None:
            raise InputError(f"In the coding, {pair!r} names no stage. Write pairs such as 4=REM.")
        table[as_code(label) or plain(label)] = stage
    return table


def unknown_label(where: str, text: str, coding: Coding) -> InputError:
    if as_code(text) is None:
        return InputError(
            f"{where}: {text[:60]!r} is no stage that we know. "
            f"If it is one, say which: --coding '{text[:20]}=W'."
        )
    cause = "is not in the coding" if coding else "means different stages in different programs"
    return InputError(
        f"{where}: the code {text} {cause}. Give --coding {', '.join(CODINGS)}, "
        "or spell it out as in --coding 0=W,1=N1,2=N2,3=N3,4=REM."
    )
