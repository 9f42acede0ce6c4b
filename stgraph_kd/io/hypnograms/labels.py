"""Stage labels: the words and integer codes that scorers' programs write."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from stgraph_kd.errors import InputError, look_up
from stgraph_kd.sleep import N1, N2, N3, REM, UNSCORED, W

#: The stage of each integer code or normalised word.
Coding = Mapping[str, int]
# In a coding, this marks a word that the user has declared to be an event and no stage.
_OTHER_EVENT = -2


def _make_coding(stages: tuple[int, ...], unscored: tuple[int, ...]) -> Coding:
    """Return the coding in which code `i` is `stages[i]` and the codes `unscored` are unscored."""
    scored = {str(code): stage for code, stage in enumerate(stages)}
    return scored | {str(code): UNSCORED for code in unscored}


CODINGS: dict[str, Coding] = {
    "aasm": _make_coding((W, N1, N2, N3, REM), (-1, -2, 8)),
    "isruc": {"0": W, "1": N1, "2": N2, "3": N3, "5": REM},
    "nsrr": _make_coding((W, N1, N2, N3, N3, REM), (6, 9)),
    "wsc": _make_coding((W, N1, N2, N3, N3, REM), (6, 7)),
    "ucddb": _make_coding((W, REM, N1, N2, N3, N3), (6, 7, 8, 9)),
}

_SPELLINGS = {
    W: "w wk wake awake waking wakefulness wach eveil veille veglia vigilia wakker s0 n0 stage0",
    N1: "n1 s1 nrem1 nonrem1 stage1",
    N2: "n2 s2 nrem2 nonrem2 stage2",
    N3: "n3 s3 nrem3 nonrem3 stage3 n4 s4 nrem4 nonrem4 stage4 sws stage34 n34",
    REM: "r rem sp",
    # Luna's L is "lights", not light sleep.
    UNSCORED: "? u uns unscored unscorable notscored nostage unknown undefined a art "
    "artefact artifact m mt mvt movement movementtime l",
}
# Scorers and technicians mark these events beside the stages. Any other word may be a stage.
_OTHER_EVENTS = re.compile(
    r"lights?o[nf]|lightsout|licht|lumiere|arous|apn[oe]|hypopn|desat|spo2|snor|resp|rera$|limb|leg"
    r"|^p?lm|spindle|kcompl|position|supine|prone|upright|^left|^right|record|start|stop|^end|begin"
    r"|calib|imped|notif|segment|boundary|^bad|video|marker|trigger|stimulus|response|cardia|ecg"
)
_BLANKS = ("", "na", "nan", "none", "null")
_STAGE_BY_WORD = {word: stage for stage, words in _SPELLINGS.items() for word in words.split()}


@lru_cache(maxsize=4096)
def normalise_text(text: str) -> str:
    """Reduce a text to lower-case letters, digits and `?`, without accents, for comparison."""
    return "".join(
        c for c in unicodedata.normalize("NFKD", text.lower()) if c.isalnum() or c == "?"
    )


@lru_cache(maxsize=4096)
def stage_of_word(text: str) -> int | None:
    """Return the stage that a label names in words, or None if it names none.

    >>> [stage_of_word(text) for text in ("Sleep stage 4", "SLEEP-REM", "NREM2", "Arousal", "4")]
    [3, 4, 2, None, None]
    """
    # BrainVision's markers begin with their type, and NSRR's names end in their code.
    bare = re.sub(r"^comment/|\|\d$", "", text.lower())
    word = re.sub(r"^sleep|sleep$", "", normalise_text(bare))
    word = re.sub(r"^(stadium|stade)", "stage", word)
    return _STAGE_BY_WORD.get(word, _STAGE_BY_WORD.get(word.removeprefix("stage")))


@lru_cache(maxsize=4096)
def as_code(text: str) -> str | None:
    """Return an integer code in its plain spelling, "2" for `2.0` or `2,0`, and otherwise None."""
    if not re.fullmatch(r"[+-]?\d{1,9}([.,]\d{0,30})?([eE][+-]?0?\d)?", text):
        return None
    number = float(text.replace(",", "."))
    return str(int(number)) if number.is_integer() else None


def stage_of(text: str, coding: Coding) -> int | None:
    """Return a label's stage by the coding or else by its words, or None if it is no stage."""
    stage = coding.get(as_code(text) or normalise_text(text), stage_of_word(text))
    return None if stage == _OTHER_EVENT else stage


def is_blank(text: str) -> bool:
    """Return whether a cell is empty or marks a missing value, as `n/a` and `#DIV/0!` do."""
    return normalise_text(text) in _BLANKS or bool(
        re.fullmatch(r"#NV|#[A-Z/0]{3,8}[!?]|Err:\d+", text)
    )


def is_other_event(text: str, coding: Coding) -> bool:
    """Return whether a text is known to be an event other than a stage, such as an arousal."""
    if stage_of(text, coding) is not None:
        return False
    word = as_code(text) or normalise_text(text)
    return coding.get(word) == _OTHER_EVENT or bool(_OTHER_EVENTS.search(word))


def parse_coding(coding: str | None) -> Coding:
    """Return the coding that is named, or spelt out as in `0=W,1=N1,Vaken=W,Toilet=event`."""
    if not coding:
        return {}
    if "=" not in coding:
        return look_up(CODINGS, coding.lower(), "coding")
    table = {}
    for pair in coding.split(","):
        label, _, name = (part.strip() for part in pair.partition("="))
        stage = _OTHER_EVENT if name.lower() == "event" else stage_of_word(name)
        if stage is None:
            raise InputError(f"In the coding, {pair!r} names no stage. Write pairs such as 4=REM.")
        table[as_code(label) or normalise_text(label)] = stage
    return table


def unknown_label_error(where: str, text: str, coding: Coding) -> InputError:
    """Return the error for a label that names no stage, with advice on `--coding`."""
    if normalise_text(text) in ("nrem", "nonrem", "light", "lightsleep", "sleep"):
        return InputError(
            f"{where}: {text!r} stands for several stages, and training needs all five. "
            f"--coding {text + '=?'!r} leaves those epochs unscored."
        )
    if as_code(text) is None:
        return InputError(
            f"{where}: {text[:60]!r} is no stage that we know. "
            f"Say what it means, as in --coding {text[:30] + '=STAGE'!r}, with W, N1, N2, N3 or "
            "REM for STAGE. '=?' leaves it unscored, and '=event' passes over a row with a time."
        )
    cause = "is not in the coding" if coding else "means different stages in different programs"
    return InputError(
        f"{where}: the code {text} {cause}. Give --coding {', '.join(CODINGS)}, "
        "or spell it out as in --coding 0=W,1=N1,2=N2,3=N3,4=REM."
    )
