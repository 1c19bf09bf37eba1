"""Hearing a store's messages: a thread that keeps a subscription open, through any outage."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeAlias

Hear: TypeAlias = Callable[[str | None], object]
"""Gets the text of messages, or `None` when it has just subscribed and so may have missed any."""

PING_EVERY = 3.0
"""Seconds. Only asking shows whether a quiet connection is still there."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Unheard(Exception):
    """This connection can never get messages, so the listener ends and its owner only polls."""


class Subscription(ABC):
    """One connection to one channel. After any error it is closed, and another is opened."""

    @abstractmethod
    def subscribe(self) -> None:
        """A commit must either be visible once this has returned, or send its message here."""

    @abstractmethod
    def unsubscribe(self) -> None:
        """Spare senders the cost of their messages, until the next `subscribe`."""

    @abstractmethod
    def receive(self, seconds: float) -> list[str]:
        """The next messages. It waits at most this long, and may give up sooner."""

    @abstractmethod
    def ping(self) -> None:
        """Raise if messages would no longer arrive."""

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread, make `receive` return soon."""

    @abstractmethod
    def close(self) -> None: ...


class Listener:
    """A thread that gives a channel's messages to `hear`, and reconnects after any error.

    If a message comes while `wanted` is clear, it unsubscribes until that is set again.
    """

    def __init__(
        self, connect: Callable[[], Subscription], hear: Hear, wanted: threading.Event | None = None
    ) -> None:
        self._connect = connect
        self._hear = hear
        self._wanted = wanted
        self._process = os.getpid()
        self._stopped = threading.Event()
        self._subscription: Subscription | None = None
        self._pause = _FIRST_PAUSE
        self._thread = threading.Thread(target=self._run, name="treadle-listener", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._process != os.getpid() or self._stopped.is_set():
            return
        self._stopped.set()
        if self._wanted:
            self._wanted.set()
        if subscription := self._subscription:
            with suppress(OSError):  # It has been closed meanwhile.
                subscription.interrupt()
        self._thread.join(1)  # On a silent connection it ends later, and tells nobody anything.

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                with closing(self._connect()) as self._subscription:
                    self._relay(self._subscription)
            except Unheard:
                return
            except Exception:  # Drivers raise all sorts. The owner's poll covers for the outage.
                self._stopped.wait(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _relay(self, subscription: Subscription) -> None:
        wanted, subscribed = self._wanted, False
        ping_at = time.monotonic() + PING_EVERY
        while not self._stopped.is_set():
            if (left := ping_at - time.monotonic()) <= 0:
                subscription.ping()
                ping_at = time.monotonic() + PING_EVERY
            elif not subscribed:
                if (not wanted or wanted.wait(left)) and not self._stopped.is_set():
                    subscription.subscribe()
                    subscribed, self._pause = True, _FIRST_PAUSE
                    self._tell(None)
            elif messages := subscription.receive(left):
                if not wanted or wanted.is_set():
                    self._tell(" ".join(messages))
                else:
                    subscription.unsubscribe()
                    subscribed = False

    def _tell(self, text: str | None) -> None:
        if not self._stopped.is_set():
            self._hear(text)
