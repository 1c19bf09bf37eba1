"""The connections of one store, and running an operation on one until it succeeds."""

import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.errors import (
    LockNotAvailable,
    ReadOnlySqlTransaction,
    UndefinedFunction,
    UniqueViolation,
)
from psycopg_pool import ConnectionPool, PoolTimeout

from treadle.stores.contract import FORMAT, Clock
from treadle.stores.postgres.pools import CallersPool, Pool
from treadle.stores.postgres.schema import Schema
from treadle.stores.postgres.source import Source, is_passing
from treadle.stores.postgres.standby import ListeningPool
from treadle.stores.postgres.wire import (
    Connection,
    Deadline,
    ask,
    connect,
    encode,
    is_read_only,
)

T = TypeVar("T")

_LONGEST_PAUSE = 0.2
_LOCK_TIMEOUT = b"1500"
"""Milliseconds. Enough for the server to look for a deadlock, and less than `SILENCE_TIMEOUT`."""
_KEY_TIMEOUT = b"100"
"""A key may be held by a caller's long transaction, and waiting for it takes up a connection."""


class Database:
    """Heartbeats and exchanges have connections of their own, so that nothing can starve them."""

    def __init__(self, source: Source, schema: Schema, create: bool, clock: Clock | None) -> None:
        self.source = source
        self.schema = schema
        self.prepared = False
        self._create = create
        self._clock = clock
        self.expect(FORMAT)
        self._enqueue_plain = f"SELECT {schema.name}.enqueue_plain({FORMAT}, $1, $2, $3)".encode()
        self._reached = False
        self._start(source.pool)

    def expect(self, format: int) -> None:
        """Say what the store must hold: `FORMAT`, or the ticket of a copy."""
        schema = self.schema
        schema.format = format
        self._operate = f"CALL {schema.name}.operate({format}, $1, $2, $3, $4, $5, NULL)".encode()

    def _start(self, pool: ConnectionPool[Any] | None) -> None:
        # Unlike a lock, a semaphore lets other greenlets run even if gevent patches only later.
        self._preparing = threading.Semaphore()
        self._native: ConnectionPool[Any] | None = None
        common = Pool(self.source, 4)
        self._common = CallersPool(pool, common) if pool else common
        self._reserved = {"heartbeat": Pool(self.source, 1), "exchange": Pool(self.source, 2)}
        self._standbys: dict[int, ListeningPool] = {}
        # Last, or another thread of a forked child could still find the parent's connections.
        self._process = os.getpid()

    def _notice_fork(self) -> None:
        """A child forgets its parent's connections, and psycopg does not close them for it."""
        if self._process != os.getpid():
            self._start(None)

    def standby(self) -> ListeningPool:
        self._notice_fork()
        shared = self._reserved["exchange"]
        return ListeningPool(self.source, self.schema.channel, shared, self._standbys)

    def time(self) -> int | None:
        return self._clock() if self._clock else None

    def call(self, operation: str, arguments: Mapping[str, object]) -> bytes:
        request = encode(arguments)
        return self.repeat(operation, lambda: request)

    def repeat(
        self,
        operation: str,
        request: Callable[[], bytes],
        packed: bytes | None = None,
        *,
        yields: bool = False,
    ) -> bytes:
        """Run an operation, retrying it. `request` gives the encoded arguments for each try.

        If a lock is taken, a call that `yields` returns an empty reply rather than try again.
        """
        lock_timeout = _KEY_TIMEOUT if operation == "enqueue" else _LOCK_TIMEOUT

        def use(connection: Connection, deadline: Deadline) -> bytes:
            values = (operation.encode(), request(), self._clock_value(), lock_timeout, packed)
            could_write, reply = not is_read_only(connection), b""
            with suppress(LockNotAvailable) if yields else nullcontext():
                reply = ask(connection, deadline, self._operate, values)
            if could_write and is_read_only(connection):  # What it read may be out of date.
                raise ReadOnlySqlTransaction("the server has become read-only")
            return reply

        return self._run(operation, use)

    def enqueue_plain(self, packed: bytes, payloads: bytes) -> bool:
        """False if it is a repeat, or if a later format lacks the function. Nothing is stored."""

        def use(connection: Connection, deadline: Deadline) -> bool:
            values = (packed, payloads, self._clock_value())
            try:
                ask(connection, deadline, self._enqueue_plain, values)
            except (UniqueViolation, UndefinedFunction):
                return False
            return True

        return self._run("enqueue", use)

    def _clock_value(self) -> bytes | None:
        return self._clock().to_bytes(8, signed=True) if self._clock else None

    def _run(self, operation: str, use: Callable[[Connection, Deadline], T]) -> T:
        self._notice_fork()
        deadline = Deadline()
        self.prepare(deadline)
        pool: Pool | CallersPool | ListeningPool = self._reserved.get(operation, self._common)
        if operation == "exchange":
            pool = self._standbys.get(threading.get_ident(), pool)
        return self._persist(partial(pool.lend, use, deadline), deadline)

    def prepare(self, deadline: Deadline | None = None) -> None:
        """Check the server and the schema, the first time only."""
        if not self.prepared:
            self.migrate(deadline or Deadline(), once=True)

    def migrate(self, deadline: Deadline, *, once: bool = False) -> None:
        self._notice_fork()

        def attempt() -> None:
            if not self._preparing.acquire(timeout=deadline.left):
                raise PoolTimeout("the server does not answer")
            try:
                if not (once and self.prepared):
                    with closing(connect(self.source.open, deadline)) as connection:
                        self._reached = True
                        self.schema.prepare(connection, deadline, create=self._create)
                    self.prepared = True
            finally:
                self._preparing.release()

        self._persist(attempt, deadline)

    def stored_format(self) -> int:
        """Without creating or migrating anything. Zero if there is no store."""
        deadline = Deadline()

        def attempt() -> int:
            with closing(connect(self.source.open, deadline)) as connection:
                return self.schema.stored_format(connection, deadline)

        return self._persist(attempt, deadline)

    def _persist(self, attempt: Callable[[], T], deadline: Deadline) -> T:
        """Retry through deadlocks, restarts and failovers. A server never reached gets one try."""
        # Progress extends the deadline for the try that shows it, but not the time for new tries.
        last_try = time.monotonic() + deadline.left - 2 * _LONGEST_PAUSE
        pause, cause = 0.002, None
        while True:
            try:
                return attempt()
            except psycopg.Error as error:
                # If the deadline cut this try short, the previous try's error explains more.
                cause = error if deadline.left or not cause else cause
                failing_over = isinstance(error, ReadOnlySqlTransaction) and self.source.had_primary
                passing = failing_over or (self._reached and is_passing(error))
                if not (passing and time.monotonic() < last_try):
                    raise self.source.explain(cause) from None
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    @property
    def native(self) -> Any:
        if not isinstance(self.source.given, str):
            return self.source.given
        self.prepare()
        self._notice_fork()
        self._native = self._native or ConnectionPool(
            kwargs=self.source.settings(), min_size=0, max_size=4, open=True
        )
        return self._native

    def close(self) -> None:
        self._notice_fork()
        standbys = [standby.pool for standby in self._standbys.copy().values()]
        for pool in (self._common, *self._reserved.values(), *standbys):
            pool.close()
        native, self._native = self._native, None
        if native:
            native.close()
