"""The state of a running job, which its code and its worker share. `current()` is a view of it."""

import inspect
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import from_json

from treadle.model.exchanges import Claim, ProgressUpdate
from treadle.model.records import Document
from treadle.serialization.output import MAX_OUTPUT
from treadle.stores import Store
from treadle.support.documents import as_json, load_document
from treadle.support.errors import InvalidArguments, UsageError

KEPT_LINES = 100
_MOST_EVENTS = 10_000
"""The most events kept between two progress updates. A job that makes more loses the oldest."""

running: ContextVar["RunningJob | None"] = ContextVar("treadle_job", default=None)
called_plainly = ContextVar("treadle_called_plainly", default=False)
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a job has got, as it last told `current().progress(...)`."""

    completed: float
    total: float | None
    message: str | None


class Host(Protocol):
    """The worker, or its child process, that a job runs in. Any thread may call it."""

    stopping: bool
    """Whether the worker has been asked to stop."""

    pid: int
    """The id of the process that it is in."""

    def changed(self, job: "RunningJob") -> None:
        """There is something new for `take_update`."""

    def emit(self, claim: Claim, value: bytes) -> None:
        """Add a value to the job's output, without waiting for the store."""

    def flush_output(self, claim: Claim) -> None:
        """Wait until the job's output so far is stored. Raises `StoreUnavailable`."""


class RunningJob:
    """In a plain call of the function there is no claim, and nothing is stored."""

    __slots__ = (
        "_deadline", "_emitted", "_stopped", "_unsent", "checkpoints", "claim", "ended", "host",
        "store",
    )  # fmt: skip
    is_batch = False

    def __init__(
        self, claim: Claim | None = None, store: Store | None = None, host: Host | None = None
    ) -> None:
        self.claim = claim
        self.store = store
        self.host = host
        self.checkpoints: Any = None
        """Made by `checkpoints_of`, when the job first needs it."""
        self.ended = self._stopped = False
        self._emitted = 0
        self._deadline: float | None = None
        self._unsent: _Unsent | None = None

    @property
    def id(self) -> str:
        return self.claim.id if self.claim else ""

    @property
    def cancelled(self) -> bool:
        return self._stopped or self.timed_out

    @property
    def timed_out(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    # For the job's code

    def set_progress(self, progress: Progress) -> None:
        with self._writing() as unsent:
            unsent.progress = progress

    def add_line(self, line: object) -> None:
        with self._writing() as unsent:
            unsent.lines.append(line)
            unsent.has_new_lines = True

    def add_event(self, what: str, data: Mapping[str, object]) -> None:
        with self._writing() as unsent:
            unsent.add_events([(what, as_json(data))])

    def emit(self, value: bytes) -> None:
        claim = self.claim
        if claim and self.ended:
            raise UsageError(
                f"nothing was emitted: {claim.name} ({claim.id}) has ended; have the job wait for "
                "the threads and tasks that emit for it"
            )
        self._refuse_in_fork()
        with _lock:
            size = (claim.output_size if claim else 0) + self._emitted + len(value)
            if size > MAX_OUTPUT:
                raise InvalidArguments(
                    f"nothing was emitted: {len(value):,} more bytes would take the job's output "
                    f"over the limit of {MAX_OUTPUT // 2**20} MiB; keep the data elsewhere and "
                    "emit its path or id, or share the work among more jobs"
                )
            self._emitted += len(value)
        if claim and self.host:
            self.host.emit(claim, value)

    def flush_output(self) -> None:
        if self._emitted and self.claim and self.host:
            self._refuse_in_fork()
            self.host.flush_output(self.claim)

    def _refuse_in_fork(self) -> None:
        if self.host and self.host.pid != os.getpid():
            raise UsageError(
                "a process that a job forked cannot reach the job's output; return the value to "
                "the job, and emit or checkpoint it there"
            )

    # For the worker

    @property
    def awaited_key(self) -> str | None:
        """The key of a `current().limit(...)` block that its code is waiting to enter."""
        with _lock:
            return next(iter(self._unsent.awaited), None) if self._unsent else None

    def start_clock(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout

    def stop(self) -> None:
        self._stopped = True

    def take_update(self) -> ProgressUpdate | None:
        """What is new since the last call."""
        if not (self.claim and self._unsent):
            return None
        with _lock:
            progress, logs, events = self._unsent.take()
        if not (events or logs):
            return None
        return ProgressUpdate(self.claim.id, self.claim.token, progress, logs, events)

    def relay(self, update: ProgressUpdate) -> None:
        """Take over an update from the child process in which the job runs."""
        with self._writing() as unsent:
            unsent.add_events(event for event in update.events if event[0] != "job.progress")
            if update.progress:
                unsent.progress = load_document(Progress, update.progress)
            if update.logs:
                unsent.lines = deque(from_json(update.logs), KEPT_LINES)
                unsent.has_new_lines = True

    @contextmanager
    def _writing(self) -> Iterator["_Unsent"]:
        with _lock:
            self._unsent = self._unsent or _Unsent(self.claim and self.claim.logs)
            yield self._unsent
        if self.host:
            self.host.changed(self)


class _Unsent:
    """What a job has told that its store does not have yet."""

    def __init__(self, earlier_logs: Document | None) -> None:
        self.progress: Progress | None = None
        self.lines: deque[object] = deque(from_json(earlier_logs or "[]"), KEPT_LINES)
        self.has_new_lines = False
        self.events: deque[tuple[str, Document]] = deque(maxlen=_MOST_EVENTS)
        self.awaited: set[str] = set()

    def add_events(self, events: Iterable[tuple[str, Document]]) -> None:
        for what, data in events:
            self.events.append((what, data))
            if what == "limit.reached":
                self.awaited.add(from_json(data).get("key"))
            elif what == "limit.acquired" and self.awaited:
                self.awaited.discard(from_json(data).get("key"))

    def take(self) -> tuple[Document | None, Document | None, list[tuple[str, Document]]]:
        progress = as_json(self.progress) if self.progress else None
        logs = as_json(list(self.lines)) if self.has_new_lines else None
        events = [*self.events, *([("job.progress", progress)] if progress else [])]
        self.progress, self.has_new_lines = None, False
        self.events.clear()
        return progress, logs, events


def call_plainly(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call code in which `current()` works even if there is no job, on whatever thread."""
    with _plain_call():
        value = function(*args, **kwargs)
    return _await_plainly(value) if inspect.iscoroutine(value) else value


async def _await_plainly(coroutine: Coroutine[Any, Any, Any]) -> Any:
    with _plain_call():
        return await coroutine


@contextmanager
def _plain_call() -> Iterator[None]:
    before = called_plainly.get()
    called_plainly.set(True)
    try:
        yield
    finally:
        called_plainly.set(before)  # A token would fail for a coroutine that is closed elsewhere.


def inside_job() -> bool:
    """Whether a worker is running the calling code as a job."""
    return running.get() is not None
