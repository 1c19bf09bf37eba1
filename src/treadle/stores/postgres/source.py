"""Where connections come from, and what their failures mean to a user."""

import inspect
import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import ConnectionPool

from treadle.stores.postgres.location import has_bare_password, location_of
from treadle.stores.postgres.roles import assume_role, take_role
from treadle.stores.postgres.schema import TOO_NEW
from treadle.stores.postgres.wire import Connection, OwnConnection, is_read_only
from treadle.stores.support import too_new
from treadle.support.errors import StoreFull, StoreUnavailable, TreadleError, UsageError

_DEFAULTS = {"connect_timeout": 3, "fallback_application_name": "treadle"}
_LIBPQ_SETTINGS = {option.keyword.decode() for option in psycopg.pq.Conninfo.parse(b"")}
_CHECK_THE_SERVER = "check that the server is running and can be reached"
# A failure to connect has no code, only the server's words.
_REFUSALS = {
    r"authentication failed|no password supplied|role \S+ does not exist": (
        "check the user name and the password"
    ),
    r"database \S+ does not exist|no such database": "check its name, or make it with `createdb`",
    r"pg_hba\.conf": "allow this host and user in the server's pg_hba.conf",
    "unsupported startup parameter": "the pooler refuses it, so set it with ALTER ROLE instead",
}


class Source:
    """A URL, or the caller's pool, whose settings also serve for the store's own connections."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.pool: ConnectionPool[Any] | None = given if isinstance(given, ConnectionPool) else None
        self.location = location_of(given) if isinstance(given, str) else _describe(given)
        self.had_primary = False
        """Whether a connection has ever taken writes, so that a read-only one means a failover."""

    def settings(self) -> dict[str, Any]:
        """What to connect with. Among several hosts it asks for the primary, as a standby lags."""
        settings = self._given_settings()
        several = "," in f"{settings.get('host')}{settings.get('hostaddr')}"
        return {"target_session_attrs": "primary" if several else "any", **settings}

    def conninfo(self) -> str:
        """The settings as text, with the password. Those that only psycopg knows are left out."""
        settings = self.settings()
        return make_conninfo(**{name: settings[name] for name in _LIBPQ_SETTINGS & settings.keys()})

    def _given_settings(self) -> dict[str, Any]:
        if not isinstance(self.given, str):
            return {**_DEFAULTS, **_pool_settings(self.given, call=True)}
        try:
            return {**_DEFAULTS, **conninfo_to_dict(self.given)}
        except psycopg.ProgrammingError:  # Its message may quote the password.
            raise UsageError(
                f"{self.location!r} is not a PostgreSQL URL; use postgresql://user:password@host/"
                "database, with only libpq's parameters, and any @, /, % or space percent-encoded"
            ) from None

    def open(self) -> Connection:
        """A connection that takes writes if there is one. A read-only one still serves readers."""
        settings = {**self.settings(), "autocommit": False}
        role = take_role(settings)
        connection = OwnConnection.connect(**settings)
        if is_read_only(connection) and settings["target_session_attrs"] in ("any", "primary"):
            with suppress(psycopg.OperationalError):
                settings["target_session_attrs"] = "read-write"
                writable = OwnConnection.connect(**settings)
                connection.close()
                connection = writable
        self.had_primary |= not is_read_only(connection)
        if role:
            assume_role(connection, role)
        if configure := getattr(self.pool, "_configure", None):  # It may set the role.
            configure(connection)
        return connection

    def explain(self, error: psycopg.Error) -> TreadleError:
        if error.sqlstate == TOO_NEW:
            return too_new(self.location, int(error.diag.message_detail or 0))
        cause = self._without_secrets(error.diag.message_primary or str(error))
        if isinstance(error, errors.ProgramLimitExceeded):
            return UsageError(
                f"this is too large for the PostgreSQL store {self.location}: {cause}; "
                "send fewer jobs at a time, or pass large values by reference"
            )
        return (StoreFull if isinstance(error, errors.DiskFull) else StoreUnavailable)(
            f"the PostgreSQL store {self.location} cannot be used: {cause}; {_remedy(error)}"
        )

    def _without_secrets(self, message: str) -> str:
        message = " ".join(message.partition("\n")[0].split())
        if isinstance(self.given, str) and has_bare_password(self.given):
            return "its URL has a bare @ or / in the password, which must be written %40 or %2F"
        return message


def is_passing(error: psycopg.Error) -> bool:
    """Whether the same call may succeed in a moment."""
    if error.sqlstate:  # A lost connection, a conflict, a shutdown, a lock, or no connection free.
        return error.sqlstate.startswith(("08", "40", "57P", "55P03", "53300"))
    return _remedy(error) == _CHECK_THE_SERVER


def _remedy(error: psycopg.Error) -> str:
    match error:
        case errors.InsufficientPrivilege():
            return (
                "have the database's owner run what `treadle migrate --sql` prints, with its grants"
            )
        case errors.LockNotAvailable():
            return "end the open transaction that has enqueued with the same key, or try again"
        case errors.DiskFull():
            return "make room on the server's disk"
        case errors.ReadOnlySqlTransaction():
            return "connect to the primary server"
        case errors.InvalidSchemaName():
            return "create it again with `treadle migrate`"
    if error.sqlstate and not error.sqlstate.startswith(("08", "57P")):
        return "see the server's log"
    refusals = (remedy for words, remedy in _REFUSALS.items() if re.search(words, str(error)))
    return next(refusals, _CHECK_THE_SERVER)


def _pool_settings(pool: Any, *, call: bool) -> dict[str, Any]:
    """A pool may get its settings from functions, to keep up with a password that changes."""

    def value(setting: Any) -> Any:
        if not callable(setting):
            return setting
        if inspect.iscoroutinefunction(setting):
            raise UsageError(
                "this pool gets its settings from a coroutine, which Treadle's threads cannot "
                "await; give the App a URL or a psycopg_pool.ConnectionPool"
            )
        return setting() if call else None

    return {**conninfo_to_dict(value(pool.conninfo) or ""), **(value(pool.kwargs) or {})}


def _describe(pool: Any) -> str:
    settings = {}
    with suppress(psycopg.ProgrammingError):
        settings = _pool_settings(pool, call=False)
    host = ":".join(str(settings[part]) for part in ("host", "port") if part in settings)
    return f"postgresql://{host}/{settings.get('dbname', '')}"
