"""Numbers, clock times and dates as exports spell them."""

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
    """A decimal number with a point or a comma, perhaps with its thousands grouped."""
    if re.fullmatch(r"[+-]?\d{1,3}([ '\u00a0\u202f]\d{3})+([.,]\d+)?", text):
        text = re.sub(r"[ '\u00a0\u202f]", "", text)
    elif match := re.fullmatch(r"[+-]?\d{1,3}(?:([.,])\d{3})+(?!\1)[.,]\d+", text):
        text = text.replace(match[1], "")
    if re.fullmatch(r"[+-]?(\d{1,15}([.,]\d{0,30})?|[.,]\d{1,30})([eE][+-]?\d\d?)?", text):
        return float(text.replace(",", "."))
    return None


@lru_cache(maxsize=2**14)
def as_time_of_day(text: str) -> float | None:
    """Seconds since midnight of the clock time in a cell, which may hold a date too.

    >>> as_time_of_day("15/01/2016 12:00:30 AM"), as_time_of_day("22:30:00,500")
    (30.0, 81000.5)
    """
    if not (match := _CLOCK.search(text)):
        return None
    hour = int(match[1] or match[5])
    minute = int(match[2] or match[6])
    if match[4]:
        hour = hour % 12 + 12 * (match[4].lower() == "p")
    return hour * 3600 + minute * 60 + float((match[3] or match[7] or "0").replace(",", "."))


def utc_offset(text: str) -> float:
    """In seconds, where a clock time ends in one.

    >>> utc_offset("2021-03-28T03:00:00+02:00"), utc_offset("22:30:00")
    (7200.0, 0.0)
    """
    match = re.search(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)?$", text)
    return float(f"{match[1]}{3600 * int(match[2]) + 60 * int(match[3] or 0)}") if match else 0.0


def has_seconds(clock_time: str) -> bool:
    match = _CLOCK.search(clock_time)
    return bool(match and (match[3] or match[7]))


def as_dates(text: str) -> tuple[date, ...]:
    """Every date that a cell may mean: day and month can often be read both ways."""
    from dateutil.parser import parse

    text = _CLOCK.sub("", text, count=1).strip(" TZ-")
    if len(re.findall(r"\d+|[A-Za-z]{3,}", text)) < 3:
        return ()
    readings = []
    for day_first in (False,) if re.match(r"\d{4}\D", text) else (True, False):
        with suppress(ValueError, OverflowError):
            readings.append(
                parse(
                    text[:10] if text[:4].isdigit() else text, dayfirst=day_first, ignoretz=True
                ).date()
            )
    return tuple(dict.fromkeys(readings))
