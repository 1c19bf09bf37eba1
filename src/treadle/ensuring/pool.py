"""The threads on which `ensure_all` makes its calls."""

import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any

from treadle.ensuring.runtimes import Blocking, finish, start_thread
from treadle.ensuring.single import Outcome, Policy
from treadle.support import system


class Pool:
    """Unlike a `ThreadPoolExecutor`, it does not keep the process alive for a call that hangs."""

    def __init__(self, policy: Policy, size: int) -> None:
        self.added = self.taken = 0
        self._policy = policy
        self._size = size
        self._calls: SimpleQueue[tuple[int, Context, Callable[[], Any]] | None] = SimpleQueue()
        self._endings: SimpleQueue[tuple[int, Outcome[Any] | BaseException]] = SimpleQueue()
        self._early: dict[int, Outcome[Any] | BaseException] = {}
        self._closed = threading.Event()

    def add(self, function: Callable[[], Any]) -> None:
        self._calls.put((self.added, copy_context(), function))
        self.added += 1
        if self.added <= self._size:
            start_thread(self._work)

    def take(self, ordered: bool) -> tuple[int, Outcome[Any]]:
        """Wait for the next outcome, and return it with the position of its call."""
        if ordered:
            while self.taken not in self._early:
                self._early.update([self._next_ending()])
            position, ending = self.taken, self._early.pop(self.taken)
        else:
            position, ending = self._next_ending()
        self.taken += 1
        if isinstance(ending, BaseException):
            raise ending
        return position, ending

    def close(self) -> None:
        """No attempt starts after this. Those under way are left to end by themselves."""
        self._closed.set()
        self._calls.put(None)

    def _next_ending(self) -> tuple[int, Outcome[Any] | BaseException]:
        while True:
            try:
                return self._endings.get(timeout=system.SIGNAL_CHECK)
            except Empty:
                pass

    def _work(self) -> None:
        while call := self._calls.get():
            position, context, function = call
            attempts = self._policy.run(function, Blocking(self._closed))
            try:
                self._endings.put((position, context.run(finish, attempts)))
            except BaseException as error:
                self._endings.put((position, error))
        self._calls.put(None)  # For the next thread.
