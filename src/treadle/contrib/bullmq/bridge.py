"""What one `BullMQ` runs beside one worker."""

import threading
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from treadle.contrib.bullmq.collecting import Collector
from treadle.contrib.bullmq.connection import Connection
from treadle.contrib.bullmq.queue_loop import QueueLoop
from treadle.contrib.bullmq.routes import Route
from treadle.contrib.bullmq.serving import Server
from treadle.events.logs import logger
from treadle.model.records import StoredEvent
from treadle.runtime.companions import Station
from treadle.runtime.registry import Registry

L = TypeVar("L", bound=QueueLoop)


class Bridge:
    """A worker for one job serves no queue, and touches Redis only if that job makes a call."""

    def __init__(
        self,
        connection: Connection,
        prefix: str,
        routes: Collection[Route],
        registry: Registry,
        station: Station,
    ) -> None:
        self.store = station.store
        self.closed = False
        self._new_collector = partial(Collector, connection, prefix, routes, registry, station)
        self._collector: Collector | None = None
        self._lock = threading.Lock()
        served = [] if station.only_one_job else [route for route in routes if route.served]
        self._servers = [Server(connection, route, registry, station) for route in served]
        with ExitStack() as self._parts:  # If a part cannot start, this closes the others.
            self._parts.callback(connection.close)
            if served:
                station.store.require_durable()
            for server in self._servers:
                server.refuse_old_version()
            if not station.only_one_job and any(route.called for route in routes):
                self.notice_call()
            for server in self._servers:
                self._start(server)
            self._parts = self._parts.pop_all()
        if served:
            names = ", ".join(route.name for route in served)
            logger.info("serving BullMQ queues on %s: %s", connection.location, names)

    def _start(self, loop: L) -> L:
        loop.start()
        self._parts.callback(loop.close)
        return loop

    def notice_call(self) -> None:
        with self._lock:
            if not self.closed:
                self._collector = self._collector or self._start(self._new_collector())
                self._collector.notice_call()

    def notice(self, events: Sequence[StoredEvent]) -> None:
        for server in self._servers:
            server.notice(events)
        if self._collector:
            self._collector.notice(events)

    def is_idle(self) -> bool:
        return all(server.is_idle() for server in self._servers)

    def close(self) -> None:
        with self._lock:
            self.closed = True
        self._parts.close()
