"""Turning exceptions into text that any store can keep, and back."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from types import TracebackType

from treadle.model.records import Document
from treadle.model.states import Reason, State
from treadle.support.documents import as_json, load_document
from treadle.support.errors import (
    Abort,
    ErrorInfo,
    JobCancelled,
    JobExpired,
    JobFailed,
    JobTimeout,
    StepFailed,
    UndoFailed,
    UsageError,
    WorkerLost,
)
from treadle.support.modules import class_name, module_name
from treadle.support.text import clipped, storable
from treadle.support.tracebacks import format_error

MAX_MESSAGE = 4_000
MAX_TRACEBACK = 16_000
MAX_REASON = 1_000


def leaves(error: BaseException) -> list[BaseException]:
    """The errors in a group, such as a `TaskGroup` raises, at any depth; or else the error."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [leaf for member in error.exceptions for leaf in leaves(member)]


def describe(error: BaseException, trace: str | None = None) -> ErrorInfo:
    """The error as it is stored. A group is described as the error that stands for it, if any."""
    if trace is None:
        try:
            trace = format_error(error, users_frames(error.__traceback__))
        except (Exception, SystemExit):
            trace = ""
    trace = trace and storable(clipped(trace, MAX_TRACEBACK))
    if not isinstance(error, BaseExceptionGroup):
        return describe_one(error, trace)
    members = leaves(error)
    kinds = {type(member) for member in members}
    usual = members[0] if len(kinds) == 1 else error
    info = describe_one(next((x for x in members if isinstance(x, Abort)), usual))
    shared = [x for x in type(members[0]).__mro__[:-1] if all(x in k.__mro__ for k in kinds)]
    bases = (*info.bases, *_names(tuple(shared)), *_names(type(error).__mro__[:-1]))
    return ErrorInfo(info.type, info.message, trace, tuple(dict.fromkeys(bases)))


def describe_one(error: BaseException, trace: str = "") -> ErrorInfo:
    """Its own class and message. This works even if the error's `__str__` raises."""
    try:
        message = str(error)
    except (Exception, SystemExit):
        message = "<the error's __str__ failed>"
    kind, message = type(error), storable(clipped(message, MAX_MESSAGE))
    return ErrorInfo(storable(kind.__name__), message, trace, _names(kind.__mro__[:-1]))


@lru_cache(maxsize=256)
def _names(classes: tuple[type, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(storable(class_name(kind)) for kind in classes))


def users_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("treadle."):
        frames = frames.tb_next
    return frames


def dump_error(error: ErrorInfo) -> Document:
    return as_json(error)


def load_error(document: Document) -> ErrorInfo:
    return load_document(ErrorInfo, document)


def cancel_reason(given: str | None) -> str:
    """The reason to store for a user's cancel. `Status` shows it without surrounding spaces."""
    if given is not None and (not isinstance(given, str) or len(given) > MAX_REASON):
        raise UsageError(
            f"reason={clipped(repr(given), 60)} cannot be kept; "
            f"give a text of at most {MAX_REASON:,} characters"
        )
    reason = storable((given or "").strip())
    # Stores act on some of their own reasons, such as "crashed". The space tells a user's apart.
    return f"{reason} " if reason in list(Reason) else reason or Reason.REQUESTED


def error_of(state: str, reason: str | None, document: Document | None) -> ErrorInfo | None:
    """What went wrong with a job, whether its code or the store said so."""
    if state == State.CANCELLED:
        return describe(JobCancelled((reason or "").strip()), "")
    if state == State.EXPIRED:
        return describe(JobExpired("it did not start within expires_in"), "")
    if reason == Reason.CRASHED:
        return describe(WorkerLost("the process that ran it died"), "")
    if state in (State.SUCCEEDED, State.SKIPPED) or document is None:
        return None
    return load_error(document)


def failure_class(state: str, reason: str | None, error: ErrorInfo) -> type[JobFailed]:
    if state == State.CANCELLED:
        return JobCancelled
    if state == State.EXPIRED:
        return JobExpired
    if reason == Reason.CRASHED:
        return WorkerLost
    if is_a(error, UndoFailed):
        return UndoFailed
    if error.path:
        return StepFailed
    return next((x for x in (JobTimeout, JobExpired, WorkerLost) if is_a(error, x)), JobFailed)


def is_a(error: ErrorInfo, kind: type[BaseException]) -> bool:
    return class_name(kind) in error.bases


def stand_in(error: ErrorInfo) -> BaseException:
    """An exception for a user's retry functions to look at, when the real one is long gone.

    It has the message, and the nearest of the stored classes that this process has imported.
    """
    modules = {module_name(name): module for name, module in list(sys.modules.items())}
    for base in error.bases:
        module, _, name = base.rpartition(".")
        kind = getattr(modules.get(module), name, None)
        if isinstance(kind, type) and issubclass(kind, BaseException):
            try:
                revived = kind.__new__(kind)
            except TypeError:
                continue
            revived.args = (error.message,)
            return revived
    return Exception(error.message)


def look_alike(error: ErrorInfo, members: Sequence[BaseException] = ()) -> BaseException:
    """An exception for log handlers, which prints as the real one did. With `members`, a group."""
    if members:
        return BaseExceptionGroup(error.message, members)
    nearest = stand_in(error)
    with suppress(Exception):
        if type(nearest).__name__ == error.type and str(nearest) == error.message:
            return nearest
    module = error.bases[0].rpartition(".")[0] if error.bases else "builtins"
    body = {"__module__": module, "__str__": lambda _: error.message}
    # Only a built-in base is sure to work without the state that its `__init__` would have set.
    base = next(kind for kind in type(nearest).__mro__ if kind.__module__ == "builtins")
    kind: type[BaseException] = type(error.type, (base,), body)
    return kind.__new__(kind, error.message)
