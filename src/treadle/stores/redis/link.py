"""Sending a command, and reading its reply as bytes."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis import Redis, exceptions
from redis.client import NEVER_DECODE

_RAW = {NEVER_DECODE: True}
_MOST_KEPT = 2
"""A worker's claim loop nearly always has one, and its other threads take turns at the second."""


class Link:
    """Goes through the application's client, with whatever routing and retries that has."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def send(self, *command: object) -> Any:
        return self.client.execute_command(*command, **_RAW)

    def reconnect(self) -> None:
        """Drop the connections that are idle, if they are Treadle's to drop."""

    def close(self) -> None:
        """Drop all the connections, if they are Treadle's to drop."""


class OwnLink(Link):
    """For a client that Treadle made. It keeps a few connections out of the pool between commands,
    since borrowing and returning one costs redis-py several times what a short command does."""

    def __init__(self, client: Redis) -> None:
        super().__init__(client)
        self._pool: Any = client.connection_pool
        self._kept: list[Any] = []
        self.senders: dict[int, Callable[[Any, tuple[object, ...]], None]] = {}
        """By thread, what is to send its next command on a connection: see `standby.py`."""

    def send(self, *command: object) -> Any:
        connection = self._take() or self._pool.get_connection()
        try:
            if self.senders and (sender := self.senders.pop(threading.get_ident(), None)):
                sender(connection, command)
            else:
                connection.send_command(*command)
            return connection.read_response(disable_decoding=True)
        except BaseException as error:
            if not isinstance(error, exceptions.ResponseError):  # A reply may be on its way.
                connection.disconnect()
            raise
        finally:
            if len(self._kept) >= _MOST_KEPT:
                self._pool.release(connection)
            else:
                self._kept.append(connection)

    def _take(self) -> Any:
        try:
            connection = self._kept.pop()
        except IndexError:
            return None
        return connection if connection.pid == os.getpid() else None

    def reconnect(self) -> None:
        self._give_back()
        self._pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        self._give_back()
        self._pool.disconnect()

    def _give_back(self) -> None:
        while connection := self._take():
            self._pool.release(connection)


def hang_up(link: socket.socket | None) -> None:
    """End another thread's read of this socket, for which redis-py has no way of its own."""
    if link:
        with suppress(OSError):  # It has been closed meanwhile.
            socket.socket.shutdown(link, socket.SHUT_RDWR)  # A TLS socket's own drops its keys.
