"""`@every 90s`: ticks at a fixed interval."""

from collections.abc import Iterator
from datetime import datetime
from itertools import count

from treadle.cron.zones import zone_named
from treadle.model.durations import duration
from treadle.model.time import DAY, HOUR, MINUTE, SECOND, Micros, instant, micros, moment
from treadle.support.errors import UsageError
from treadle.support.text import counted

EVERY = "@every"


class Interval:
    """Its ticks are the multiples of the interval since 1970 began in UTC.

    So they do not depend on when a worker started, and those of the past are known to a backfill.
    The zone is only for showing them, and for reading a backfill's dates.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        self.expression = expression
        self.zone = zone_named(timezone)
        length = expression[len(EVERY) :].strip()
        self._length = micros(duration(length, f"cron {expression!r}: the interval"))
        if self._length < SECOND:
            raise UsageError(f"cron {expression!r} is too often; give an interval of 1s or more")

    @property
    def rule(self) -> object:
        """Equal for two spellings of the same ticks."""
        return self._length

    def in_words(self) -> str:
        parts, rest = [], self._length
        for unit, size in (("day", DAY), ("hour", HOUR), ("minute", MINUTE)):
            number, rest = divmod(rest, size)
            parts += [counted(number, unit)] if number else []
        parts += [f"{rest / SECOND:g} second{'s' * (rest != SECOND)}"] if rest else []
        words = " ".join(parts)
        return f"Every {words.removeprefix('1 ') if len(parts) == 1 else words}"

    def next_after(self, time: Micros) -> Micros:
        return time - time % self._length + self._length

    def ticks_after(self, time: Micros) -> Iterator[Micros]:
        return count(self.next_after(time), self._length)

    def after(self, start: datetime) -> Iterator[datetime]:
        """The instants strictly after `start`, in UTC."""
        for tick in self.ticks_after(instant(start, "after")):
            try:
                yield moment(tick)
            except OverflowError:  # The year 9999 has passed.
                return
