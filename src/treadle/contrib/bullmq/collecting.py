"""Waking the remote jobs whose replies have come, and closing the mailboxes that none waits on.

Both are one duty, to *review* a mailbox: compare it with its job in the store. A review comes at
once when a reply arrives or the job moves on, and then again at growing intervals, so one that a
crash cuts short is only late.
"""

import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

from treadle.contrib.bullmq.calling import mailbox_keys
from treadle.contrib.bullmq.connection import BLOCK, Connection
from treadle.contrib.bullmq.queue_loop import QueueLoop
from treadle.contrib.bullmq.routes import Route
from treadle.jobs.remote import RemoteCall
from treadle.model.records import StoredEvent
from treadle.model.states import FINISHED, RETRYING, State
from treadle.runtime.companions import Station
from treadle.runtime.registry import Registry
from treadle.support.errors import CursorExpired, UsageError

_BATCH = 200
_POLL = 0.3
"""Seconds between looks for cancels and for Node's progress, while any mailbox is open."""
_PRIVATE_LEASE = 10 * 60 * 1000
"""Milliseconds after which the mailboxes of a `job.run()` that was killed are swept away."""
_ENDS_A_CALL = FINISHED | {RETRYING}


class Collector(QueueLoop):
    """For one store, in one worker."""

    def __init__(
        self,
        connection: Connection,
        prefix: str,
        routes: Collection[Route],
        registry: Registry,
        station: Station,
    ) -> None:
        super().__init__(connection, mailbox_keys(prefix, station.store))
        self._routes, self._specs, self._store = routes, registry.specs, station.store
        self._leases = f"{prefix}:treadle-private"
        self._lease = _PRIVATE_LEASE if station.private else None
        self._moved: deque[str] = deque()
        """The ids of jobs that may have no more use for their calls."""
        self._closable: list[str] = []
        self._in_step = False
        """Whether it has heard of every cancel since it last reviewed all the mailboxes."""
        self._cursor: str | None = None
        self._open = False
        self._poll_at = 0.0

    def notice(self, events: Sequence[StoredEvent]) -> None:
        if moved := self._moved_in(events):
            self._moved.extend(moved)
            self.wake()

    def notice_call(self) -> None:
        if not self._open:
            self.wake()

    def _moved_in(self, events: Sequence[StoredEvent]) -> list[str]:
        return [
            event.job_id
            for event in events
            if event.what in _ENDS_A_CALL
            and event.job_id
            and getattr(self._specs.get(event.name), "is_remote", False)
        ]

    def step(self) -> float:
        in_step, self._in_step = self._in_step, False
        polls = self._open and time.monotonic() >= self._poll_at
        if polls:
            self._poll_at = time.monotonic() + _POLL
            in_step &= self._follow_cancels()
        elif not self._open:
            self._cursor = self._store.events(None, 1)[1]
        watched = [route.keys for route in list(self._routes) if route.called and polls]
        reply = self._review(everything=not in_step, watched=watched)
        self._in_step, self._open = True, bool(reply["open"])
        self.listen()
        if reply["more"] or self._closable:
            return 0
        return self._poll_at - time.monotonic() if self._open else BLOCK

    def last_step(self) -> None:
        """A private store's mailboxes all go now, since no worker will come after this one."""
        if private := self._lease is not None:
            self._lease = 0
        while self._review(everything=False, watched=[])["more"] and private:
            pass
        if self._closable:
            self._review(everything=False, watched=[])

    def _follow_cancels(self) -> bool:
        """Any process may cancel a job. False if some events were missed."""
        clues = [(State.CANCELLED, ""), (State.SKIPPED, "")]
        try:
            until = self._store.events(None, 1)[1]
            while self._cursor != until:
                entries, self._cursor = self._store.events(self._cursor, 1000, until, clues)
                self._moved.extend(self._moved_in([entry.event for entry in entries]))
        except (CursorExpired, UsageError):
            self._cursor = self._store.events(None, 1)[1]
            return False
        return True

    def _review(self, *, everything: bool, watched: list[str]) -> Any:
        moved = [self._moved.popleft() for _ in range(min(len(self._moved), 10 * _BATCH))]
        reply = self._connection.run(
            "review", boxes=self._queue, close=self._closable, moved=moved, everything=everything,
            watched=watched, most=_BATCH, leases=self._leases, lease=self._lease,
        )  # fmt: skip
        reply["more"] |= bool(self._moved)
        self._closable = []
        if not (due := reply["due"]):
            return reply
        jobs = self._store.get(list({mailbox["job"] for mailbox in due}))
        awaited = {call.id for call in map(RemoteCall.of, jobs) if call}
        self._closable = [x["id"] for x in due if self._queue + x["id"] not in awaited]
        if woken := [x["job"] for x in due if x["news"] and self._queue + x["id"] in awaited]:
            self._store.wake(woken)
        return reply
