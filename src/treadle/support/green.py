"""gevent and eventlet, which replace the standard library's threads and waits with their own."""

import socket
import sys
import threading
import time

from treadle.support.errors import UsageError


def green_library() -> str | None:
    """The name of the one that has patched this process, if either has."""
    if "gevent" not in sys.modules and "eventlet" not in sys.modules:
        return None
    patched = (threading.get_ident, socket.socket, time.sleep)
    makers = {str(getattr(part, "__module__", "")).partition(".")[0] for part in patched}
    return min(makers & {"gevent", "eventlet"}, default=None)


def refuse_green_threads() -> None:
    """A worker needs real threads: one renews its lease while others run jobs that never yield."""
    if library := green_library():
        raise UsageError(
            f"{library} has patched this process, and a worker needs real threads; enqueue here, "
            "and run `treadle worker` on a module that neither patches nor imports one that does"
        )
