"""Starting attempts where they belong: on the loop, on a thread or in a child."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from treadle.events.logs import Raised, logger
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.signals.names import is_signal
from treadle.worker.ambient import Ambient
from treadle.worker.batch_call import BatchCall, as_one
from treadle.worker.execution import Execution
from treadle.worker.processes.pool import ProcessPool
from treadle.worker.shortage import Shortage
from treadle.worker.threads import InOrder, Threads

_Task: TypeAlias = Execution | Callable[[], None]


class Executors:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        pool: ProcessPool | None,
        report: Callable[[ClaimOutcome], None],
    ) -> None:
        """Without a `pool`, process jobs run on threads. Make it in the context that jobs get."""
        self.pool = pool
        self._loop = loop
        self._report = report
        self.new_context = Ambient().new_context
        self._threads: Threads[_Task] = Threads(self._run_blocking, self.new_context)
        self.thread_shortage = self._threads.shortage
        self._signal_steps: InOrder[Execution] = InOrder()
        """They join their keys' lists in the order of their claims, so the oldest is first."""
        self.errors: dict[tuple[str, int], Raised] = {}
        """What each attempt raised, by its claim, until the publisher takes it for the log."""
        self._tasks: dict[Execution, asyncio.Task[Any]] = {}
        """The loop keeps only weak references."""

    @property
    def shortage(self) -> Shortage | None:
        """Of threads or of child processes, if a start has lately failed."""
        shortages = [self.thread_shortage, *([self.pool.shortage] if self.pool else [])]
        return max((x for x in shortages if x.cause), key=lambda x: x.total, default=None)

    def start(self, executions: Sequence[Execution]) -> None:
        on_loop: list[Execution] = []
        on_threads: list[Execution] = []
        for claimed in executions:
            execution = as_one([claimed]) if claimed.spec.is_batch else claimed
            if execution.executor == "async":
                on_loop.append(execution)
            elif not is_signal(execution.claim.name) or self._signal_steps.join(execution):
                on_threads.append(execution)
        if on_loop:  # One crossing for the batch; one a job would halve the rate.
            self._loop.call_soon_threadsafe(self._spawn, on_loop)
        if on_threads:
            self._threads.submit(on_threads)

    def call(self, function: Callable[[], None]) -> None:
        """Call it on one of the jobs' threads. It must not raise."""
        self._threads.submit([function])

    def relieve_shortage(self) -> None:
        """Hand back the jobs for which no thread could be started. Other calls wait on."""
        for task in self._threads.take_stranded():
            if isinstance(task, Execution):
                self.finish(task, task.outcome(Verdict.UNSTARTED))
            else:
                self.call(task)
        if self.pool and self.pool.shortage.most is not None:
            self._threads.end_idle()  # Threads and processes count against one limit.

    def close(self) -> None:
        self._threads.close()
        if self.pool:
            self.pool.close()

    def _spawn(self, executions: Sequence[Execution]) -> None:
        for execution in executions:
            running = self._run_async(execution)
            self._tasks[execution] = self._loop.create_task(running, context=self.new_context())

    async def _run_async(self, execution: Execution) -> None:
        try:
            outcome = await execution.run_async()
        except BaseException:
            outcome = _broken(execution)
        self.finish(execution, outcome)
        del self._tasks[execution]

    def _run_blocking(self, task: _Task) -> None:
        if not isinstance(task, Execution):
            task()
            return
        try:
            pool = self.pool if task.executor == "process" else None
            if pool:
                outcome = task.fill_in_for_child() or pool.run(task)
            else:
                outcome = task.run_blocking(self._loop)
        except BaseException:
            outcome = _broken(task)
        self.finish(task, outcome)

    def finish(self, execution: Execution, outcome: ClaimOutcome) -> None:
        execution.ended = execution.job.ended = True
        if type(execution) is BatchCall:
            for item, its_outcome in execution.endings(outcome):
                self.finish(item, its_outcome)
            return
        if (error := execution.take_error()) is not None:
            self.errors[outcome.id, outcome.token] = Raised.here(error)
        if execution.filled_in and outcome.verdict in (Verdict.SUCCEEDED, Verdict.FAILED):
            outcome = outcome._replace(payload=execution.claim.payload)
        self._report(outcome)
        if following := self._signal_steps.leave(execution):
            self._threads.submit([following])


def _broken(execution: Execution) -> ClaimOutcome:
    """Whatever goes wrong, a claim gets an outcome."""
    logger.exception("%s (%s) could not be run", execution.spec.name, execution.claim.id)
    return execution.outcome(Verdict.CRASHED)
