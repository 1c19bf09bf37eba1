"""Users give seconds, timedeltas and datetimes; stores count whole microseconds."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from treadle.support.errors import UsageError
from treadle.support.numbers import plain_number

Duration: TypeAlias = float | timedelta
Micros: TypeAlias = int
"""A length of time, or an instant counted from the Unix epoch."""

SECOND: Micros = 1_000_000
MINUTE: Micros = 60 * SECOND
HOUR: Micros = 60 * MINUTE
DAY: Micros = 24 * HOUR

# Instants must stay below 2**53 microseconds (the year 2255) to be exact in Redis's Lua.
LONGEST = timedelta(days=36_500).total_seconds()
_LATEST = datetime(2150, 1, 1, tzinfo=UTC)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def system_clock() -> Micros:
    return time.time_ns() // 1000


def doubling(first: Micros, count: int, longest: Micros) -> Micros:
    """The last of `count` waits, each twice the one before until they reach `longest`."""
    return min(first << min(count - 1, longest.bit_length()), longest)


def seconds(value: Duration, what: str, *, positive: bool = False) -> float:
    """Check a duration that a user gave for `what`."""
    number = value.total_seconds() if isinstance(value, timedelta) else plain_number(value)
    if isinstance(number, bool) or not isinstance(number, int | float) or math.isnan(number):
        raise UsageError(f"{what}={value!r} is not a duration; give seconds or a timedelta")
    if number < 0 or (positive and number == 0):
        least = "more than zero" if positive else "zero or more"
        raise UsageError(f"{what}={value!r} is too short; give {least} seconds")
    if number > LONGEST:
        raise UsageError(f"{what}={value!r} is too long; the limit is 100 years")
    return number


def micros(value: Duration, what: str = "duration", *, positive: bool = False) -> Micros:
    return round(seconds(value, what, positive=positive) * SECOND)


def instant(value: datetime, what: str) -> Micros:
    """Check an instant that a user gave for `what`."""
    if not isinstance(value, datetime):
        raise UsageError(f"{what}={value!r} is not a datetime; give one with a time zone")
    if value.utcoffset() is None:
        raise UsageError(
            f"{what}={value.isoformat()} is naive; give it a time zone, such as tzinfo=UTC"
        )
    if value >= _LATEST:
        raise UsageError(f"{what}={value.isoformat()} is too late; the limit is the year 2149")
    return max(0, (value - _EPOCH) // timedelta(microseconds=1))


def check_timing(delay: Duration | None, at: datetime | None) -> None:
    if delay is not None and at is not None:
        raise UsageError(f"both delay={delay!r} and at={at} were given; keep one")
    if delay is not None:
        seconds(delay, "delay")
    if at is not None:
        instant(at, "at")


def moment(value: Micros) -> datetime:
    return _EPOCH + timedelta(microseconds=value)


def spoken(length: float) -> str:
    """A number of seconds as a person would say it: `40 ms`, `2.5 s`, `3 min`."""
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1)):
        if length >= size:
            return f"{round(length / size, 1):g} {unit}"
    return f"{length * 1000:.0f} ms"
