"""Keeping several worker processes alive."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from treadle.client.workers import live_workers
from treadle.events.bus import announce
from treadle.events.logs import logger
from treadle.stores import Store
from treadle.support.errors import FormatTooNew, StoreUnavailable
from treadle.worker.supervised import Supervised

OUTGROWN = 75
"""The exit status of a worker that has passed its memory limit, and asks to be replaced."""
_POLL = 0.05
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_STEADY_AFTER = 30.0
"""A worker that lived this long starts its backoff afresh."""


@dataclass
class _Place:
    process: Supervised | None = None
    started_at: float = 0
    pause: float = 0


class Supervisor:
    def __init__(self, command: Sequence[str], count: int, store: Store, burst: bool) -> None:
        self._command = command
        self._store = store
        self._burst = burst
        self._places = [_Place() for _ in range(count)]
        self._signals = self._passed_on = 0

    def shut_down(self) -> None:
        """Safe in a signal handler."""
        self._signals += 1

    def run(self) -> int:
        """Returns the exit status: 2 if the workers refuse to start."""
        self._store.workers()  # An unreachable store is refused once, here.
        status = 0
        while self._places:
            while self._passed_on < self._signals:
                self._passed_on += 1
                for place in self._places:
                    if place.process:
                        place.process.ask_to_stop()
                self._mark_stopping()
            for place in list(self._places):
                if self._tend(place) == 2 and not self._signals:
                    status = 2
                    self.shut_down()
            time.sleep(_POLL)
        return status

    def _tend(self, place: _Place) -> int | None:
        """Returns the exit status of a worker that has just ended."""
        if place.process is None:
            if self._signals:
                self._places.remove(place)
            elif time.monotonic() >= place.started_at:
                self._start(place)
            return None
        if (status := place.process.poll()) is None:
            self._kill_if_frozen(place.process)
            return None
        ended, place.process = place.process, None
        ended.close()
        self._release_jobs(ended.pid)
        if self._signals or (self._burst and status == 0):
            self._places.remove(place)
            return status
        if status == OUTGROWN:  # It has done some work first, so this cannot spin.
            place.pause = 0
        else:
            _pause(place, f"worker process {ended.pid} ended with status {status}")
        return status

    def _kill_if_frozen(self, process: Supervised) -> None:
        """A worker that is suspended past its lease has lost its jobs, and takes no others."""
        if not process.is_found_suspended():
            return
        with suppress(StoreUnavailable, FormatTooNew):
            if not self._workers({process.pid}):
                logger.warning("worker process %s is suspended, and is killed", process.pid)
                process.kill()

    def _start(self, place: _Place) -> None:
        place.started_at = time.monotonic()
        try:
            place.process = Supervised(self._command)
        except OSError as error:
            _pause(place, f"a worker process could not be started ({error})")

    def _mark_stopping(self) -> None:
        """Each worker does so itself, but not while one of its jobs holds the GIL."""
        with suppress(StoreUnavailable, FormatTooNew):
            for worker in self._workers({x.process.pid for x in self._places if x.process}):
                self._store.mark_stopping(worker)

    def _release_jobs(self, pid: int) -> None:
        """Without this they would wait for the lease to run out."""
        with suppress(StoreUnavailable, FormatTooNew):
            for worker in self._workers({pid}):
                announce(self._store.retire(worker, crashed=not self._signals))

    def _workers(self, pids: set[int]) -> list[str]:
        host = socket.gethostname()
        return [x.id for x in live_workers(self._store) if x.host == host and x.pid in pids]


def _pause(place: _Place, cause: str) -> None:
    steady = time.monotonic() - place.started_at > _STEADY_AFTER
    longer = min(max(place.pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
    place.pause = _FIRST_PAUSE if steady else longer
    place.started_at = time.monotonic() + place.pause
    logger.warning("%s; another starts in %g s", cause, place.pause)
