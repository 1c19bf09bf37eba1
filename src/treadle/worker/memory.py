"""`max_memory`: reading the size, and telling when a process has grown past it."""

import re
from contextlib import suppress

import psutil

from treadle.events.logs import logger
from treadle.support.errors import UsageError
from treadle.support.text import clipped

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?|\.\d+) ?(?:([kmgt])(i?))?(b?)")
_MEGABYTE = 10**6


def size_in_bytes(size: int | str, what: str) -> int:
    """From a number of bytes, or from text such as `512MB`, `1.5 GiB` or `2g`."""
    shown = f"{what} {clipped(repr(size), 60)}"
    if not (found := _SIZE.fullmatch(" ".join(str(size).lower().split()))) or not float(found[1]):
        raise UsageError(f"{shown} is not a size; give one above zero, such as 512MB or 2GiB")
    number, prefix, binary, unit = found.groups()
    if not (prefix or unit) and float(number) < _MEGABYTE:
        raise UsageError(f"{shown} would be that many bytes; give a unit, as in {number}MB")
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return max(1, round(float(number) * (1024 if binary else 1000) ** power))


def resident(pid: int | None = None) -> int:
    """The bytes that a process has in memory; by default this one. Zero if it has ended."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).memory_info().rss
    return 0


def in_megabytes(size: int) -> str:
    return f"{size / _MEGABYTE:,.0f} MB" if size >= _MEGABYTE else f"{size:,} bytes"


def warn_if_too_low(limit: int, fresh: int, what: str) -> bool:
    """Returns whether the limit is below `fresh`, the size of a process that has run no job."""
    if fresh > limit:
        logger.warning(
            "%s takes %s before its first job, which is past the memory limit of %s already, so "
            "each one is replaced as soon as it has worked; raise the limit",
            what, in_megabytes(fresh), in_megabytes(limit),
        )  # fmt: skip
    return fresh > limit


class OwnMemory:
    """Watches the worker's own process. Its claim loop calls `check` before each exchange."""

    def __init__(self, worker: str, limit: int, supervised: bool) -> None:
        self.outgrown = False
        """Whether the worker must finish its jobs and leave, for its supervisor to replace it."""
        self._worker = worker
        self._limit = limit
        self._supervised = supervised
        self._process = psutil.Process()
        self._worked = self._reported = False
        if supervised:
            warn_if_too_low(limit, resident(), "a worker")

    def check(self, busy: bool) -> None:
        # One that has run no job is as small as a worker gets, and replacing it would never end.
        self._worked |= busy
        if self._reported or not self._worked:
            return
        if (size := self._process.memory_info().rss) <= self._limit:
            return
        self._reported, self.outgrown = True, self._supervised
        logger.warning(
            "worker %s has %s, which is past the limit of %s; %s",
            self._worker, in_megabytes(size), in_megabytes(self._limit),
            "it finishes its jobs, and is then replaced" if self._supervised else
            "it goes on, as only a supervisor can replace it: run `treadle worker --processes 1`",
        )  # fmt: skip
