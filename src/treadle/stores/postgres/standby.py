"""Making an idle worker's exchange wait for a wake-up, on the connection that will carry it.

No statement can wait for a `NOTIFY`, so the wait is on this side, and the server holds nothing
meanwhile. But the request is ready to go, and the wake-up passes through no other thread or server
process on its way.
"""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import psycopg

from treadle.stores.contract import Standby
from treadle.stores.postgres.pools import Pool
from treadle.stores.postgres.source import Source
from treadle.stores.postgres.wakeups import Notifications
from treadle.stores.postgres.wire import Connection, Deadline, is_idle, is_pooled

T = TypeVar("T")

_MOST_UNWANTED = 8
"""After this many wake-ups without a wait, the worker is busy. It then stops listening."""
_DISTRUST_FOR = 60.0
"""Seconds for which the worker does not stand by, after the server has refused to let it."""


class ListeningPool(Standby):
    """The connection for all a thread's exchanges, from its first `hold_next` until `close`."""

    def __init__(
        self, source: Source, channel: str, shared: Pool, by_thread: dict[int, "ListeningPool"]
    ) -> None:
        self.pool = Pool(source, 1)
        self._shared = shared
        self._channel = channel
        self._by_thread = by_thread
        self._thread = 0
        self._wakeups: Notifications | None = None
        """None unless it is subscribed."""
        self._unwanted = 0
        self._seconds = self._works_from = 0.0

    def works(self) -> bool:
        return time.monotonic() >= self._works_from

    def hold_next(self, seconds: float) -> None:
        if not self._thread:
            self.pool.take_one_from(self._shared)
        self._thread = threading.get_ident()
        self._by_thread[self._thread] = self
        self._seconds = seconds

    def cut_short(self) -> None:
        if self._seconds:
            self._seconds = 0
            if wakeups := self._wakeups:
                wakeups.interrupt()

    def close(self) -> None:
        if self._by_thread.get(self._thread) is self:
            del self._by_thread[self._thread]
        self._forget()
        self.pool.close()

    def lend(self, use: Callable[[Connection, Deadline], T], deadline: Deadline) -> T:
        return self.pool.lend(partial(self._use_when_woken, use), deadline)

    def _use_when_woken(
        self, use: Callable[[Connection, Deadline], T], connection: Connection, deadline: Deadline
    ) -> T:
        try:
            self._attend(connection, deadline)
        finally:
            self._seconds = 0
        return use(connection, deadline)

    def _attend(self, connection: Connection, deadline: Deadline) -> None:
        """Wait, if this exchange is held. Otherwise count the wake-ups that came in vain."""
        if self._wakeups and self._wakeups.connection is not connection:
            self._forget()
        wakeups, seconds = self._wakeups, self._seconds
        if not wakeups:
            if seconds:  # It does not wait this time, as it may have missed a wake-up.
                self._subscribe(connection)
        elif seconds:
            wakeups.receive(0 if self._unwanted else seconds)
            self._unwanted = 0
            deadline.renew()
        else:
            self._unwanted += len(wakeups.received())
            if self._unwanted >= _MOST_UNWANTED:
                wakeups.unsubscribe()
                self._forget()

    def _subscribe(self, connection: Connection) -> None:
        if is_pooled(connection):
            self._works_from = math.inf
            return
        try:
            self._wakeups = Notifications(connection, self._channel)
            self._wakeups.subscribe()
        except (psycopg.Error, OSError):
            self._forget()
            if not is_idle(connection):
                raise
            self._works_from = time.monotonic() + _DISTRUST_FOR

    def _forget(self) -> None:
        wakeups, self._wakeups, self._unwanted = self._wakeups, None, 0
        if wakeups:
            wakeups.detach()
