"""A worker: starting its parts, and stopping them in order."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Self

from treadle.admin.queues import idle_wait
from treadle.client.workers import self_report
from treadle.cron.schedule import Definition
from treadle.events import bus
from treadle.events.logs import logger
from treadle.model.exchanges import Scope
from treadle.model.ids import new_id
from treadle.model.queries import Count
from treadle.model.records import Document
from treadle.model.time import SECOND, Duration, micros, seconds
from treadle.runtime.companions import Station
from treadle.runtime.registry import Registry
from treadle.runtime.waiting import Wait, refuse_on_worker_loop
from treadle.stores import Store
from treadle.support.errors import StoreUnavailable, UsageError
from treadle.support.green import refuse_green_threads
from treadle.support.offloading import offload
from treadle.support.text import checked_count, checked_name, storable
from treadle.worker.aliases import AliasFinder
from treadle.worker.claim_loop import ClaimLoop
from treadle.worker.dispatcher import Dispatcher
from treadle.worker.execution import Execution
from treadle.worker.heartbeat import Heartbeat
from treadle.worker.keeper.process import Keeper
from treadle.worker.keeper.writes import KeeperWrites
from treadle.worker.memory import OwnMemory, size_in_bytes
from treadle.worker.processes.pool import ProcessPool
from treadle.worker.pruner import Pruner
from treadle.worker.resources import hosting, warn_of_unknown_jobs
from treadle.worker.scheduler import Scheduler
from treadle.worker.service import Service
from treadle.worker.starvation import Starvation
from treadle.worker.threads import LoopThread
from treadle.worker.watchdog import Watchdog

_CHILDREN = max(8, os.cpu_count() or 1)
"""The default cap: each child is a whole Python, with the user's code imported."""


class Worker:
    """Runs an app's jobs in this process. `app.worker(...)` makes one, and it runs once.

    `with` gives it an event loop of its own, and `async with` uses the caller's.
    """

    def __init__(
        self,
        registry: Registry,
        schedules: Mapping[str, Definition],
        *,
        concurrency: int = 32,
        queues: Iterable[str] | str | None = None,
        lease: Duration = 20,
        grace: Duration = 30,
        max_children: int | None = None,
        max_memory: int | str | None = None,
        supervised: bool = False,
        only: str | None = None,
        store: Store | None = None,
    ) -> None:
        """With `only`, it works on that job and its steps, and has no other duties.

        `store` replaces the app's for this worker alone. A `supervised` worker stops by itself once
        it is past `max_memory`.
        """
        refuse_green_threads()
        self.id = f"{storable(socket.gethostname())}-{os.getpid()}-{new_id()[-6:]}"
        self._registry = registry
        self._schedules = schedules
        self._store = store or registry.store
        self._private = store is not None
        self._concurrency = checked_count(concurrency, "concurrency")
        self._queues = None if queues is None else _queue_names(queues)
        self._lease = micros(lease, "lease", positive=True)
        self._claim_loop = ClaimLoop(self.id, registry, seconds(grace, "grace"))
        self._max_children = (
            _CHILDREN if max_children is None else checked_count(max_children, "max_children")
        )
        self._max_memory = None if max_memory is None else size_in_bytes(max_memory, "max_memory")
        self._supervised = supervised
        self._only = only
        self._burst = False
        """Set before the start by a caller that will close it once it is idle."""
        self._aliases = AliasFinder(registry, self._store)
        self._pid = os.getpid()
        self._dispatcher: Dispatcher | None = None
        self._parts = ExitStack()
        self._closing = threading.Lock()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        starting = offload(self._start, asyncio.get_running_loop(), slow=True)
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:
            await asyncio.wait([starting])
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def start(self) -> Self:
        """Start it in the background, on a loop of its own. Pair it with `close`."""
        self._start(None)
        return self

    @property
    def stopping(self) -> bool:
        """Whether it has begun to close: on request, or because its store is in a newer format."""
        return self._claim_loop.stopping

    @property
    def _outgrown(self) -> bool:
        return self._claim_loop.outgrown

    def pause(self) -> None:
        """Claim no more jobs. Those that run go on."""
        self._claim_loop.set_paused(True)

    def resume(self) -> None:
        """Claim jobs again after `pause`."""
        self._claim_loop.set_paused(False)

    def wait_idle(self, timeout: Duration | None = None) -> None:
        """Wait until no job that this worker could take is running, due or waiting to retry.

        That includes the triggers and callbacks of whatever has happened.
        """
        self._idle(timeout).block("wait_idle")
        bus.flush()

    async def await_idle(self, timeout: Duration | None = None) -> None:
        """As `wait_idle`, without blocking the event loop."""
        await self._idle(timeout).suspend()
        await offload(bus.flush)

    def shut_down(self, *, now: bool = False) -> None:
        """Begin to close, without waiting. With `now`, or a second time, skip the grace period.

        Safe in a signal handler.
        """
        self._claim_loop.shut_down(now=now)

    def close(self) -> None:
        """Stop claiming, give running jobs the grace period, and hand back the rest."""
        if os.getpid() != self._pid:  # A forked child must not retire its parent's worker.
            return
        if self._dispatcher and bus.running_loop() is self._loop:
            refuse_on_worker_loop("close()", "use `await worker.aclose()`")
        if not self.stopping:
            self.shut_down()
        with self._closing:
            self._parts.close()

    async def aclose(self) -> None:
        """As `close`, without blocking the event loop. Cancelling it skips the grace period."""
        closing = offload(self.close, slow=True)
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:  # A second Ctrl-C.
            self.shut_down()
            await closing
            raise

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        if self._dispatcher or self.stopping:
            raise UsageError("a worker runs once; make another with app.worker()")
        with self._closing, ExitStack() as parts:
            self._assemble(parts, loop)
            self._parts = parts.pop_all()

    def _assemble(self, parts: ExitStack, loop: asyncio.AbstractEventLoop | None) -> None:
        """What is entered here is left in the reverse order by `close`."""
        registry, store, claim_loop = self._registry, self._store, self._claim_loop
        self._pid, self._started_at = os.getpid(), store.now()
        parts.callback(bus.flush)
        if loop is None:
            own = LoopThread()
            parts.callback(own.close)
            loop = own.loop
        self._loop = loop
        warn_of_unknown_jobs(registry)
        parts.enter_context(hosting(registry, loop, nested=self._private))

        pool = ProcessPool(registry, self._max_children, self._max_memory)
        # A private store has nothing but the one job, its steps, and the jobs that they trigger.
        root = None if self._private else self._only
        scope = Scope(frozenset(registry.specs), self._queues, root)
        dispatcher = Dispatcher(self.id, registry, store, scope, self._concurrency, loop, pool)
        self._dispatcher = dispatcher
        dispatcher.has_producers, dispatcher.burst = not self._only, self._burst
        parts.callback(dispatcher.close)
        if not self._only:
            pool.check(registry.jobs.values())

        limit = self._max_memory
        memory = OwnMemory(self.id, limit, self._supervised) if limit else None
        self._watchdog = Watchdog(loop, dispatcher)
        self._starvation = Starvation(self.id, self._running_here)
        keeper = Keeper(store, self.id, self._lease, self._starvation.starved)
        parts.callback(keeper.close)
        writes = KeeperWrites(
            keeper, claim_loop.stepping,
            lambda: bool(
                dispatcher.starting_jobs or dispatcher.calling_listeners or self._running_here()
            ),
        )  # fmt: skip
        parts.callback(writes.close)
        parts.enter_context(store.writing_through(writes))
        heartbeat = Heartbeat(
            store, self.id, self._lease, self._info, dispatcher.publish, keeper.beaten
        )
        services: list[tuple[Service, float]] = [(heartbeat, heartbeat.step())]
        parts.callback(self._retire)
        services.append((self._watchdog, 0))
        # This declares the triggers, which must be there before a schedule records any event.
        dispatcher.learn_new_jobs()
        scheduler = None if self._only else Scheduler(registry, self.id, self._schedules)
        if scheduler:
            scheduler.declare()
            services.append((Pruner(store, registry.retention, pool), 0))
            logger.info(
                "worker %s started on %s; queues: %s; jobs: %s", self.id, store.location,
                ", ".join(sorted(self._queues or ["all"])), ", ".join(sorted(registry.jobs)),
            )  # fmt: skip
            services.append((self._aliases, self._aliases.step()))
        self._open_companions(parts, dispatcher)
        # It comes last, or it would take the time that starting takes for starvation.
        services.append((self._starvation, self._starvation.step()))
        for service, pause in services:
            service.start(pause)
            parts.callback(service.stop)
        parts.callback(store.listen(dispatcher.wake, dispatcher.pace.idle))
        claim_loop.start(dispatcher, writes, self._starvation, memory)
        parts.callback(claim_loop.join)
        if scheduler:
            scheduler.start()
            parts.callback(scheduler.stop)

    def _open_companions(self, parts: ExitStack, dispatcher: Dispatcher) -> None:
        station = Station(
            self.id, self._store, self._lease / SECOND, self._claim_loop.is_taking_jobs,
            queues=self._queues, only_one_job=bool(self._only), private=self._private,
        )  # fmt: skip
        for make in self._registry.companions:
            dispatcher.companions.append(companion := make(station))
            parts.callback(companion.close)

    def _info(self) -> Document:
        """What each heartbeat tells the store about this worker."""
        dispatcher = self._running()
        if self.stopping:  # The claim loop does this too, but it may be held up.
            dispatcher.mark_stopping()
        shortage, executions = dispatcher.executors.shortage, list(dispatcher.executions.values())
        return self_report(
            self._registry.jobs, self._concurrency, self._started_at, queues=self._queues,
            aliases=self._registry.aliases, only=self._only, busy=len([*dispatcher.busy()]),
            paused=not self._claim_loop.is_taking_jobs(),
            claim_age=time.monotonic() - dispatcher.last_exchange,
            unstopped=self._watchdog.unstopped,
            unsaved=dispatcher.outbox.unsaved | dispatcher.output.unsaved,
            shortage=shortage.cause if shortage else None,
            blocked=bool(shortage and shortage.total),
            starved=self._starvation.starved(), lease=self._lease, triggers=self._registry.triggers,
            awaiting={x.claim.id: key for x in executions if (key := x.job.awaited_key)},
            schedules=() if self._only else self._schedules,
        )  # fmt: skip

    def _running_here(self) -> list[Execution]:
        """The executions whose code runs in this process, and so may take the GIL."""
        executions = list(self._running().executions.values())
        return [x for x in executions if not x.ended and x.executor in ("async", "thread")]

    def _running(self) -> Dispatcher:
        if not self._dispatcher:
            raise UsageError("the worker has not started; use `with app.worker() as worker:`")
        return self._dispatcher

    def _idle(self, timeout: Duration | None) -> Wait[bool]:
        dispatcher, store = self._running(), self._store

        def matters(count: Count) -> bool:
            served = self._queues is None or count.queue in self._queues
            return served and self._aliases.knows(count)

        def is_idle() -> bool:
            return all(x.is_idle() for x in dispatcher.companions) and dispatcher.idle

        return idle_wait(self._registry, store, matters, timeout, is_idle, skips_paused=True)

    def _retire(self) -> None:
        try:
            bus.announce(self._store.retire(self.id, crashed=False))
        except StoreUnavailable as error:
            logger.warning("worker %s leaves its jobs to be rescued: %s", self.id, error)
        if not self._only:
            logger.info("worker %s stopped", self.id)


def _queue_names(queues: Iterable[str] | str) -> frozenset[str]:
    names = [queues] if isinstance(queues, str) else list(queues)
    if not names:
        raise UsageError("queues=[] would serve nothing; name a queue, or leave it out for all")
    return frozenset(checked_name(name, "queue") for name in names)
