"""The thread that steps a worker's dispatcher: through pauses and outages, and then to a stop."""

import threading
import time
from collections.abc import Callable

from treadle.events.logs import logger
from treadle.runtime.registry import Registry
from treadle.support import interruptible
from treadle.support.errors import FormatTooNew, StoreUnavailable
from treadle.worker.dispatcher import UNWIND_TIMEOUT, Dispatcher
from treadle.worker.keeper.writes import KeeperWrites
from treadle.worker.memory import OwnMemory
from treadle.worker.service import RETRY_PAUSE, guarded
from treadle.worker.starvation import Starvation


class ClaimLoop:
    """Any thread may pause it or shut it down, even before it has started."""

    def __init__(self, worker: str, registry: Registry, grace: float) -> None:
        self.stepping = threading.RLock()
        """Held during each step, so whoever holds it keeps jobs from starting."""
        self._worker = worker
        self._registry = registry
        self._grace = grace
        self._dispatcher: Dispatcher | None = None
        self._memory: OwnMemory | None = None
        self._paused = self._outage = False
        self._close_by: float | None = None
        """When the grace period ends."""
        self._calling_back = True
        """Whether it still claims callbacks, as it does for a while after it has begun to close."""

    @property
    def stopping(self) -> bool:
        return self._close_by is not None

    @property
    def outgrown(self) -> bool:
        """Whether the worker is past its memory limit, and is to be replaced."""
        return bool(self._memory and self._memory.outgrown)

    def is_taking_jobs(self) -> bool:
        return not (self._paused or self.stopping or self.outgrown)

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        if self._dispatcher:
            self._dispatcher.wake()
        if paused:
            with self.stepping:  # So that no claim is made after this has returned.
                pass

    def shut_down(self, *, now: bool = False) -> None:
        """With `now`, or a second time, skip the grace period. Safe in a signal handler."""
        hurried = now or self.stopping
        self._close_by = time.monotonic() + (0 if hurried else self._grace)
        if self._dispatcher:
            self._dispatcher.stopping = True
            self._dispatcher.wake()

    def start(
        self,
        dispatcher: Dispatcher,
        writes: KeeperWrites,
        starvation: Starvation,
        memory: OwnMemory | None,
    ) -> None:
        self._dispatcher, self._memory = dispatcher, memory
        self._writes, self._starvation = writes, starvation
        if self.stopping:
            dispatcher.stopping = True
        self._thread = threading.Thread(
            target=self._run, args=[dispatcher], name="treadle-dispatcher", daemon=True
        )
        self._thread.start()

    def join(self) -> None:
        """Wait for it to stop. Ctrl-C ends the grace period, and is raised afterwards."""
        try:
            interruptible.join(self._thread)
        except KeyboardInterrupt:
            self.shut_down()
            interruptible.join(self._thread)
            raise

    # Its own thread

    def _run(self, dispatcher: Dispatcher) -> None:
        self._serve(dispatcher, lambda: self.stopping)
        if self._registry.triggers:
            self._finish_callbacks(dispatcher)
        self._calling_back = False
        self._serve(dispatcher, lambda: dispatcher.idle or self._overdue())
        for execution in list(dispatcher.executions.values()):
            execution.stop()
        give_up = time.monotonic() + UNWIND_TIMEOUT
        self._serve(dispatcher, lambda: not dispatcher.executions or time.monotonic() >= give_up)

    def _finish_callbacks(self, dispatcher: Dispatcher) -> None:
        """Claim callbacks until the last of this worker's jobs has had its own.

        It does not wait to be idle, since other workers' jobs may keep making callbacks.
        """

        def jobs_ended() -> bool:
            return all(x.spec.is_callback for x in dispatcher.executions.values())

        def none_left() -> bool:
            delivered = not dispatcher.deliverer.behind
            return self._outage or (delivered and (dispatcher.exhausted or self._paused))

        self._serve(dispatcher, lambda: jobs_ended() or self._overdue())
        dispatcher.deliverer.hurry()
        self._serve(dispatcher, lambda: none_left() or self._overdue())

    def _overdue(self) -> bool:
        return time.monotonic() >= (self._close_by or 0)

    def _serve(self, dispatcher: Dispatcher, finished: Callable[[], bool]) -> None:
        while not finished():
            pause = guarded(lambda: self._step(dispatcher), "claim loop")
            if pause is None:
                time.sleep(RETRY_PAUSE)
            elif not finished():
                dispatcher.wait(pause)

    def _step(self, dispatcher: Dispatcher) -> float:
        self._writes.warm_up()
        try:
            with self.stepping:
                stopping = dispatcher.only_callbacks = self.stopping
                calling_back = self._calling_back and bool(self._registry.triggers)
                dispatcher.claiming = not self._paused and (not stopping or calling_back)
                if self._memory and not stopping:
                    self._mind_memory(self._memory, dispatcher)
                dispatcher.starved = self._starvation.starved()
                if stopping:
                    dispatcher.mark_stopping()
                pause = dispatcher.step()
        except StoreUnavailable as error:
            if not self._outage:
                logger.warning("worker %s waits for its store: %s", self._worker, error)
            self._outage = True
            raise
        except FormatTooNew as error:  # `Worker.close` raises it, as it retires the worker.
            if not self.stopping:
                logger.error("worker %s stops: %s", self._worker, error)
            self.shut_down(now=True)
            raise
        if self._outage:
            logger.warning("worker %s has reached its store again", self._worker)
            self._outage = False
        return pause

    def _mind_memory(self, memory: OwnMemory, dispatcher: Dispatcher) -> None:
        """A worker that has outgrown its limit closes only once it is idle.

        Until then no grace period runs, and its death still counts against its jobs, one of which
        may be taking all the memory there is.
        """
        memory.check(busy=not dispatcher.idle)
        if memory.outgrown:
            dispatcher.claiming = False
            dispatcher.stopping = True  # For `current().stopping`, so that long jobs can snooze.
            if dispatcher.idle:
                self._close_by = time.monotonic() + self._grace
