"""Finding jobs that block the event loop, or do not stop when they are told to."""

import asyncio
import time

from treadle.events.logs import logger
from treadle.model.time import spoken
from treadle.worker.dispatcher import Dispatcher
from treadle.worker.execution import Execution
from treadle.worker.service import Service

_TIME_TO_STOP = 1.0
"""Seconds in which a job that was cancelled or timed out may clean up without a warning."""


class Watchdog(Service):
    """Names each such job in the log, once."""

    def __init__(self, loop: asyncio.AbstractEventLoop, dispatcher: Dispatcher) -> None:
        self._loop = loop
        self._dispatcher = dispatcher
        self._asked_at: float | None = None
        """When it gave the loop a callback, if the loop has yet to run that."""
        self._reported = False
        self._told_at: dict[Execution, float] = {}
        self.unstopped: dict[str, str] = {}
        """By job id, why each job that should have stopped still runs. `why` repeats it."""

    def step(self) -> float:
        self._find_unstopped()
        if (asked_at := self._asked_at) is None:
            if self._dispatcher.executions:
                self._asked_at, self._reported = time.monotonic(), False
                self._loop.call_soon_threadsafe(self._answer)
        elif not self._reported:
            self._report(time.monotonic() - asked_at)
        return 0.5

    def _find_unstopped(self) -> None:
        now, executions = time.monotonic(), self._dispatcher.busy()
        self._told_at = {x: self._told_at.get(x, now) for x in executions if x.job.cancelled}
        unstopped = {}
        for execution, told_at in self._told_at.items():
            if now - told_at >= _TIME_TO_STOP and (cause := _cause(execution)):
                job_id = execution.claim.id
                what = "was told to stop" if execution.stopped else "ran past its timeout"
                unstopped[job_id] = text = f"{what}, but still runs and holds its slots: {cause}"
                if job_id not in self.unstopped:
                    extra = {"job_id": job_id, "job_name": execution.spec.name}
                    logger.warning("%s (%s) %s", execution.spec.name, job_id, text, extra=extra)
        self.unstopped = unstopped

    def _answer(self) -> None:
        self._asked_at = None

    def _report(self, waited: float) -> None:
        task = asyncio.current_task(self._loop)
        for execution in self._dispatcher.busy():
            if task and execution.task is task and not execution.spec.is_debugged:
                self._reported = True
                logger.warning(
                    "%s (%s) has blocked the event loop for %s, which stalls every async job; "
                    "make it a plain `def`, or await its slow calls",
                    execution.spec.name, execution.claim.id, spoken(waited),
                )  # fmt: skip


def _cause(execution: Execution) -> str | None:
    """`None` if its code has stopped, and only its outcome has yet to be stored."""
    if execution.ended:
        return None
    if execution.threads:
        return "work that it gave to a thread has not returned"
    if execution.task:
        return "it has swallowed its cancellation or is slow to end; let CancelledError through"
    return "a thread cannot be interrupted; have it check current().cancelled"
