"""Hearing `NOTIFY`. `sql/wakeups.sql` sends it, and explains the locks."""

import selectors
import socket
from contextlib import ExitStack, closing

from psycopg.errors import ReadOnlySqlTransaction

from treadle.stores.listener import Subscription, Unheard
from treadle.stores.postgres.source import Source
from treadle.stores.postgres.wire import Deadline, ask, connect, is_pooled, is_read_only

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
    def __init__(self, source: Source, channel: str) -> None:
        self._channel = channel
        with ExitStack() as parts:
            self._connection = parts.enter_context(closing(connect(source.open, Deadline())))
            if is_pooled(self._connection):  # It would lend the listening connection to others.
                raise Unheard
            interruptions, self._interrupter = map(parts.enter_context, socket.socketpair())
            self._selector = parts.enter_context(selectors.DefaultSelector())
            self._selector.register(self._connection.pgconn.socket, selectors.EVENT_READ)
            self._selector.register(interruptions, selectors.EVENT_READ)
            self._parts = parts.pop_all()

    def subscribe(self) -> None:
        self._ask(_SUBSCRIBE.format(channel=self._channel))

    def unsubscribe(self) -> None:
        self._ask(_UNSUBSCRIBE.format(channel=self._channel))

    def receive(self, seconds: float) -> list[str]:
        if not (messages := self._received()) and self._selector.select(seconds):
            self._connection.pgconn.consume_input()
            return self._received()
        return messages

    def ping(self) -> None:
        self._ask("SELECT 1")

    def interrupt(self) -> None:
        self._interrupter.send(b"!")

    def close(self) -> None:
        self._parts.close()

    def _received(self) -> list[str]:
        return [message.extra.decode() for message in iter(self._connection.pgconn.notifies, None)]

    def _ask(self, sql: str) -> None:
        ask(self._connection, Deadline(), sql.encode())
        if is_read_only(self._connection):
            raise ReadOnlySqlTransaction("another server may have become the primary")
