"""Parse channel names, and reduce the many spellings of a derivation to one.

Stored networks know a channel by its name, so what a name means must not change.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

CHANNEL_KINDS = ("eeg", "eog", "emg", "other")
MASTOIDS = ("M1", "M2")
# These references carry little EEG of their own, so one may substitute for another. LER is linked
# ears, AVG is the average, and the empty one is a reference that the label does not state.
NEUTRAL_REFERENCES = (*MASTOIDS, "LER", "CLE", "AVG", "")

_SIX_EEG = ("F3-M2", "C3-M2", "O1-M2", "F4-M1", "C4-M1", "O2-M1")
_TWO_EOG = ("E1-M2", "E2-M1")
CHANNEL_SETS = {
    "6eeg": _SIX_EEG,
    "4eeg+2eog": ("F3-M2", "C3-M2", "F4-M1", "C4-M1", *_TWO_EOG),
    "6eeg+2eog": (*_SIX_EEG, *_TWO_EOG),
}

#: Caps whose electrodes have numbers, with MNE's name for their positions.
CAPS = {
    "EGI32": "GSN-HydroCel-32",
    "EGI64": "GSN-HydroCel-65_1.0",
    "EGI128": "GSN-HydroCel-129",
    "EGI256": "GSN-HydroCel-257",
    "BioSemi128": "biosemi128",
    "BioSemi160": "biosemi160",
    "BioSemi256": "biosemi256",
}

_SYNONYMS = {
    "A1": "M1", "A2": "M2", "T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8",
    "LOC": "E1", "ROC": "E2", "REF": "", "LE": "LER", "AV": "AVG", "AVE": "AVG",
}  # fmt: skip
_SCALP = r"(?:FP|AF|FC|FT|CP|TP|PO|F|C|T|P|O|I)(?:Z|10|[1-9])"
_ELECTRODE = rf"{_SCALP}|[AME][12]|[LR]OC|CHIN[123LRZ]"
_DERIVATION = re.compile(rf"({_ELECTRODE})(?: ?({_ELECTRODE}|REF|LER?|CLE|AV[GE]?|[AM]1 ?[AM]2))?")
_PREFIX = re.compile(r"^(?:(?:PSG|EEG|EOG|EMG) ?)+")
_NAMES_WITHOUT_ELECTRODES = (
    (r"EOG ?(L|LEFT|LEFT HORIZ\w*|G|1)|(L|LEFT) ?EOG", "eog", "E1"),
    (r"EOG ?(R|RIGHT|RIGHT HORIZ\w*|D|2)|(R|RIGHT) ?EOG", "eog", "E2"),
    (r"EOG ?(H|HORIZ\w*)|H ?EOG", "eog", "EOG horizontal"),
    (r"EOG", "eog", "EOG"),
    (r"EMG|(EMG ?)?(CHIN|SUBMENTAL\w*|MENT\w*)( ?EMG)?", "emg", "Chin"),
)


@dataclass(frozen=True)
class Channel:
    """A parsed label. `active` is the active electrode, or the whole label if it names none."""

    kind: str
    active: str
    reference: str = ""
    #: Whether `parse_channel` recognised the label.
    is_known: bool = field(default=True, compare=False)

    @property
    def name(self) -> str:
        return f"{self.active}-{self.reference}" if self.reference else self.active


def _standard_electrode_name(word: str) -> str:
    """Return an upper-case electrode's usual spelling, as `Fpz` for `FPZ` or `E1` for `LOC`.

    Linked ears or mastoids, such as `A1A2`, become `LER`.
    """
    if re.fullmatch(r"[AM]1 ?[AM]2", word):
        return "LER"
    word = _SYNONYMS.get(word, word)
    return word.title() if word.startswith("CHIN") else word.replace("Z", "z").replace("FP", "Fp")


def _label_as_name(label: str) -> str:
    """Return a signal's label with ":" for "=", which `--channels` uses in `NAME=LABEL`."""
    return label.strip().replace("=", ":")


def as_words(label: str) -> str:
    """Return a label in upper case, with single spaces in place of its separators."""
    return re.sub(r"[\s\-_:/().+\u2013\u2212]+", " ", label.upper()).strip()


@lru_cache(maxsize=4096)
def parse_channel(label: str) -> Channel:
    """Return the kind, the active electrode and the reference that a label names.

    >>> [parse_channel(label).name for label in ("EEG C3-A2", "c3:m2", "LOC_A2", "EMG submental")]
    ['C3-M2', 'C3-M2', 'E1-M2', 'Chin']
    """
    cap, _, electrode = label.partition(":")
    if cap in CAPS and re.fullmatch(r"[A-H]\d+", electrode):
        return Channel("eeg", label)
    words = as_words(label).removeprefix("PSG ")
    for pattern, kind, name in _NAMES_WITHOUT_ELECTRODES:
        if re.fullmatch(pattern, words):
            return Channel(kind, name)
    if match := _DERIVATION.fullmatch(_PREFIX.sub("", words)):
        active = _standard_electrode_name(match[1])
        reference = _standard_electrode_name(match[2] or "")
        if active.startswith("Chin"):
            return Channel("emg", "Chin" if reference.startswith("Chin") else active)
        return Channel("eog" if active in ("E1", "E2") else "eeg", active, reference)
    kind = {"EEG": "eeg", "EOG": "eog"}.get(words[:3], "other")
    return Channel(kind, _label_as_name(label), is_known=False)


def split_request(request: str) -> tuple[str, str]:
    """Return the standard name and the label to look for, from `C3-M2` or `C3-M2=its label`."""
    name, _, source = request.partition("=")
    if not (name and source):
        name = source = request
    return parse_channel(name).name, source


def expand_channels(requests: Sequence[str]) -> tuple[str, ...]:
    """Replace the names of channel sets by their channels."""
    requests = [requests] if isinstance(requests, str) else requests
    return tuple(
        channel for name in requests for channel in CHANNEL_SETS.get(name.lower(), (name,))
    )


def with_explicit_name(request: str, labels: Collection[str]) -> str:
    """Rewrite a request as `name=label` if it is itself a stored label that contains "="."""
    if "=" in request and request in labels:
        return f"{parse_channel(request).name}={request}"
    return request


def channel_names(requests: Sequence[str]) -> tuple[str, ...]:
    """Return the standard names of the requested channels, with channel sets expanded."""
    return tuple(split_request(request)[0] for request in expand_channels(requests))
