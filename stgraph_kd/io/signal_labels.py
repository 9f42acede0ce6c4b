"""Tell what each signal of a file is, from its label, its stated type and the other labels.

Stored networks know channels by the names of `channels.parse_channel`, whose meaning therefore
must not change. New spellings of labels belong here.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from stgraph_kd.io.channels import CAPS, Channel, as_words, parse_channel

_LEFT = r"(?:L|LEFT|LI|LINKS|G|GAUCHE)"
_RIGHT = r"(?:R|RIGHT|RE|RECHTS|D|DROIT)"
_SPELLINGS = {
    r"^[CLR]CHIN [LRC]$": "CHIN",
    r"^(?:(?:PSG|EEG|POL) )+(?=.)| (?:REF|LE)$": "",
    rf"\b(?:PG ?1|E 1|EOG ?1|(?:EOG|EYE) ?{_LEFT}|{_LEFT} ?(?:EOG|EYE))\b": "E1",
    rf"\b(?:PG ?2|E 2|EOG ?2|(?:EOG|EYE) ?{_RIGHT}|{_RIGHT} ?(?:EOG|EYE))\b": "E2",
    r"\b(?:L|LEFT) ?CHIN\b|\bCHIN (?:L|LEFT)\b": "CHINL",
    r"\b(?:R|RIGHT) ?CHIN\b|\bCHIN (?:R|RIGHT)\b": "CHINR",
    r"\b[CZ] ?CHIN\b|\bCHIN ?[CZ]\b": "CHINZ",
    r"\bCHIN (?=[123]\b)": "CHIN",
    # Electrodes on the legs are not subtracted from each other.
    r"^(?:EMG ?)?(?:CHIN[123] ?[123]|EMG ?[123] EMG ?[123]|SUBM|KINN(?: EMG)?)$": "CHIN",
}
_TEN_FIVE = re.compile(
    r"(NFP|FP|AF[PF]?|FF[CT]|FCC?|FTT?|CCP|TTP|[CT]PP?|PPO|POO?|OI|[FCTPOI])(Z|10|[1-9])(H?)"
    r"(?: (M[12]|A[12]))?"
)
_OTHER_SIGNAL_WORDS = re.compile(
    r"E[CK]G|HEART|\bHR\b|PULSE|PLETH|S[AP]O2|RESP|FLOW|THOR|CHEST|ABD|SNOR|LEG|TIB|EMG|ACC|GYRO|IMU"
    r"|PHOTIC|MARK|TRIG|STIM|STATUS|EVENT|\bDC ?\d|\bIBI\b|BURST|SUPPR|IMPED|QUALITY|\bOFF\b"
    r"|COUNTER|BATT|INTERPOL|TIME ?STAMP|\bCQ\b|GSR|\bEDA\b|PPG"
)
_BANK_SIZE = 32
_LEAST_SHARE_OF_A_CAP = 0.8
#: The name of a cap's electrode begins with this where we cannot tell which cap it is.
UNKNOWN_CAP = "cap:"


@lru_cache(maxsize=4096)
def interpret_label(label: str) -> Channel:
    """Parse a label as `parse_channel` does, but know vendors' spellings and 10-05 names too.

    >>> [interpret_label(label).name for label in ("PG1-M2", "EOG2:A1", "L Chin-R Chin")]
    ['E1-M2', 'E2-M1', 'Chin']
    """
    channel = parse_channel(label)
    if channel.is_known:
        return channel
    words = as_words(label)
    for spelling, usual in _SPELLINGS.items():
        words = re.sub(spelling, usual, words)
    respelt = parse_channel(words)
    if respelt.is_known:
        return respelt
    if match := _TEN_FIVE.fullmatch(words):
        active = f"{match[1]}{match[2].lower()}{match[3].lower()}"
        active = re.sub(r"(?<=F)P", "p", active)
        return Channel("eeg", active, (match[4] or "").replace("A", "M"), is_known=False)
    if _OTHER_SIGNAL_WORDS.search(words):
        return Channel("other", channel.active, is_known=False)
    return channel


def is_no_eeg(label: str, channel: Channel) -> bool:
    """Return whether the label names another kind of signal. An unknown label may be EEG."""
    words = as_words(label)
    return channel.kind != "eeg" and (
        channel.kind != "other" or "EOG" in words or bool(_OTHER_SIGNAL_WORDS.search(words))
    )


def is_ten_five(channel: Channel) -> bool:
    """Return whether the electrode belongs to the 10-05 system, but not to the 10-10 system."""
    return not channel.is_known and bool(_TEN_FIVE.fullmatch(channel.active.upper()))


def interpret_signals(labels: Sequence[str], stated_kinds: Sequence[str]) -> list[Channel]:
    """Return the channel that each of a file's labels means, given each one's `Signal.kind`."""
    cap = _parse_cap_electrodes(labels)
    return [
        _apply_stated_kind(cap.get(label) or interpret_label(label), label, stated)
        for label, stated in zip(labels, stated_kinds, strict=True)
    ]


def _apply_stated_kind(channel: Channel, label: str, stated: str) -> Channel:
    """Return the channel with its kind corrected by the type that its file states for it.

    A kind is "eeg", "eog", "emg" or "other". `label` is the signal's label in the file.
    """
    # People type the eyes and the chin as "misc" to keep them out of their EEG.
    is_excluded = stated == "other" or (stated in ("misc", "emg") and channel.kind == "eeg")
    if is_excluded:
        return Channel("other", channel.active, channel.reference, is_known=False)
    is_unknown = not channel.is_known and not channel.active.startswith(UNKNOWN_CAP)
    if is_unknown and stated in ("eeg", "eog") and not _OTHER_SIGNAL_WORDS.search(as_words(label)):
        return Channel(stated, channel.active, channel.reference, is_known=False)
    return channel


def _parse_cap_electrodes(labels: Sequence[str]) -> dict[str, Channel]:
    """Return, by label, the channels that are numbered electrodes of an EGI or BioSemi cap.

    This keeps EGI's E1 from being taken for an eye, and BioSemi's A1 for a mastoid.
    """
    electrodes = {}
    for label in labels:
        if match := re.fullmatch(r"(?:EEG |1 )?([A-H]) ?(\d{1,3})", as_words(label)):
            electrodes[label] = match[1], int(match[2])
    if sum(bank in "AB" and number > 2 for bank, number in electrodes.values()) >= 2:
        maker = "BioSemi"
        numbers = [_BANK_SIZE * (ord(bank) - ord("A")) + n for bank, n in electrodes.values()]
    elif any(bank == "E" and number > 2 for bank, number in electrodes.values()):
        maker = "EGI"
        electrodes = {label: (bank, n) for label, (bank, n) in electrodes.items() if bank == "E"}
        numbers = [number for _, number in electrodes.values()]
    else:
        return {}
    sizes = [int(cap.removeprefix(maker)) for cap in CAPS if cap.startswith(maker)]
    # EGI's reference, Cz, may be numbered after the last electrode.
    spare = 1 if maker == "EGI" else 0
    fitting = [size for size in sizes if max(numbers) <= size + spare]
    is_whole = fitting and len(numbers) >= _LEAST_SHARE_OF_A_CAP * min(fitting)
    prefix = f"{maker}{min(fitting)}:" if is_whole else UNKNOWN_CAP
    return {label: parse_channel(f"{prefix}{bank}{n}") for label, (bank, n) in electrodes.items()}
