"""One thread for each store, which reads jobs' endings for everybody who waits on it.

It reads a job when a hint names it. Hints can be lost, so it also polls: if the store's events have
moved on, it goes *round* all the awaited jobs, a few at a time. So many waiters on a quiet store
cost no more than one, and on a busy store hardly more.
"""

import asyncio
import atexit
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Self

from treadle.events.bus import announce
from treadle.model.records import Ending
from treadle.model.states import FINISHED
from treadle.stores import Store
from treadle.support import system
from treadle.support.batching import batches
from treadle.support.errors import StoreUnavailable

UNATTENDED: set[Store] = set()
"""The stores of test harnesses that are not running jobs. A wait on one would never end."""
SHORTEST_POLL, POLL = 0.001, 0.1
LINGER = 1.0
"""Seconds for which a watcher outlasts its last waiter, so that the next need not connect anew."""

_UPKEEP_EVERY = 0.5
_PAGE = 500
_ROUND_RATE, _DEAF_ROUND_RATE = 500, 5000
"""Jobs that a round reads a second: as a rule, and when hints are known not to arrive."""
_LEAST_READ = 16

_watchers: dict[Store, "_Watcher"] = {}
_lock = threading.RLock()
"""It is reentrant, since a signal handler may wait too."""


def backoff(waited: float, shortest: float = SHORTEST_POLL, longest: float = POLL) -> float:
    """A pause between polls that makes a wait about a tenth longer than it had to be."""
    return min(max(shortest, waited / 10), longest)


class Waiter:
    """Within its `with` block, any of these hints sets `woken`.

    With `for_ending`, the one hint is a job's id, and it is woken only once the watcher has read
    the job's `ending`, or has failed to.
    """

    def __init__(
        self,
        store: Store | None,
        hints: Sequence[str],
        for_ending: bool,
        woken: threading.Event | asyncio.Event,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.hints, self.for_ending = hints, for_ending
        self.woken, self.loop = woken, loop
        self.ending: Ending | None = None
        self._store = store
        self._watcher: _Watcher | None = None

    def __enter__(self) -> Self:
        if self._store and self.hints:
            with _lock:
                self._watcher = _watchers.get(self._store) or _Watcher(self._store)
                self._watcher.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        """The watcher calls it too, for a waiter that has its ending or whose loop is closed."""
        if watcher := self._watcher:
            with _lock:
                watcher.remove(self)
            self._watcher = None

    @property
    def gets_hints(self) -> bool:
        return bool((watcher := self._watcher) and watcher.hearing)

    def attend(self, *, has_looked: bool) -> bool:
        """Call it before each sleep. Returns whether a watcher is there to wake it."""
        return bool((watcher := self._watcher) and watcher.attend(self, has_looked))


def release(store: Store) -> None:
    """End the store's watcher now, unless somebody is waiting."""
    with _lock:
        watcher = _watchers.get(store)
        thread = watcher.retire() if watcher else None
    if thread and thread is not threading.current_thread():
        thread.join(2)


@atexit.register
def _release_all() -> None:
    for store in list(_watchers):
        release(store)


class _Watcher:
    def __init__(self, store: Store) -> None:
        self.hearing: bool | None = False
        """Whether hints arrive. `None` if it has subscribed, but none has come yet."""
        self._store = store
        self._waiters: dict[str, set[Waiter]] = {}
        """By hint. Changing it, or `_due`, takes `_lock`."""
        self._due: set[str] = set()
        """The jobs to read at once."""
        self._round: list[str] = []
        self._cursor: str | None = None
        self._thread: threading.Thread | None = None
        self._nudged = threading.Event()
        self._joined_at = self._heard_at = 0.0
        self._left_at = self._polled_at = self._upkeep_at = time.monotonic()
        _watchers[store] = self

    # What other threads call

    def add(self, waiter: Waiter) -> None:
        for hint in waiter.hints:
            self._waiters.setdefault(hint, set()).add(waiter)

    def remove(self, waiter: Waiter) -> None:
        self._left_at = time.monotonic()
        for hint in waiter.hints:
            (others := self._waiters.get(hint, set())).discard(waiter)
            if not others:
                self._waiters.pop(hint, None)
        if not self._thread:
            self.retire()

    def attend(self, waiter: Waiter, has_looked: bool) -> bool:
        with _lock:
            if waiter.for_ending:
                self._joined_at = time.monotonic()
                self._due.update(() if has_looked else waiter.hints)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(None, self._run, "treadle-watcher", daemon=True)
                try:
                    self._thread.start()
                except RuntimeError:  # The process has no thread to spare, or is exiting.
                    self._thread = None
                    return False
        if self._due or not self.hearing:
            self._nudged.set()
        return True

    def retire(self) -> threading.Thread | None:
        """Unless somebody is waiting, leave later waiters to a new watcher. Returns the thread."""
        if self._waiters:
            return None
        if _watchers.get(self._store) is self:
            del _watchers[self._store]
        thread, self._thread = self._thread, None
        if thread:
            self._nudged.set()
        return thread

    def _hear(self, text: str | None) -> None:
        """`None` means that hints may have been missed, so every waiter looks again."""
        if text is None:
            concerned = self._everybody()
        else:
            concerned = self._waiting_for(self._waiters.keys() & text.split())
            self._heard_at = time.monotonic()
        with _lock:
            self._due.update(_jobs_of(concerned))
            self.hearing = None if text is None else True
        if concerned:
            if self._due:
                self._nudged.set()
            _wake(waiter for waiter in concerned if not waiter.for_ending)

    # Its own thread

    def _run(self) -> None:
        stop_hearing: Callable[[], None] | None = None
        while self._thread is threading.current_thread():
            self._nudged.clear()
            try:
                self._step()
                if self._waiters and not stop_hearing:
                    stop_hearing = self._store.watch(self._hear)
            except Exception as error:
                self._recover(error)
            self._nudged.wait(self._next_poll() - time.monotonic())
            if time.monotonic() > self._left_at + LINGER:
                with _lock:
                    self.retire()
        if stop_hearing:
            stop_hearing()

    def _step(self) -> None:
        with _lock:
            due, self._due = list(self._due), set()
        for page in batches(due, _PAGE):
            self._read(page)
        if time.monotonic() >= self._next_poll():
            self._poll()
        if time.monotonic() > self._upkeep_at + _UPKEEP_EVERY:
            self._upkeep()

    def _recover(self, error: Exception) -> None:
        """Sit out an outage. Any other error is left to the waiters, who meet it when they look."""
        if not isinstance(error, StoreUnavailable):
            _wake(self._everybody())
        self._round, self._cursor, self.hearing = [], None, False
        time.sleep(POLL)

    def _next_poll(self) -> float:
        eager = self._waiters and not self.hearing
        return self._polled_at + (backoff(self._polled_at - self._joined_at) if eager else POLL)

    def _poll(self) -> None:
        before, self._polled_at = self._polled_at, time.monotonic()
        if not self._waiters:
            return
        if not self._round and (cursor := self._store.events(None, 1)[1]) != self._cursor:
            self._round, self._cursor = _jobs_of(self._everybody()), cursor
        rate = _DEAF_ROUND_RATE if self.hearing is False else _ROUND_RATE
        count = max(_LEAST_READ, int(rate * min(POLL, self._polled_at - before)))
        newest, self._round[-count:] = self._round[-count:], []
        if self._read(newest) and not self._due:  # A job has finished, and no hint said so.
            self.hearing = False
        if self._store in UNATTENDED:  # So that they can give up.
            _wake(self._everybody())

    def _read(self, ids: Sequence[str]) -> bool:
        """Wake those whose jobs have finished or are gone. Returns whether any had finished."""
        if not (ids := [job_id for job_id in ids if job_id in self._waiters]):
            return False
        found = {ending.id: ending for ending in self._store.endings(ids)}
        over = [job_id for job_id in ids if job_id not in found or found[job_id].state in FINISHED]
        woken = [waiter for waiter in self._waiting_for(over) if waiter.for_ending]
        for waiter in woken:
            if ending := found.get(waiter.hints[0]):
                waiter.ending = ending
                waiter.__exit__()
        _wake(woken)
        return any(waiter.ending for waiter in woken)

    def _upkeep(self) -> None:
        now = self._upkeep_at = time.monotonic()
        for waiter in self._everybody():
            if waiter.loop and waiter.loop.is_closed():
                waiter.__exit__()
        # A job expires even if no worker runs. Hints show that one does.
        if self._waiters and now > self._heard_at + _UPKEEP_EVERY:
            with suppress(StoreUnavailable):
                announce(self._store.fire_timers())

    def _everybody(self) -> list[Waiter]:
        return self._waiting_for(list(self._waiters))

    def _waiting_for(self, hints: Iterable[str]) -> list[Waiter]:
        found: list[Waiter] = []
        for hint in hints:
            found += self._waiters.get(hint, ())
        return found


def _jobs_of(waiters: Iterable[Waiter]) -> list[str]:
    return [waiter.hints[0] for waiter in waiters if waiter.for_ending]


def _wake(waiters: Iterable[Waiter]) -> None:
    on_loops: defaultdict[asyncio.AbstractEventLoop, list[Waiter]] = defaultdict(list)
    for waiter in waiters:
        if waiter.loop:
            on_loops[waiter.loop].append(waiter)
        else:
            waiter.woken.set()
    for loop, some in on_loops.items():  # Each crossing to a loop takes a system call.
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(_wake_here, some)


def _wake_here(waiters: Iterable[Waiter]) -> None:
    for waiter in waiters:
        waiter.woken.set()


def _forget_parents_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _watchers.clear()


system.at_fork(after_in_child=_forget_parents_threads)
