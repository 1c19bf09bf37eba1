"""Making a command wait in Redis until there is a wake-up.

It is sent behind an `XREAD BLOCK` of the stream of wake-ups. Redis then runs it straight after the
script that added one, and a single write to disk commits them both. If the connection closes first,
as when the process dies, Redis drops the command.
"""

import socket
import threading
import time
from typing import Any

from redis import exceptions

from treadle.stores.contract import Standby
from treadle.stores.redis.link import OwnLink, hang_up

_LATE_BY = 0.1
"""Seconds. An idle server notices only this often that a wait is over."""
_DISTRUST_FOR = 60.0
"""Seconds for which the worker does not stand by, after the server has refused to let it."""


class BlockedRead(Standby):
    def __init__(self, link: OwnLink, stream: str) -> None:
        self._link = link
        self._stream = stream
        self._seen = b"0"
        """The last wake-up that it read. Any later one ends the next wait at once."""
        self._seconds = self._works_from = 0.0
        self._is_cut_short = False
        self._socket: socket.socket | None = None

    def works(self) -> bool:
        return time.monotonic() >= self._works_from

    def hold_next(self, seconds: float) -> None:
        self._seconds, self._is_cut_short = seconds, False
        self._link.senders[threading.get_ident()] = self._send

    def cut_short(self) -> None:
        self._is_cut_short = True
        hang_up(self._socket)

    def _send(self, connection: Any, command: tuple[object, ...]) -> None:
        connection.connect()
        self._socket = connection._sock
        try:
            if not self._is_cut_short:
                self._wait(connection, command)
                return
        except Exception as error:  # Closing a connection under its reader raises all sorts.
            connection.disconnect()
            if not self._is_cut_short:
                raise exceptions.ConnectionError(str(error)) from error
        finally:
            self._socket = None
        connection.send_command(*command)  # It may have run, but is safe to repeat.

    def _wait(self, connection: Any, command: tuple[object, ...]) -> None:
        began, limit = time.monotonic(), int(self._seconds * 1000)
        read = ("XREAD", "BLOCK", limit, "STREAMS", self._stream, self._seen)
        connection.send_packed_command(connection.pack_commands([read, command]))
        connection.can_read(self._seconds + _LATE_BY)  # The URL may have set a shorter timeout.
        try:
            reply = connection.read_response(disable_decoding=True)
        except exceptions.ResponseError:
            reply = None
        if reply:
            [(_, wakeups)] = reply.items() if isinstance(reply, dict) else reply
            self._seen = wakeups[-1][0]
        elif time.monotonic() < began + self._seconds / 2:  # An ACL or a proxy allows no waiting.
            self._works_from = began + _DISTRUST_FOR
