"""Long waits that Ctrl-C can end, on every system."""

import math
import threading
import time
from collections.abc import Callable

from treadle.support import system

_LONGEST = 3600.0
"""Seconds. Windows refuses to wait for a lock for over 49 days."""


def wait_in_slices(wait: Callable[[float], object], timeout: float = math.inf) -> bool:
    """Call `wait` with seconds to block for, until it gives something true or the time is up."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    longest = system.SIGNAL_CHECK if on_main_thread else _LONGEST
    until = time.monotonic() + timeout
    while not wait(min(timeout, longest)):
        if timeout <= longest or (timeout := until - time.monotonic()) <= 0:
            return False
    return True


def join(thread: threading.Thread) -> None:
    def has_ended(seconds: float) -> bool:
        thread.join(seconds)
        return not thread.is_alive()

    wait_in_slices(has_ended)
