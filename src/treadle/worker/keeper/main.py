"""The keeper's own program. `process` is the worker's side.

It reads pickled messages from a socket, and ends when that closes. A keeper that only
guards a lease is seldom needed, so it imports a store only when it has something to write.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from treadle.stores import Store

_LONGEST_SLEEP = 1.0


class Orders:
    """What the worker has said, as attributes. A later message replaces those that it names."""

    pid: int
    worker: str
    lease: int
    """In microseconds. The other times are in seconds."""
    late_after: float
    longest_silence: float
    last_beat: float
    """When the worker's last good heartbeat began, by `time.monotonic`, which processes share."""
    opener: bytes


def main() -> NoReturn:
    # An empty package stands in for `treadle/__init__.py`, which would import everything.
    sys.modules["treadle"] = package = ModuleType("treadle")
    package.__path__ = [os.path.normpath(f"{__file__}/../../..")]
    from treadle.support import system

    system.lead_group(tied=False)
    # A service manager may signal every process of a worker, which still has its grace period.
    for number in system.STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    control, door = (system.passed_socket(int(handle)) for handle in sys.argv[1:])
    messages = control.makefile("rb")
    sys.stdout = sys.stderr = control.makefile("w", encoding="utf-8", errors="replace")
    sys.path[:], settings = pickle.load(messages)
    gc.set_threshold(50_000)  # A batch makes thousands of tuples, none of them in a cycle.
    orders = Orders()
    vars(orders).update(settings)
    _spawn(_keep_lease, orders)
    _spawn(_accept_channels, orders, door)
    try:
        while True:
            vars(orders).update(pickle.load(messages))
    finally:
        os._exit(0)


def _spawn(task: Callable[..., None], *args: object) -> None:
    threading.Thread(target=task, args=args, daemon=True).start()


_opening = threading.Lock()


@lru_cache(maxsize=1)
def _opened(opener: bytes) -> "Store":
    store: Store = pickle.loads(opener)()
    return store


def _store(orders: Orders) -> "Store":
    with _opening:
        return _opened(orders.opener)


def _keep_lease(orders: Orders) -> NoReturn:
    from treadle.support import system

    complained_of = None
    while not system.is_orphan(orders.pid):
        last_beat = orders.last_beat
        silence = time.monotonic() - last_beat
        if orders.late_after <= silence < orders.longest_silence:
            try:
                _renew(orders)
            except Exception as error:
                if complained_of != last_beat:
                    complained_of = last_beat
                    print(f"it could not renew the lease: {error}", flush=True)
        pause = orders.late_after - silence if silence < orders.late_after else orders.late_after
        time.sleep(min(pause, _LONGEST_SLEEP))
    os._exit(0)


def _renew(orders: Orders) -> None:
    import psutil

    store = _store(orders)
    halted = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
    if psutil.Process(orders.pid).status() not in halted:
        store.renew(orders.worker, orders.lease)


def _accept_channels(orders: Orders, door: socket.socket) -> None:
    """`door` is a socket over which the worker passes more sockets, each a channel for writes."""
    from treadle.support import system

    while channel := system.receive_socket(door):
        try:
            _spawn(_serve_writes, orders, channel)
        except (RuntimeError, MemoryError):  # With no thread, the worker makes the write.
            channel.close()


def _serve_writes(orders: Orders, connected: socket.socket) -> None:
    """Whatever goes wrong with a message, the socket closes and the worker does that write."""
    with connected:
        store = _store(orders)
        from treadle.worker.keeper.wire import Channel

        with (
            suppress(EOFError, OSError, pickle.PickleError),
            closing(Channel(connected)) as channel,
        ):
            while True:
                operation, args, kwargs = channel.read_request()
                try:
                    result = getattr(store, operation)(*args, **kwargs)
                except Exception as error:
                    channel.send_answer(None, error)
                else:
                    channel.send_answer(result)


if __name__ == "__main__":
    main()
