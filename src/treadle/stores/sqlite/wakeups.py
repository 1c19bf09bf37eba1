"""Messages between the processes of a SQLite store: datagrams on the loopback interface.

Processes that share the file but not the network, such as two containers, do not hear each other.
They find what the others did when they next poll.
"""

import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from threading import Event

from treadle.stores.listener import Hear, Listener, Subscription
from treadle.stores.sqlite.files import mode_of
from treadle.stores.sqlite.listeners_file import Address, ListenersFile
from treadle.support.batching import batches

WORK, HINTS = b"w", b"h"
_NO_CHANNEL = b"\0"
_LOOPBACK = "127.0.0.1"
_MOST_BYTES, _MOST_HINTS = 9216, 256
"""In one datagram. macOS takes no more."""
_CHECK_EVERY = 1.0
"""Seconds between a sender's checks that the listeners' file has not been replaced."""


class Wakeups:
    def __init__(self, database: Path | None) -> None:
        self._database = database
        self._local: dict[bytes, tuple[bytes, int, Hear, Event | None]] = {}
        """By its secret, each listener of this object, which is called without a datagram."""
        self._sender: _Sender | None = None

    def wake_workers(self) -> None:
        self._send(WORK, "")

    def tell_waiters(self, hints: Sequence[str]) -> None:
        for some in batches(hints, _MOST_HINTS):
            self._send(HINTS, " ".join(some))

    def _send(self, channel: bytes, text: str) -> None:
        """Never fails, as the commit has been made. Those who miss it also poll."""
        told = []
        for secret, (its_channel, process, hear, wanted) in tuple(self._local.items()):
            is_wanted = its_channel == channel and (not wanted or wanted.is_set())
            if is_wanted and process == os.getpid():
                told.append(secret)
                hear(text)
        try:
            if sender := self._current_sender():
                for address in sender.file.listeners(channel):
                    if address.secret not in told:
                        sender.send(address, text)
        except OSError:
            pass

    def listen(self, channel: bytes, hear: Hear, wanted: Event | None = None) -> Callable[[], None]:
        secret = os.urandom(8)
        database = self._database
        listener = database and Listener(partial(_Port, database, channel, secret), hear, wanted)
        # Only a `Listener` makes up for messages that were held back, so without one all go out.
        self._local[secret] = (channel, os.getpid(), hear, wanted if listener else None)

        def stop() -> None:
            self._local.pop(secret, None)
            if listener:
                listener.stop()

        return stop

    def close(self) -> None:
        self._sender = None

    def _current_sender(self) -> "_Sender | None":
        """`None` until there has been a listener."""
        sender = self._sender
        if self._database and not (sender and sender.is_current()):
            path = _path_beside(self._database)
            sender = self._sender = _Sender(path) if os.access(path, os.W_OK) else None
        return sender


class _Sender:
    """Threads share it, so it is closed only when nothing refers to it."""

    _socket: socket.socket | None = None

    def __init__(self, path: str) -> None:
        self.file = ListenersFile(Path(path))
        self._check_at = 0.0
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._socket.bind((_LOOPBACK, 0))  # Otherwise sending would bind it to every interface.

    def __del__(self) -> None:
        if self._socket:
            self._socket.close()

    def is_current(self) -> bool:
        if (now := time.monotonic()) < self._check_at:
            return True
        self._check_at = now + _CHECK_EVERY
        return self.file.is_in_place()

    def send(self, address: Address, text: str) -> None:
        assert self._socket
        with suppress(OSError):
            self._socket.sendto(address.secret + text.encode(), (_LOOPBACK, address.port))


class _Port(Subscription):
    def __init__(self, database: Path, channel: bytes, secret: bytes) -> None:
        self._channel, self._wanted = channel, _NO_CHANNEL
        with ExitStack() as parts:
            self._socket = parts.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            self._socket.bind((_LOOPBACK, 0))
            self._address = Address(self._socket.getsockname()[1], secret)
            file = ListenersFile.create(Path(_path_beside(database)), mode_of(database))
            self._file = parts.enter_context(closing(file))
            self._place = file.free_place()
            file.hold(self._place, self._address, _NO_CHANNEL)
            self._parts = parts.pop_all()

    def subscribe(self) -> None:
        self._wanted = self._channel
        self.ping()

    def unsubscribe(self) -> None:
        self._wanted = _NO_CHANNEL
        self.ping()

    def receive(self, seconds: float) -> list[str]:
        self._socket.settimeout(seconds)
        try:
            datagram = self._socket.recv(_MOST_BYTES)
        except TimeoutError:
            return []
        text = datagram.removeprefix(self._address.secret)
        return [text.decode()] if len(text) < len(datagram) else []

    def ping(self) -> None:
        if not (self._has_place() and self._file.is_in_place()):
            raise OSError("the listener has lost its place")
        self._file.hold(self._place, self._address, self._wanted)

    def interrupt(self) -> None:
        self._socket.sendto(b"!", (_LOOPBACK, self._address.port))

    def close(self) -> None:
        with self._parts:
            if self._has_place():
                self._file.release(self._place)

    def _has_place(self) -> bool:
        return self._file.holder(self._place) == self._address


def _path_beside(database: Path) -> str:
    return f"{database}-listeners"
