"""When a cron expression fires, clock changes included.

`cronsim` finds the wall-clock times that match. They become instants as in Debian's cron: a job
with a fixed time runs once whatever the clocks do, and one whose minute or hour starts with `*`
follows the clock.
"""

import re
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from treadle.cron.dialects import refuse_misreadings, split_fields
from treadle.cron.interval import EVERY, Interval
from treadle.cron.zones import zone_named
from treadle.model.time import Micros, instant, moment, system_clock
from treadle.support.errors import UsageError
from treadle.support.text import checked_count, clipped

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "a day that those months have, L or LW",
    "month": "1-12 or JAN-DEC",
    "day-of-week": "0-7, SUN-SAT, FRI#2 or 5L",
}
_FULL_NAMES = re.compile(
    "(?=SUNDAY|MONDAY|TUESDAY|WEDNESDAY|THURSDAY|FRIDAY|SATURDAY|JANUARY|FEBRUARY|MARCH|APRIL|JUNE|"
    "JULY|AUGUST|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER)([A-Z]{3})[A-Z]*"
)
_LONGEST_JUMP = timedelta(hours=3)
_LONGEST_EXPRESSION = 1000
_MOST_UPCOMING = 100_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Cron:
    def __init__(self, expression: str, timezone: str) -> None:
        self.expression = " ".join(expression.split())
        self.zone = zone_named(timezone)
        self.fields = _fields(self.expression)
        self._follows_clock = self.fields[1].startswith("*") or self.fields[2].startswith("*")
        try:
            fires = next(self._wall_times(datetime(2000, 1, 1)), None)
        except CronSimError as error:
            raise self._bad_field(str(error).removeprefix("Bad ")) from None
        for name, field, size in zip(_FIELDS, self.fields, (60, 60, 24, 31, 12, 7), strict=True):
            # `*/90` looks like every 90 minutes, but would fire every hour.
            if any(int(step) > size for step in re.findall("/([0-9]+)", field)):
                raise self._bad_field(name)
        if not fires:
            raise self._bad_field("day-of-month")

    def _bad_field(self, name: str) -> UsageError:
        value = self.fields[list(_FIELDS).index(name)]
        return UsageError(
            f"cron {self.expression!r}: the {name} field {value!r} is not valid; give "
            f"{_FIELDS[name]}, with ranges from low to high and steps that fit in it"
        )

    @property
    def rule(self) -> object:
        """Equal for two spellings of the same ticks."""
        return self.fields, self.zone.key

    def in_words(self) -> str:
        return CronSim(" ".join(self.fields), datetime(2000, 1, 1)).explain()

    def next_after(self, time: Micros) -> Micros | None:
        return next(self.ticks_after(time), None)

    def ticks_after(self, time: Micros) -> Iterator[Micros]:
        return ((tick - _EPOCH) // timedelta(microseconds=1) for tick in self.after(moment(time)))

    def after(self, start: datetime) -> Iterator[datetime]:
        """The instants strictly after `start`, in UTC."""
        last = start
        for tick in self._instants(start.astimezone(self.zone).replace(tzinfo=None)):
            if tick > last:
                yield (last := tick)

    def _instants(self, wall: datetime) -> Iterator[datetime]:
        # During the first pass of a repeated hour, earlier wall times are still to come again.
        first, second = self._passes(wall)
        repeats: deque[datetime] = deque()
        for match in self._wall_times(wall - max(second - first, timedelta(0))):
            first, second = self._passes(match)
            if first > second:  # The clocks jump over it.
                if self._follows_clock or first - second > _LONGEST_JUMP:
                    continue
                first = self._jump_between(second, first)
            while repeats and repeats[0] < first:
                yield repeats.popleft()
            yield first
            if second > first and self._follows_clock:
                repeats.append(second)

    def _wall_times(self, after: datetime) -> Iterator[datetime]:
        return iter(CronSim(" ".join(self.fields), after.replace(fold=0)))

    def _passes(self, wall: datetime) -> tuple[datetime, datetime]:
        """The instants of a wall time by the offsets before and after any clock change."""
        first, second = (wall.replace(tzinfo=self.zone, fold=n).astimezone(UTC) for n in (0, 1))
        return first, second

    def _jump_between(self, before: datetime, after: datetime) -> datetime:
        offset = after.astimezone(self.zone).utcoffset()
        while (gap := (after - before) // timedelta(seconds=1)) > 1:
            middle = before + timedelta(seconds=gap // 2)
            jumped = middle.astimezone(self.zone).utcoffset() == offset
            before, after = (before, middle) if jumped else (middle, after)
        return after


Timing: TypeAlias = Cron | Interval


def parse(expression: str, timezone: str | ZoneInfo = "UTC") -> Timing:
    """An expression that a user gives."""
    if not isinstance(expression, str):
        raise UsageError(f"{expression!r} is not a cron expression; give text such as '0 9 * * *'")
    expression = " ".join(expression.split())
    if len(expression) > _LONGEST_EXPRESSION:
        raise UsageError(
            f"cron {clipped(expression, 60)!r} is over the limit of {_LONGEST_EXPRESSION:,} "
            "characters; write ranges and steps in place of long lists"
        )
    if expression.lower().startswith("every "):
        meant = f"@every {expression.partition(' ')[2]}"
        try:
            parse_stored(meant, "UTC")
        except UsageError:
            remedy = "give five fields, as in '0 9 * * MON', or an interval, as in '@every 90s'"
        else:
            remedy = f"write it as {meant!r}"
        raise UsageError(f"cron {expression!r} is not an expression; {remedy}")
    if not _is_interval(expression):
        refuse_misreadings(expression)
    return parse_stored(expression, str(timezone))


@lru_cache(maxsize=1024)
def parse_stored(expression: str, timezone: str) -> Timing:
    """An expression that was accepted once. It goes on firing even if `parse` would refuse it."""
    return (Interval if _is_interval(expression) else Cron)(expression, timezone)


def _is_interval(expression: str) -> bool:
    return expression.lower().startswith(EVERY)


def upcoming(
    expression: str,
    *,
    timezone: str | ZoneInfo = "UTC",
    after: datetime | None = None,
    count: int = 5,
) -> list[datetime]:
    """The next `count` instants at which a cron expression fires, in UTC.

    They are strictly after `after`, which is now by default.

    Raises:
        UsageError: The expression is malformed or can never fire, or the zone is unknown.
    """
    if checked_count(count, "count") > _MOST_UPCOMING:
        raise UsageError(f"count={count} is over the limit of {_MOST_UPCOMING:,}; ask for fewer")
    start = moment(system_clock() if after is None else instant(after, "after"))
    return list(islice(parse(expression, timezone).after(start), count))


def _fields(expression: str) -> list[str]:
    """The expression as six fields, with the second first, in the form that `cronsim` reads."""
    if expression.startswith("@") and expression.lower() not in _MACROS:
        known = ", ".join(_MACROS)
        raise UsageError(f"cron {expression!r} is unknown; use one of {known}, or '@every 90s'")
    text = _FULL_NAMES.sub(r"\1", _MACROS.get(expression.lower(), expression).upper())
    fields = ["*" if field == "?" else field for field in split_fields(text)]
    if len(fields) not in (5, 6):
        raise UsageError(
            f"cron {expression!r} has {len(fields)} fields; give five (minute, hour, "
            "day-of-month, month, day-of-week), or six with the second first"
        )
    *times, weekdays = fields if len(fields) == 6 else ["0", *fields]
    weekdays = re.sub(r"(?<!SUN)(?<!0)-SUN", "-7", weekdays)
    return [*times, weekdays]
