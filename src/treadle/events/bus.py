"""Events of this process. Each subscriber has its own thread and a bounded backlog."""

import asyncio
import atexit
import inspect
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from datetime import UTC, datetime

from treadle.events.callbacks import Callback, Listener
from treadle.events.event import Event, event_of, selected, type_of
from treadle.events.logs import Errors, log_events, logged_types, logger
from treadle.model.records import NewJob, StoredEvent
from treadle.support import system
from treadle.support.functions import awaited

BACKLOG = 100_000
"""A subscriber that falls this far behind loses its oldest events."""
_FLUSH_TIMEOUT = 2.0
_QUICK_CALLBACK = 0.01
"""Seconds. A subscriber whose last call took longer counts as slow."""
_BRIEF_FLUSH = 0.1


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Subscriber:
    """Calls a callback from another thread; an async one, on the loop that subscribed it."""

    def __init__(self, callback: Callback) -> None:
        self._listener = Listener(callback, "a subscriber")
        self._loop = running_loop()
        self.needs_loop = inspect.iscoroutinefunction(callback)

    def deliver(self, event: Event) -> None:
        if not (rest := self._listener.notify(event)):
            return
        if not (self._loop and self._loop.is_running()):
            asyncio.run(awaited(rest))
            return
        self.needs_loop = True
        future = asyncio.run_coroutine_threadsafe(awaited(rest), self._loop)
        while self._loop.is_running() and not wait([future], timeout=0.2).done:
            pass

    def can_be_waited_for(self, thread: threading.Thread) -> bool:
        on_its_loop = self.needs_loop and running_loop() is self._loop
        return not on_its_loop and thread is not threading.current_thread()


class _Mailbox:
    def __init__(self, callback: Callback, types: frozenset[str]) -> None:
        self.types = types
        self._subscriber = Subscriber(callback)
        self.reset()

    def reset(self) -> None:
        self._events: deque[Event] = deque(maxlen=BACKLOG)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._overflowed = self.slow = False

    def post(self, events: Sequence[Event]) -> None:
        if not (wanted := [event for event in events if event.type in self.types]):
            return
        with self._changed:
            if len(self._events) + len(wanted) > BACKLOG and not self._overflowed:
                self._overflowed = True
                logger.warning("a subscriber is %d events behind, and loses the oldest", BACKLOG)
            self._events.extend(wanted)
            if not self._thread:
                thread = threading.Thread(
                    target=self._deliver, name="treadle-subscriber", daemon=True
                )
                with suppress(RuntimeError):  # At a limit on threads, the next event tries again.
                    thread.start()
                    self._thread = thread

    def _deliver(self) -> None:
        while True:
            with self._changed:
                if not self._events:
                    self._thread, self._overflowed = None, False
                    self._changed.notify_all()
                    return
                event = self._events.popleft()
            began = time.monotonic()
            try:
                self._subscriber.deliver(event)
            except BaseException:  # Such as `CancelledError`. This thread must go on.
                logger.exception("a subscriber failed on %s of %s", event.type, event.name)
            self.slow = time.monotonic() - began > _QUICK_CALLBACK

    def flush(self, timeout: float = _FLUSH_TIMEOUT, *, then_drop: bool = False) -> bool:
        """Returns whether it has caught up."""
        with self._changed:
            if self._thread and self._subscriber.can_be_waited_for(self._thread):
                self._changed.wait_for(lambda: not self._thread, timeout)
            if then_drop:
                self._events.clear()
            return not self._thread


_mailboxes: list[_Mailbox] = []


def subscribe(callback: Callback, *filters: str) -> Callable[[], None]:
    """Call `callback`, in order and on a thread of its own, with what happens in this process.

    Returns a function that delivers what has already happened, and unsubscribes.
    """
    mailbox = _Mailbox(callback, selected(filters))
    _mailboxes.append(mailbox)

    def unsubscribe() -> None:
        if mailbox in _mailboxes:
            _mailboxes.remove(mailbox)
            mailbox.flush(then_drop=True)

    return unsubscribe


def subscribed_types() -> frozenset[str]:
    return frozenset().union(*(mailbox.types for mailbox in _mailboxes))


def wanted_types() -> frozenset[str]:
    """The types that are worth making an event for."""
    return logged_types() | subscribed_types() if _mailboxes else logged_types()


def is_wanted(kind: str, level: int | None) -> bool:
    """Whether `publish` would give such an event to anybody."""
    if level is None:
        return kind in wanted_types()
    return logger.isEnabledFor(level) or kind in wanted_types()


def publish(
    events: Sequence[Event], level: int | None = None, errors: Errors | None = None
) -> None:
    log_events(events, level, errors)
    for mailbox in tuple(_mailboxes):
        mailbox.post(events)


def events_of(stored_events: Iterable[StoredEvent], types: frozenset[str]) -> list[Event]:
    now = datetime.now(UTC)
    return [
        event_of(stored, kind, now)
        for stored in stored_events
        if (kind := type_of(stored) or "") in types
    ]


def announce(stored_events: Iterable[StoredEvent]) -> None:
    publish(events_of(stored_events, wanted_types()))


def announce_enqueued(jobs: Iterable[NewJob]) -> None:
    """Tell this process of jobs that it has stored, since an enqueue returns no events."""
    if "job.enqueued" in wanted_types():
        announce(StoredEvent("enqueued", job.kind, job.id, job.name, 0, None) for job in jobs)


@atexit.register
def flush() -> None:
    """Give the subscribers a moment to catch up."""
    for mailbox in tuple(_mailboxes):
        mailbox.flush()


def let_quick_subscribers_catch_up() -> None:
    """Wait briefly for each subscriber. One that misses this is skipped until it speeds up."""
    for mailbox in tuple(_mailboxes):
        if not mailbox.slow:
            mailbox.slow = not mailbox.flush(_BRIEF_FLUSH)


def _reset_after_fork() -> None:
    for mailbox in _mailboxes:
        mailbox.reset()


system.at_fork(after_in_child=_reset_after_fork)
