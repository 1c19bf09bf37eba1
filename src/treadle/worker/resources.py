"""Keeping an app's lifespans open in a process that runs its jobs."""

import asyncio
import contextvars
import io
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from types import TracebackType

from treadle.events.logs import logger
from treadle.jobs.lifespans import Lifespan, is_named
from treadle.jobs.spec import Spec
from treadle.model.states import Kind
from treadle.runtime.job_log import name_jobs_in_records
from treadle.runtime.registry import Registry
from treadle.runtime.running import RunningJob
from treadle.runtime.waiting import WORKER_LOOPS
from treadle.support.text import suggestion
from treadle.worker.hooks import OpenContexts, enter_async, enter_blocking

_CLOSING_TIME = 30
"""Seconds that lifespans get to close: a job that was left behind may still block the loop."""
_LATE_OPENING_TIME = 1
"""Seconds for which a closing worker waits for a lifespan that has not finished opening."""
_POLL = 0.05
"""Seconds between a waiting job's checks of whether it has been stopped."""


@contextmanager
def hosting(
    registry: Registry, loop: asyncio.AbstractEventLoop, *, nested: bool = False
) -> Iterator[None]:
    """Keep the app's lifespans open on the loop that its jobs will use.

    If `nested`, and a worker of this process has them open already, they are not opened again.
    """
    at_start = [lifespan for lifespan in registry.lifespans if lifespan.jobs is None]

    async def enter(stack: AsyncExitStack) -> None:
        for lifespan in at_start:
            await enter_async(stack, lifespan.make())

    name_jobs_in_records()
    _print_line_by_line()
    with ExitStack() as parts:
        WORKER_LOOPS.append(loop)
        parts.callback(WORKER_LOOPS.remove, loop)
        if at_start and not (nested and registry.hosts):
            contexts = OpenContexts(enter, loop)
            contexts.entered.result()
            parts.callback(lambda: contexts.leave().result(_CLOSING_TIME))
        resources = Resources(loop, nested)
        parts.callback(resources.close)
        registry.hosts.append(resources)
        parts.callback(registry.hosts.remove, resources)
        yield


def open_for(
    registry: Registry, spec: Spec, job: RunningJob, loop: asyncio.AbstractEventLoop
) -> None:
    """Wait until the job's own lifespans are open, or it is stopped. Raises what one raised."""
    for opening in _openings(registry, spec, job, loop):
        opening.wait(_POLL)


async def aopen_for(registry: Registry, spec: Spec, job: RunningJob) -> None:
    for _ in _openings(registry, spec, job, asyncio.get_running_loop()):
        await asyncio.sleep(_POLL)


def _openings(
    registry: Registry, spec: Spec, job: RunningJob, loop: asyncio.AbstractEventLoop
) -> Iterator[threading.Event]:
    """What the job must wait for next, until there is nothing."""
    hosts: list[Resources] = list(registry.hosts)
    own = next(host for host in hosts if host.loop is loop)
    resources = hosts[0] if own.nested else own  # `job.run()` uses those of a running worker.
    for lifespan in spec.lifespans:
        if job.cancelled:
            return
        holder = resources.holder_of(lifespan)
        while not (holder.settled.is_set() or job.cancelled):
            yield holder.settled
        if holder.error:
            # Every job that waited raises this one error, which must not gather all their frames.
            raise holder.error.with_traceback(holder.traceback)


class Resources:
    """One worker's or child's lifespans with `jobs=`. Each opens when a job first needs it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, nested: bool) -> None:
        self.loop = loop
        self.nested = nested
        self._context = contextvars.copy_context()
        self._lock = threading.Lock()
        self._holders: dict[Lifespan, _Holder] = {}
        """In the order in which they began to open."""

    def holder_of(self, lifespan: Lifespan) -> "_Holder":
        """Begins to open it, unless it is open or opening. One that failed is tried again."""
        with self._lock:
            if not (holder := self._holders.get(lifespan)) or holder.error:
                self._holders.pop(lifespan, None)
                holder = _Holder(lifespan, self.loop, self._context.copy())
                self._holders[lifespan] = holder
            return holder

    def close(self) -> None:
        with ExitStack() as stack, self._lock:
            for holder in self._holders.values():
                stack.callback(holder.close)


class _Holder:
    """A thread that opens one lifespan, and later closes it.

    The job that needs it first may end long before then. And a plain `def` that loads a model must
    not block the event loop, on which other jobs are running by now.
    """

    def __init__(
        self, lifespan: Lifespan, loop: asyncio.AbstractEventLoop, context: contextvars.Context
    ) -> None:
        self.settled = threading.Event()
        """Set once the lifespan is open, or has failed to open with `error`."""
        self.error: BaseException | None = None
        self.traceback: TracebackType | None = None
        self._lifespan = lifespan
        self._leaving = threading.Event()
        self._left: Future[None] = Future()
        threading.Thread(
            target=context.run, args=[self._hold, loop], name="treadle-lifespan", daemon=True
        ).start()

    def close(self) -> None:
        self._leaving.set()
        if self.settled.wait(_LATE_OPENING_TIME):
            self._left.result(_CLOSING_TIME)
        else:
            logger.warning("the lifespan %s is still opening, and is left", self._lifespan.name)

    def _hold(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            with ExitStack() as stack:
                if self._open(stack, loop):
                    self._leaving.wait()
        except BaseException as error:
            self._left.set_exception(error)
        else:
            self._left.set_result(None)

    def _open(self, stack: ExitStack, loop: asyncio.AbstractEventLoop) -> bool:
        try:
            enter_blocking(stack, self._lifespan.make(), loop)
        except BaseException as error:
            self.traceback, self.error = error.__traceback__, error
        self.settled.set()
        return self.error is None


def warn_of_unknown_jobs(registry: Registry) -> None:
    """It is no error, since this worker may import the module late, or serve only other jobs."""
    known = [name for name, spec in registry.jobs.items() if spec.kind is Kind.JOB]
    for lifespan in registry.lifespans:
        for pattern in lifespan.jobs or ():
            if not any(is_named(name, pattern) for name in known):
                logger.warning(
                    "the lifespan %s is for %r, but this worker has no such job. %s",
                    lifespan.name, pattern, suggestion(pattern, known),
                )  # fmt: skip


def _print_line_by_line() -> None:
    """Python holds redirected output back until it has kilobytes, and a kill would lose that."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.line_buffering:
        with suppress(OSError, ValueError):  # It is closed, or nobody reads it.
            sys.stdout.reconfigure(line_buffering=True)
