"""Dates and times as people type them.

A message begins with `what`, which says where the text came from, as in `--after`.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo

from treadle import UsageError
from treadle.model.durations import NUMBER, duration
from treadle.support.text import clipped

DATE_FORM = "write it year first, as 2027-01-31 or 2027-01-31T09:30"
CLOCK_FORM = "write it as 09:30 or 09:30:15"

_MAX_LENGTH = 100

# Not `datetime.fromisoformat`, which takes any character for the `T`: to it, 2027-01-31+02:00 is
# two in the morning. A form such as 01/02/2027 is left out because it is two different days.
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>\d{8}|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[ -][A-Z]+[ -]\d{4}|[A-Z]+ \d\d?,? \d{4})"
    r"(?:(?:[T_]|,? )(?P<clock>.+)|(?<=\d{8})(?P<digits>\d{4}(?:\d\d)?))?"
)
_DATES = ("%Y%m%d", "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_ISO_CLOCK = re.compile(r"\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p", "%I:%M:%S%p")


def date_and_time(text: str, what: str) -> datetime:
    """From a date that can be read only one way, and a time of day, which is midnight if absent."""
    cleaned = " ".join(text.upper().split())
    with suppress(ValueError):
        if len(cleaned) <= _MAX_LENGTH and (found := _DATE_AND_CLOCK.fullmatch(cleaned)):
            day = _first_match(re.sub(r"[-/., ]+", " ", found["date"]), _DATES)
            return datetime.combine(day, _clock(found["clock"] or found["digits"] or "00"))
    raise UsageError(f"{what} {clipped(text, _MAX_LENGTH)!r} is not a clear date; {DATE_FORM}")


def zoned(text: str, what: str, zone: tzinfo = UTC) -> datetime:
    """As `date_and_time`, in `zone` unless the text has an offset."""
    found = date_and_time(text, what)
    return found.replace(tzinfo=found.tzinfo or zone)


def past_time(text: str, what: str) -> datetime | timedelta:
    """A date and time, or how long ago, as in `2h` or `3 days ago`."""
    with suppress(UsageError):
        return zoned(text, what)
    cleaned = re.sub(r"(?i)\s+ago$", "", text.strip())
    # A bare number could be a year, or seconds since 1970.
    if re.fullmatch(rf"(?i)(({NUMBER})\s*[a-z]+\s*)+", cleaned):
        return timedelta(seconds=duration(cleaned, what))
    raise UsageError(
        f"{what} {clipped(text, _MAX_LENGTH)!r} is not a clear time; give how long ago, as in "
        f"30m or 7d, or a date, and {DATE_FORM}"
    )


def time_of_day(text: str, what: str) -> time:
    """From text such as `09:30`, `0930` or `9:30 pm`."""
    with suppress(ValueError):
        return _clock(text.strip().upper())
    raise UsageError(f"{what} {clipped(text, _MAX_LENGTH)!r} is not a time of day; {CLOCK_FORM}")


def _clock(text: str) -> time:
    text = re.sub(r" (?=[-+APZ])", "", text.removesuffix(" UTC") + "Z" * text.endswith(" UTC"))
    if _ISO_CLOCK.fullmatch(text):
        return time.fromisoformat(text)
    return _first_match(text, _CLOCKS).time()


def _first_match(text: str, forms: Iterable[str]) -> datetime:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    raise ValueError(text)
