"""Stopping on SIGINT and SIGTERM, or on Ctrl-C and Ctrl-Break."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from treadle.support import system
from treadle.support.interruptible import wait_in_slices


class Flag:
    """Like `threading.Event`, for one waiter; but `set` takes no lock, so a handler may call it."""

    def __init__(self) -> None:
        self._is_set = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self._is_set = True
        self._wakeups.put(None)

    def wait(self, timeout: float) -> bool:
        return wait_in_slices(self._wait_once, timeout)

    def _wait_once(self, timeout: float) -> bool:
        if not self._is_set:
            with suppress(Empty):
                self._wakeups.get(timeout=timeout)
        return self._is_set


@contextmanager
def on_stop_signals(stop: Callable[[], None]) -> Iterator[Flag]:
    """Call `stop` at each signal, and set the flag."""
    stopping, pid = Flag(), os.getpid()

    def handle(number: int, _: object) -> None:
        if os.getpid() != pid:  # A process that a job forked has inherited this handler.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        stop()
        stopping.set()

    earlier = {number: signal.signal(number, handle) for number in system.STOP_SIGNALS}
    try:
        yield stopping
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
