"""Running jobs for a harness: a worker's own parts, stepped by hand on a virtual clock."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from treadle.app.app import App
from treadle.client.workers import self_report
from treadle.model.exchanges import Claim, Scope
from treadle.model.states import FINISHED, Phase
from treadle.model.time import DAY, SECOND, Micros, instant, moment
from treadle.stores import Store
from treadle.support.errors import UsageError
from treadle.worker.dispatcher import POLL, UNWIND_TIMEOUT, Dispatcher
from treadle.worker.pruner import Pruner
from treadle.worker.resources import hosting, warn_of_unknown_jobs
from treadle.worker.scheduler import Scheduler

WORKER = "harness"
MOST_RUNS = 1000
"""How often one job may run before the clock has moved on by `_STANDSTILL`."""
MOST_NEW_JOBS = 10_000
"""How many new jobs may run in that time."""
_STANDSTILL = 2 * SECOND
"""Not zero, because a job that snoozes moves the clock by a millisecond at least."""


@dataclass
class VirtualClock:
    now: Micros

    def __call__(self) -> Micros:
        return self.now


def register_worker(app: App, concurrency: int) -> None:
    """A store gives claims only to a worker that it knows, and `why()` looks for one."""
    registry = app._registry
    info = self_report(registry.jobs, concurrency, app.store.now(), triggers=registry.triggers)
    app.store.heartbeat(WORKER, info, 36_500 * DAY)


class Runner:
    """Serves one call of `advance`, so that each call knows the jobs defined since the last."""

    def __init__(
        self,
        app: App,
        clock: VirtualClock,
        concurrency: int,
        loop: asyncio.AbstractEventLoop,
        flush: Callable[[], None],
    ) -> None:
        self._registry, self._clock, self._loop, self._flush = app._registry, clock, loop, flush
        self._dispatcher = Dispatcher(
            WORKER, app._registry, app.store, Scope(frozenset(app._registry.specs)),
            concurrency, loop, pool=None,
        )  # fmt: skip
        self._dispatcher.has_producers = False
        self._scheduler = Scheduler(app._registry, WORKER, app._declared)
        self._pruner = Pruner(app.store, app._registry.retention)
        self._runaways = _Runaways(app.store)
        self._interrupted = False

    def work(self, length: Micros) -> None:
        end = instant(moment(self._clock.now + length), "the time after advance()")
        with ExitStack() as parts:
            self._open(parts)
            while not self._interrupted:
                tick = self._scheduler.fire(end - self._clock.now)
                if not self._settle() and tick != self._clock.now:
                    if self._clock.now == end:
                        break
                    self._clock.now = self._next_stop(tick, end)
            while self._pruner.step() < POLL:
                pass

    def interrupt(self) -> None:
        """From any thread."""
        self._interrupted = True
        self._dispatcher.wake()

    def _open(self, parts: ExitStack) -> None:
        warn_of_unknown_jobs(self._registry)
        parts.enter_context(hosting(self._registry, self._loop))
        parts.callback(self._dispatcher.close)
        parts.callback(self._hand_back)
        self._scheduler.declare()

    def _settle(self) -> bool:
        """Work until no job runs. True if anything happened, as more may follow."""
        self._flush()
        happened = self._step()
        while not (self._dispatcher.idle or self._interrupted):
            self._dispatcher.wait(POLL)
            self._step()
            happened = True
        return happened

    def _step(self) -> bool:
        self._dispatcher.deliverer.hurry()  # Its own pauses are in real time.
        self._dispatcher.step()
        reply = self._dispatcher.last_reply
        self._runaways.check(reply.claims, self._clock.now)
        behind = self._dispatcher.deliverer.behind
        return bool(reply.claims or reply.events or behind) or reply.wake_in == 0

    def _next_stop(self, tick: Micros | None, end: Micros) -> Micros:
        now, wake_in = self._clock.now, self._dispatcher.last_reply.wake_in
        timer = None if wake_in is None else now + wake_in
        return max(now, min(time for time in (tick, timer, end) if time is not None))

    def _hand_back(self) -> None:
        """After an interruption, stop what still runs. It is claimed again by the next runner."""
        dispatcher, deadline = self._dispatcher, time.monotonic() + UNWIND_TIMEOUT
        dispatcher.claiming = False
        for execution in list(dispatcher.executions.values()):
            execution.stop()
        while dispatcher.executions and time.monotonic() < deadline:
            dispatcher.wait(POLL)
            dispatcher.step()


class _Runaways:
    """Detects jobs that keep running without the clock moving, which would hang a test."""

    def __init__(self, store: Store) -> None:
        backlog = sum(count.jobs for count in store.counts() if count.state not in FINISHED)
        self._most_jobs = backlog + MOST_NEW_JOBS
        self._since: Micros = 0
        self._runs: Counter[str] = Counter()
        self._roots: set[str] = set()

    def check(self, claims: Sequence[Claim], now: Micros) -> None:
        if now - self._since > _STANDSTILL:
            self._since, self._runs, self._roots = now, Counter(), set()
        for claim in claims:
            self._runs[claim.id] += claim.phase != Phase.GATHER  # Resolving has its own limit.
            self._roots.add(claim.root or claim.id)
            if self._runs[claim.id] > MOST_RUNS:
                raise UsageError(
                    f"{claim.name} has run {MOST_RUNS:,} times with next to no wait, and may never "
                    "stop; give its Retry or Snooze a delay, or limit its attempts"
                )
            if len(self._roots) > self._most_jobs:
                raise UsageError(
                    f"jobs have enqueued over {MOST_NEW_JOBS:,} more with next to no wait, the "
                    f"last a {claim.name}, and may never stop; end the chain, or give it a delay"
                )
