"""Parsing numbers, clock times and dates in the many spellings that exports use."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache

_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))?(?:\s*([ap])\.?\s?m\b\.?)?(?![\d:])"
    r"|^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$",
    re.IGNORECASE,
)


@lru_cache(maxsize=2**14)
def as_number(text: str) -> float | None:
    """Return a cell's number, or None. It may have a decimal comma and grouped thousands."""
    if re.fullmatch(r"[+-]?\d{1,3}([ '\u00a0\u202f]\d{3})+([.,]\d+)?", text):
        text = re.sub(r"[ '\u00a0\u202f]", "", text)
    elif match := re.fullmatch(r"[+-]?\d{1,3}(?:([.,])\d{3})+(?!\1)[.,]\d+", text):
        text = text.replace(match[1], "")
    if re.fullmatch(r"[+-]?(\d{1,15}([.,]\d{0,30})?|[.,]\d{1,30})([eE][+-]?\d\d?)?", text):
        return float(text.replace(",", "."))
    return None


@lru_cache(maxsize=2**14)
def as_time_of_day(text: str) -> float | None:
    """Return a cell's clock time in seconds since midnight, or None. It may hold a date too.

    >>> as_time_of_day("15/01/2016 12:00:30 AM"), as_time_of_day("22:30:00,500")
    (30.0, 81000.5)
    """
    match = _CLOCK.search(text)
    if not match:
        return None
    hour = int(match[1] or match[5])
    minute = int(match[2] or match[6])
    second = float((match[3] or match[7] or "0").replace(",", "."))
    if match[4]:
        is_pm = match[4].lower() == "p"
        hour = hour % 12 + (12 if is_pm else 0)
    return hour * 3600 + minute * 60 + second


def utc_offset(text: str) -> float:
    """Return the UTC offset at the end of a clock time in seconds, or zero if it has none.

    >>> utc_offset("2021-03-28T03:00:00+02:00"), utc_offset("22:30:00")
    (7200.0, 0.0)
    """
    match = re.search(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)?$", text)
    if not match:
        return 0.0
    seconds = 3600.0 * int(match[2]) + 60 * int(match[3] or 0)
    return -seconds if match[1] == "-" else seconds


def has_seconds(clock_time: str) -> bool:
    match = _CLOCK.search(clock_time)
    return bool(match and (match[3] or match[7]))


def as_dates(text: str) -> tuple[date, ...]:
    """Return every date that a cell may mean, since day and month can often be read both ways."""
    from dateutil.parser import parse

    text = _CLOCK.sub("", text, count=1).strip(" TZ-")
    if len(re.findall(r"\d+|[A-Za-z]{3,}", text)) < 3:
        return ()
    is_year_first = re.match(r"\d{4}\D", text)
    if text[:4].isdigit():
        text = text[:10]
    readings = []
    for day_first in (False,) if is_year_first else (True, False):
        with suppress(ValueError, OverflowError):
            readings.append(parse(text, dayfirst=day_first, ignoretz=True).date())
    return tuple(dict.fromkeys(readings))
