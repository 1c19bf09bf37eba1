"""Hearing `NOTIFY`. `sql/wakeups.sql` sends it, and explains the locks."""

import selectors
import socket
from contextlib import ExitStack, closing, suppress
from typing import Self

from psycopg.errors import ReadOnlySqlTransaction

from treadle.stores.listener import Subscription, Unheard
from treadle.stores.postgres.source import Source
from treadle.stores.postgres.wire import Connection, Deadline, ask, connect, is_pooled, is_read_only

# A long transaction is not waited for. What it commits is found by the next poll.
_SUBSCRIBE = """\
LISTEN "{channel}";
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    PERFORM pg_advisory_lock_shared(hashtext('{channel}'), 0);
    PERFORM pg_advisory_xact_lock(hashtext('{channel}'), 1);
EXCEPTION WHEN lock_not_available THEN
END $$"""
_UNSUBSCRIBE = "UNLISTEN *; SELECT pg_advisory_unlock_shared(hashtext('{channel}'), 0)"


class Notifications(Subscription):
    def __init__(self, connection: Connection, channel: str) -> None:
        self.connection = connection
        self._channel = channel
        with ExitStack() as parts:
            self._interruptions, self._interrupter = map(parts.enter_context, socket.socketpair())
            self._selector = parts.enter_context(selectors.DefaultSelector())
            self._selector.register(connection.pgconn.socket, selectors.EVENT_READ)
            self._selector.register(self._interruptions, selectors.EVENT_READ)
            self._parts = parts.pop_all()

    @classmethod
    def open(cls, source: Source, channel: str) -> Self:
        """Open a connection that serves only to listen to the channel."""
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(connect(source.open, Deadline())))
            if is_pooled(connection):  # It would lend the listening connection to others.
                raise Unheard
            opened = cls(connection, channel)
            on_failure.pop_all()
        return opened

    def subscribe(self) -> None:
        self._ask(_SUBSCRIBE.format(channel=self._channel))

    def unsubscribe(self) -> None:
        self._ask(_UNSUBSCRIBE.format(channel=self._channel))

    def receive(self, seconds: float) -> list[str]:
        if messages := self.received():
            return messages
        for ready, _ in self._selector.select(seconds):
            if ready.fileobj is self._interruptions:
                self._interruptions.recv(1024)
            else:
                self.connection.pgconn.consume_input()
        return self.received()

    def received(self) -> list[str]:
        """The messages that have been read already, as with the reply to a statement."""
        return [message.extra.decode() for message in iter(self.connection.pgconn.notifies, None)]

    def ping(self) -> None:
        self._ask("SELECT 1")

    def interrupt(self) -> None:
        with suppress(OSError):  # It has been closed meanwhile.
            self._interrupter.send(b"!")

    def detach(self) -> None:
        """Close all but the connection."""
        self._parts.close()

    def close(self) -> None:
        self.detach()
        self.connection.close()

    def _ask(self, sql: str) -> None:
        ask(self.connection, Deadline(), sql.encode())
        if is_read_only(self.connection):
            raise ReadOnlySqlTransaction("another server may have become the primary")
