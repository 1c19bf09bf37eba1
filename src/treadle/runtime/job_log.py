"""`current().log`: lines that go to `logging` and stay with the job."""

import logging
import sys
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any, Self

from treadle.events.logs import escape_traceback
from treadle.model.time import moment, system_clock
from treadle.runtime.running import RunningJob, running
from treadle.support.text import clipped, printable, storable

_LONGEST_TEXT = 2000

job_logger = logging.getLogger("treadle.job")
job_logger.addFilter(escape_traceback)


class LogLine(str):
    """A line that a job logged: its text, and the parts that it was made from."""

    time: datetime
    level: str
    message: str
    fields: Mapping[str, Any]

    @classmethod
    def _load(cls, line: Mapping[str, Any]) -> Self:
        self = cls(_text(line["message"], line["fields"]))
        self.time, self.level = moment(line["time"]), line["level"]
        self.message, self.fields = line["message"], line["fields"]
        return self


class Log:
    """`log.info("sent", to=address)` goes to `logging`, and stays with the job."""

    def __init__(self, job: RunningJob) -> None:
        self._job = job

    def debug(self, message: object, /, *args: object, **fields: object) -> None:
        """Log at DEBUG. `args` fill `%` in the message, and `fields` are added to it."""
        self._write(logging.DEBUG, message, args, fields)

    def info(self, message: object, /, *args: object, **fields: object) -> None:
        """Log at INFO. `args` fill `%` in the message, and `fields` are added to it."""
        self._write(logging.INFO, message, args, fields)

    def warning(self, message: object, /, *args: object, **fields: object) -> None:
        """Log at WARNING. `args` fill `%` in the message, and `fields` are added to it."""
        self._write(logging.WARNING, message, args, fields)

    def error(self, message: object, /, *args: object, **fields: object) -> None:
        """Log at ERROR. `args` fill `%` in the message, and `fields` are added to it."""
        self._write(logging.ERROR, message, args, fields)

    def exception(self, message: object, /, *args: object, **fields: object) -> None:
        """Log at ERROR, with the exception being handled as the field `error`."""
        error = sys.exception()
        self._write(logging.ERROR, message, args, {**fields, "error": repr(error)}, error)

    def _write(
        self,
        level: int,
        message: object,
        args: tuple[object, ...],
        given: Mapping[str, object],
        error: BaseException | None = None,
    ) -> None:
        text, fields = safe_text(_filled(message, args)), safe_fields(given)
        name = logging.getLevelName(level).lower()
        line = {"time": system_clock(), "level": name, "message": text, "fields": fields}
        self._job.add_line(line)
        job_id, job_name = (claim.id, claim.name) if (claim := self._job.claim) else ("", "")
        extra = {"job_id": job_id, "job_name": job_name, "fields": fields}
        job_logger.log(
            level, "%s", printable(_text(text, fields)), exc_info=error, extra=extra, stacklevel=3
        )


@cache
def name_jobs_in_records() -> None:
    """From now on, any log record made inside a job has its `job_id` and `job_name`.

    A record factory cannot do this: `extra={"job_id": ...}` raises if the factory has set it.
    """
    make_record = logging.Logger.makeRecord

    def make_named_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (job := running.get()) and job.claim:
            vars(record).setdefault("job_id", job.claim.id)
            vars(record).setdefault("job_name", job.claim.name)
        return record

    logging.Logger.makeRecord = make_named_record  # type: ignore[method-assign]


def _filled(message: object, args: tuple[object, ...]) -> object:
    """As with `logging`, a mistake in a line must not fail the job that logs it."""
    try:
        return str(message) % args if args else message
    except (TypeError, ValueError, OverflowError):
        return f"{message} % {args!r}"


def _text(message: str, fields: Mapping[str, object]) -> str:
    return " ".join([message, *(f"{name}={value}" for name, value in fields.items())])


def safe_text(value: object) -> str:
    return storable(clipped(str(value), _LONGEST_TEXT))


def safe_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """Small numbers stay numbers. All else becomes text, in which a secret masks itself."""

    def safe(value: object) -> object:
        small = isinstance(value, int | float) and abs(value) < 2**63
        return value if small or value is None else safe_text(value)

    return {safe_text(name): safe(value) for name, value in fields.items()}
