"""A process that a supervisor or a reloader keeps, from both sides.

A socket joins the two. Its closing tells the process that whoever started it has died.
"""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import psutil

from treadle.support import system

_LOOK_EVERY = 0.5


class Supervised(system.ProcessGroup):
    """Ctrl-C reaches it once, through `ask_to_stop`."""

    def __init__(self, arguments: Sequence[str]) -> None:
        """The last of Python's `arguments` is the option whose value goes to `follow`."""
        self._look_at = 0.0
        self._line, theirs = system.socket_pair()
        with theirs, ExitStack() as undo:
            undo.callback(self._line.close)
            super().__init__([*arguments, str(theirs.fileno())], [theirs], tied=False)
            undo.pop_all()

    def ask_to_stop(self) -> None:
        with suppress(OSError, psutil.Error):  # It has just ended.
            if self.poll() is None:
                system.send_stop_signal(self, self._line)
                psutil.Process(self.pid).resume()  # It may be suspended.

    def is_found_suspended(self) -> bool:
        """It looks only now and then, since Windows answers by listing every process."""
        if time.monotonic() < self._look_at:
            return False
        self._look_at = time.monotonic() + _LOOK_EVERY
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def close(self) -> None:
        """What its jobs started would otherwise run on beside their next attempts."""
        self.kill_all()
        self._line.close()


def follow(handle: int) -> None:
    """In the process: take each request to stop, and the supervisor's death, as a signal."""
    system.lead_group(tied=False)
    threading.Thread(target=_listen, args=[system.passed_socket(handle)], daemon=True).start()


def _listen(line: socket.socket) -> None:
    line.setblocking(True)  # The program may have set a default timeout.
    with line, suppress(ConnectionError):
        while line.recv(1):
            system.raise_stop_signal()
    system.raise_stop_signal()
