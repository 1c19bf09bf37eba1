"""The handler with which a worker prints its log."""

import json
import logging
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import TextIO

from pydantic_core import to_json

from treadle.events.event import Event
from treadle.events.logs import (
    LEVEL_NAMES,
    EventHandler,
    as_fields,
    handlers_of,
    level_of,
    logger,
    summary,
)
from treadle.support.errors import ErrorInfo
from treadle.support.text import printable, storable


def print_logs(stream: TextIO, level: str, *, as_json: bool, always: bool) -> None:
    """Print Treadle's records, and other loggers' unless the user's code has set that up.

    The user's handlers stay. A record that one of them prints in the same place is left to it,
    unless `always`.
    """
    least = logging.getLevelNamesMapping()[level]
    console = Console(stream, least, as_json=as_json, always=always)
    for source in (logger, logging.root):
        source.handlers = [other for other in source.handlers if not isinstance(other, Console)]
    logger.addHandler(console)
    logger.setLevel(min(least, logger.level or least))
    # `dictConfig` disables every logger that exists already, unless it is told not to.
    logger.disabled = logger.getChild("job").disabled = False
    if not logging.root.handlers:
        logging.root.addHandler(console)
        logging.root.setLevel(level)


class Console(EventHandler):
    """Prints readable lines, or one JSON object a line."""

    def __init__(self, stream: TextIO, least: int, *, as_json: bool, always: bool) -> None:
        super().__init__()
        self._least = least
        """For Treadle's own records. Other loggers keep the levels that the user gave them."""
        self._stream = stream
        self._as_json = as_json
        self._always = always

    def write_events(self, events: Sequence[Event]) -> None:
        if lines := [self._event_line(x) for x in events if level_of(x) >= self._least]:
            self._write(lines)

    def filter(self, record: logging.LogRecord) -> bool:
        # This handler may be on both Treadle's logger and the root, so a record may come twice.
        if vars(record).get("_printed"):
            return False
        record._printed = True
        if record.levelno < self._least and record.name.partition(".")[0] == logger.name:
            return False
        return self._always or not any(
            isinstance(other, logging.StreamHandler)
            and record.levelno >= other.level
            and _same_place(other.stream, self._stream)
            for other in handlers_of(logging.getLogger(record.name))
        )

    def emit(self, record: logging.LogRecord) -> None:
        try:
            event = getattr(record, "event", None)
            self._write(
                [self._event_line(event) if isinstance(event, Event) else self._line(record)]
            )
        except Exception:
            self.handleError(record)

    def _event_line(self, event: Event) -> str:
        if self._as_json:
            return to_json(as_fields(event)).decode()
        error = event.data.get("error")
        shows_trace = isinstance(error, ErrorInfo) and event.type == "job.failed"
        trace = event.data["error"].traceback if shows_trace else ""
        return _readable(event.time, LEVEL_NAMES[level_of(event)], summary(event), trace)

    def _line(self, record: logging.LogRecord) -> str:
        time, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        message = record.getMessage()
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if not self._as_json:
            if job_id := getattr(record, "job_id", None):
                message += "" if str(job_id) in message else f" job_id={job_id}"
            return _readable(time, level, printable(message), trace or record.exc_text or "")
        extras = {"traceback": trace or record.exc_text} | {
            key: getattr(record, key, None) for key in ("job_id", "job_name", "fields")
        }
        line = {"time": time.isoformat(), "level": level, "logger": record.name}
        line["message"] = storable(message)
        return json.dumps(line | {key: x for key, x in extras.items() if x}, default=str)

    def _write(self, lines: Sequence[str]) -> None:
        self.acquire()
        try:
            self._stream.write("\n".join(lines) + "\n")
            self._stream.flush()
        except (OSError, ValueError):  # A closed pipe or a full disk must not stop the jobs.
            pass
        finally:
            self.release()


@lru_cache(maxsize=16)
def _same_place(one: TextIO, other: TextIO) -> bool:
    try:
        return one is other or os.path.sameopenfile(one.fileno(), other.fileno())
    except (AttributeError, OSError, ValueError):
        return False


@lru_cache(maxsize=1)
def _clock_time(time: datetime) -> str:
    """The events of one exchange share their time, and formatting it costs more than the rest."""
    return f"{time.astimezone():%H:%M:%S}"


def _readable(time: datetime, level: str, text: str, trace: str) -> str:
    line = f"{_clock_time(time)} {level:<7} {text}"
    return f"{line}\n{printable(trace.rstrip(), lines=True)}" if trace else line
