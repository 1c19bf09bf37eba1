"""Keeping a worker's lease, and taking over from workers that have lost theirs."""

import time
from collections.abc import Callable, Sequence

from treadle.model.records import Document, StoredEvent
from treadle.model.time import SECOND, Micros
from treadle.stores import Store
from treadle.worker.service import Service

_TIME_TO_RECONNECT = 5 * SECOND
"""In this time a worker gives up on a silent connection and makes another."""


def beat_interval(lease: Micros) -> Micros:
    return min(lease // 4, SECOND)


class Heartbeat(Service):
    """Renews the worker's lease, and rescues the jobs of workers whose leases have run out.

    If this worker could not reach the store for a while, perhaps nobody could. So it judges
    others only once they have had the time to come back.
    """

    def __init__(
        self,
        store: Store,
        worker: str,
        lease: Micros,
        info: Callable[[], Document],
        publish: Callable[[Sequence[StoredEvent]], None],
        beaten: Callable[[float], None] = lambda began: None,
    ) -> None:
        """`beaten` gets the monotonic time at which each successful heartbeat began."""
        self._store = store
        self._worker = worker
        self._lease = lease
        self._info = info
        self._publish = publish
        self._beaten = beaten
        self._every = beat_interval(lease)
        self._last_beat: Micros | None = None
        self._judge_from = 0

    def step(self) -> float:
        began = time.monotonic()
        now = self._store.heartbeat(self._worker, self._info(), self._lease)
        self._beaten(began)
        if self._last_beat is None or now < self._last_beat:
            self._shorten_future_leases()
            self._judge_from = now + self._first_wait()
        elif (gap := now - self._last_beat) > 2 * self._every + SECOND // 4:
            self._shorten_future_leases()
            self._judge_from = max(self._judge_from, now + max(SECOND, min(gap, self._lease)))
        self._last_beat = now
        if now >= self._judge_from:
            # Leases are judged as of this beat, because an outage may delay the request itself.
            self._publish(self._store.rescue(as_of=now))
        return self._every / SECOND

    def _shorten_future_leases(self) -> None:
        """After the store's clock steps back an hour, a dead worker's lease would last that long.

        So each lease that was renewed in what is now the future starts again from the present.
        """
        workers = self._store.workers()
        now = self._store.now()
        for worker in workers:
            if worker.seen_at > now:
                self._store.renew(worker.id, worker.expires_at - worker.seen_at)

    def _first_wait(self) -> Micros:
        """How long a new worker waits before it rescues.

        An outage may just have ended, so the others get time to return. That goes also for leases
        that have a moment left.
        """
        others = (w for w in self._store.workers() if w.id != self._worker)
        longest = max((w.expires_at - w.seen_at for w in others), default=0)
        return max(SECOND * 9 // 10, min(longest, _TIME_TO_RECONNECT))
