"""Lending connections, and dropping those that a failure or a failover has made useless.

Treadle's own pool is not a `psycopg_pool.ConnectionPool`. That connects on background threads,
which a fork does not copy, and which only log their errors: a wrong password would reach the
caller as a timeout with no cause.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from psycopg.errors import ReadOnlySqlTransaction
from psycopg_pool import ConnectionPool, PoolTimeout

from treadle.stores.postgres.source import Source
from treadle.stores.postgres.wire import Connection, Deadline, connect, is_idle, is_read_only

T = TypeVar("T")

_READ_ONLY_FOR = 2.0
"""Seconds for which a read-only connection is used, before a primary is looked for again."""


class _Room:
    """A semaphore that takes no lock while it has places, which spares an enqueue a few percent."""

    def __init__(self, size: int) -> None:
        self._places = [True] * size
        self._seekers: list[None] = []
        self._departures = threading.Semaphore(0)

    def enter(self, deadline: Deadline) -> bool:
        self._seekers.append(None)  # Before it looks, so that whoever leaves later will signal.
        try:
            while True:
                try:
                    return self._places.pop()
                except IndexError:
                    if not self._departures.acquire(timeout=deadline.left):
                        return False
        finally:
            self._seekers.pop()

    def leave(self) -> None:
        self._places.append(True)
        if self._seekers:
            self._departures.release()


class Pool:
    """A few connections, opened when they are needed."""

    def __init__(self, source: Source, size: int) -> None:
        self._source = source
        self._room = _Room(size)
        self._idle: list[Connection] = []
        self._closings = 0
        self._reconnect_at = math.inf

    def lend(self, use: Callable[[Connection, Deadline], T], deadline: Deadline) -> T:
        if not self._room.enter(deadline):
            raise PoolTimeout("every connection is waiting for the server")
        try:
            if time.monotonic() > self._reconnect_at:
                self.close()
            closings = self._closings
            connection = self._take_idle() or self._connect(deadline)
            try:
                return use(connection, deadline)
            except ReadOnlySqlTransaction:
                self.close()
                raise
            finally:
                if not is_idle(connection):
                    self.close()  # Whatever happened to it has probably happened to the others.
                if closings == self._closings:
                    self._idle.append(connection)
                else:
                    connection.close()
        finally:
            self._room.leave()

    def take_one_from(self, other: "Pool") -> None:
        """Move an idle connection here from another pool, if it has one."""
        if connection := other._take_idle():
            self._idle.append(connection)

    def close(self) -> None:
        """Close the idle connections now, and those that are in use when they come back."""
        self._reconnect_at = math.inf
        self._closings += 1
        while connection := self._take_idle():
            connection.close()

    def _connect(self, deadline: Deadline) -> Connection:
        connection = connect(self._source.open, deadline)
        if is_read_only(connection):
            self._reconnect_at = min(self._reconnect_at, time.monotonic() + _READ_ONLY_FOR)
        return connection

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


class CallersPool:
    """The application's pool. Where that has connected to a standby, Treadle's own stands in."""

    def __init__(self, pool: ConnectionPool[Any], own: Pool) -> None:
        self._pool = pool
        self._own = own

    def lend(self, use: Callable[[Connection, Deadline], T], deadline: Deadline) -> T:
        connection = self._pool.getconn(timeout=deadline.left or 0.001)
        try:
            if not is_read_only(connection):
                return use(connection, deadline)
        finally:
            if not is_idle(connection):
                connection.pgconn.finish()
            self._pool.putconn(connection)
        return self._own.lend(use, deadline)

    def close(self) -> None:
        """The application's pool is the application's to close."""
        self._own.close()
