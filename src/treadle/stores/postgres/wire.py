"""Talking to the server with a deadline, and the JSON that crosses.

This goes below psycopg's cursors, which would wait for ever on a connection that has gone silent,
and whose settings, on a connection from the caller's pool, are the caller's.
"""

import re
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import psycopg
from psycopg import pq
from psycopg.errors import DuplicatePreparedStatement, InvalidSqlStatementName, error_from_result
from pydantic_core import from_json, to_json

from treadle.support import system

Connection: TypeAlias = psycopg.Connection[Any]

OPERATION_TIMEOUT = 8.0
"""Seconds without a sign of progress, after which an operation is given up."""
SILENCE_TIMEOUT = 3.5
"""Seconds without a byte, after which a connection is given up. Long work sends keepalives."""
_BYTES_A_SECOND = 4_000_000
"""The slowest that a server is expected to parse a request. Meanwhile it sends no keepalive."""
# The timeout frees the locks of a client that freezes before it commits.
_BEGIN = b"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL treadle.client_commits = 'on';
SET LOCAL idle_in_transaction_session_timeout = '5s';"""
_CALLS_BEFORE_PREPARING = 5
"""Preparing takes round trips, which a short-lived connection would not repay."""
# Looking up the member of an enum costs as much as a call.
_BINARY, _FAILED, _IDLE = pq.Format.BINARY, pq.ExecStatus.FATAL_ERROR, pq.TransactionStatus.IDLE

SEPARATOR = "\x1f"
"""No JSON has this character, unless it is escaped."""
MOST_PACKED = 64 * 2**20
"""Beyond this size texts go in the JSON, which the server refuses clearly if it is too large."""

# PostgreSQL's text cannot hold NUL. So it is stored as U+0001 U+0002, and U+0001 as two of itself.
_STORED = {rb"\u0000": rb"\u0001\u0002", rb"\u0001": rb"\u0001\u0001"}
_GIVEN = {stored: given for given, stored in _STORED.items()}


def encode(value: object) -> bytes:
    return _swap(to_json(value), rb"\\\\|\\u000[01]", _STORED)


def decode(data: bytes) -> Any:
    return from_json(_swap(data or b"null", rb"\\\\|\\u0001\\u000[12]", _GIVEN))


def decode_with_texts(reply: bytes) -> tuple[Any, bytes]:
    """A reply's JSON, and the texts that follow it end to end."""
    head, _, texts = reply.partition(SEPARATOR.encode())
    return decode(head), texts


def cut(texts: bytes, sizes: Iterable[int]) -> list[str]:
    """Split the texts that followed a reply's JSON, given the size of each in bytes."""
    view = memoryview(texts)
    parts = [str(view[a:b], "utf-8") for a, b in pairwise(accumulate(sizes, initial=0))]
    if b"\1" not in texts:
        return parts
    return [re.sub("\1(.)", lambda pair: pair[1].replace("\2", "\0"), part) for part in parts]


def pack(texts: Sequence[str]) -> bytes | None:
    """Join texts for the server's `unpacked`. `None` if they must go in the JSON."""
    joined = SEPARATOR.join(texts)
    if not joined or len(joined) > MOST_PACKED or "\0" in joined or "\1" in joined:
        return None
    return joined.encode() if joined.count(SEPARATOR) == len(texts) - 1 else None


def _swap(data: bytes, pattern: bytes, swaps: dict[bytes, bytes]) -> bytes:
    if rb"\u000" not in data:
        return data
    return re.sub(pattern, lambda found: swaps.get(found[0], found[0]), data)


class OwnConnection(psycopg.Connection[Any]):
    """A connection that Treadle opened, rather than borrowed from the caller's pool."""

    set_role = b""
    """What must begin each transaction, where a pooler keeps no role between transactions."""
    calls = 0
    statements: dict[bytes, bytes] | None = None
    """The names of its prepared statements, once it is known that no pooler stands in between."""


class Deadline:
    """When an operation gives up. Each sign of progress renews it."""

    def __init__(self, grace: float = 0) -> None:
        self.grace = grace
        """Further seconds of silence to allow, for work that cannot send keepalives."""
        self.renew(grace)

    def renew(self, extra: float = 0) -> None:
        self._end = time.monotonic() + OPERATION_TIMEOUT + extra

    @property
    def left(self) -> float:
        return max(0, self._end - time.monotonic())


class Silent(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("the server does not answer")


def connect(opener: Callable[[], Connection], deadline: Deadline) -> Connection:
    """Connects in a thread, as psycopg's timeout is for each address and leaves out the DNS."""
    opened: Future[Connection] = Future()

    def attempt() -> None:
        with _forking:
            _attempts.add(opened)
        try:
            opened.set_result(opener())
        except Exception as error:
            opened.set_exception(error)
        finally:
            with _forking:  # OpenSSL also takes a lock as this thread exits.
                _attempts.discard(opened)

    try:
        threading.Thread(target=attempt, name="treadle-connect", daemon=True).start()
    except RuntimeError:  # Jobs have taken every thread that the process may have.
        attempt()
    try:
        return opened.result(deadline.left)
    except TimeoutError:
        opened.add_done_callback(lambda late: None if late.exception() else late.result().close())
        raise Silent from None


# While libpq connects it takes locks of OpenSSL and of the C library. A child that is forked just
# then inherits them taken, and can never connect. So a fork waits for the attempts under way, and
# new ones wait for the fork.
_attempts: set[Future[Connection]] = set()
_forking = threading.RLock()


def _before_fork() -> None:
    _forking.acquire()
    wait(_attempts.copy(), OPERATION_TIMEOUT)


def _after_fork_in_child() -> None:
    _attempts.clear()  # Those that outlasted the wait will never end here.
    _forking.release()


system.at_fork(
    before=_before_fork, after_in_parent=_forking.release, after_in_child=_after_fork_in_child
)


def is_idle(connection: Connection) -> bool:
    return connection.pgconn.transaction_status == _IDLE


def is_read_only(connection: Connection) -> bool:
    """As of the server's last reply. It reports both settings unasked, so this costs no query."""
    reported = connection.pgconn.parameter_status
    return b"on" in (reported(b"in_hot_standby"), reported(b"default_transaction_read_only"))


def is_pooled(connection: Connection) -> bool:
    """Whether a pooler stands in between, which shows in the made-up process id that it sends."""
    server_process = int(ask(connection, Deadline(), b"SELECT pg_backend_pid()"))
    return server_process != connection.info.backend_pid


def ask(
    connection: Connection, deadline: Deadline, sql: bytes, values: Sequence[bytes | None] = ()
) -> bytes:
    """The first value of the last result, or nothing. Values go, and then come, in binary form."""
    if not isinstance(connection, OwnConnection):
        return _ask(connection, deadline, sql, values)
    if not connection.set_role and values:
        return _ask_prepared(connection, deadline, sql, values)
    if not (connection.set_role and is_idle(connection)):
        return _ask(connection, deadline, sql, values)
    if not values:
        return _ask(connection, deadline, connection.set_role + sql)
    # A statement with values must be sent alone, so here the client holds the transaction open.
    _ask(connection, deadline, _BEGIN + connection.set_role)
    try:
        reply = _ask(connection, deadline, sql, values)
    except psycopg.Error:
        if connection.pgconn.transaction_status == pq.TransactionStatus.INERROR:
            _ask(connection, deadline, b"ROLLBACK")
        raise
    _ask(connection, deadline, b"COMMIT")
    return reply


def _ask_prepared(
    connection: OwnConnection, deadline: Deadline, sql: bytes, values: Sequence[bytes | None]
) -> bytes:
    """Behind a pooler nothing is prepared, as it may give each call another server process."""
    connection.calls += 1
    if connection.calls == _CALLS_BEFORE_PREPARING and not is_pooled(connection):
        connection.statements = {}
    if (statements := connection.statements) is not None:
        link = connection.pgconn
        try:
            if not (name := statements.get(sql)):
                name = b"treadle_%x" % zlib.crc32(sql)
                link.send_prepare(name, sql)
                _reply(link, deadline)
                statements[sql] = name
            link.send_query_prepared(name, list(values), [_BINARY] * len(values), _BINARY)
            return _reply(link, deadline, values)
        except (InvalidSqlStatementName, DuplicatePreparedStatement):  # A pooler that hid well.
            connection.statements = None
    return _ask(connection, deadline, sql, values)


def _ask(
    connection: Connection, deadline: Deadline, sql: bytes, values: Sequence[bytes | None] = ()
) -> bytes:
    link = connection.pgconn
    if values:
        link.send_query_params(sql, list(values), None, [_BINARY] * len(values), _BINARY)
    else:
        link.send_query(sql)
    return _reply(link, deadline, values)


def _reply(link: pq.abc.PGconn, deadline: Deadline, sent: Sequence[bytes | None] = ()) -> bytes:
    grace = deadline.grace + sum(map(len, filter(None, sent))) // _BYTES_A_SECOND
    while link.flush():
        _wait(link.socket, min(SILENCE_TIMEOUT, deadline.left), writing=True)
        deadline.renew(grace)
        link.consume_input()
    last = None
    while True:
        while link.is_busy():
            _wait(link.socket, min(SILENCE_TIMEOUT + grace, deadline.left))
            link.consume_input()
            if last is None and link.is_busy():
                deadline.renew(grace)
        if (result := link.get_result()) is None:
            break
        if last is None or last.status != _FAILED:
            last = result
    assert last is not None
    if last.status == _FAILED:
        raise error_from_result(last)
    return (last.get_value(0, 0) or b"") if last.ntuples else b""


def _wait(socket: int, seconds: float, *, writing: bool = False) -> None:
    if not system.wait_for_socket(socket, seconds, writing=writing):
        raise Silent
