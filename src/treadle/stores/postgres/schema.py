"""The schema of one namespace: its SQL, and bringing it up to date.

`migrations/` makes the tables. The functions in `sql/` are replaced whole after any migration, so
a release that changes one of them needs a new format, if only with an empty migration.
"""

import re
import time
from functools import cache

from psycopg.errors import DeadlockDetected, LockNotAvailable

from treadle.model.records import NewJob, NewStep
from treadle.stores.constants import SQL_CONSTANTS, positions
from treadle.stores.contract import FORMAT
from treadle.stores.postgres.wire import SEPARATOR, Connection, Deadline, ask
from treadle.stores.support import not_created, sources, too_new
from treadle.support.errors import StoreUnavailable, UsageError

OLDEST_SERVER = 14

TOO_NEW = "TR001"
"""The SQLSTATE with which `dispatch` refuses a process of an older format."""
ORDER_HEEDED = 256
"""How many of the last queues in `Scope.order` the server is told of."""
FLAT_STEP = (*NewJob._fields, *NewStep._fields[1:], "dependents")

_CONSTANTS = {
    **SQL_CONSTANTS,
    **positions("FlatStep", FLAT_STEP),
    "LOOK_AGAIN": "50000",  # Microseconds until a worker next tries a job that it found locked.
    "MANY_DEAD": "5000",  # Entries of claimed jobs, beyond which a claim leaves a bookmark.
    "MANY_QUEUES": "48",
    "MANY_SUBQUEUES": "32",  # With open lanes. A claim visits each of fewer.
    "MANY_UNWANTED": "16",  # Jobs out of scope that a claim steps over at the front of a queue.
    "ORDER_HEEDED": str(ORDER_HEEDED),
    "RECENT_QUEUES": "8",
    "SEPARATOR": f"chr({ord(SEPARATOR)})",
    "TOO_NEW": TOO_NEW,
}
_LOCK_TRIES = 6
_BETWEEN_TRIES = 0.4
"""Seconds in which other connections catch up on what they queued behind the migration."""
_INDEXED_A_SECOND = 2_000_000
"""The fewest bytes of jobs that a server is expected to index in a second, in silence."""

_GRANTS = """\
-- A role that uses this store, but does not own it, needs:
--   GRANT USAGE ON SCHEMA {schema} TO the_role;
--   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO the_role;
--   GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO the_role;
-- A role that only reads needs just USAGE on the schema and SELECT on its tables.
"""
_BEGIN = """\
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtextextended('treadle {namespace}', 0));
"""
# Asking to create a schema takes a privilege even if it exists, as one made for the role may.
_ENTER = """\
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{namespace}') THEN
        CREATE SCHEMA {schema};
    END IF;
END $$;
SET LOCAL search_path = {schema}, pg_temp;
SET LOCAL check_function_bodies = off;
DO $$ BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END $$;
"""
# A migration that waits for a table's lock holds up every later query, so it soon gives up.
_LOCK = """\
SET LOCAL lock_timeout = '200ms';
DO $$ DECLARE own regclass; BEGIN
    FOR own IN
        SELECT oid FROM pg_class WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r'
        ORDER BY relname <> 'treadle', relname <> 'jobs'
    LOOP
        EXECUTE format('LOCK TABLE %s', own);
    END LOOP;
    IF (SELECT version FROM treadle) <> {found} THEN
        RAISE 'these statements are for a store of format {found}; print them again';
    END IF;
END $$;
"""
# The functions that stay are made by migrations, because an index or a migration needs them.
_DROP_FUNCTIONS = """\
DO $$ BEGIN
    EXECUTE (
        SELECT format('DROP ROUTINE %s CASCADE', string_agg(oid::regprocedure::text, ', '))
        FROM pg_proc
        WHERE pronamespace = '{schema}'::regnamespace
            AND proname NOT IN ('digest', 'group_of', 'event_origin')
    );
END $$;
"""
_SIZE = "SELECT pg_relation_size('{schema}.jobs')"
_HOLDERS = """\
SELECT string_agg(DISTINCT pid::text, ', ') FROM pg_locks JOIN pg_class c ON c.oid = relation
WHERE granted AND relnamespace = '{schema}'::regnamespace
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_CONTENTS = """\
SELECT CASE
    WHEN EXISTS (SELECT FROM pg_class WHERE relname = 'treadle' AND relnamespace = n.oid)
        THEN 'ours'
    WHEN EXISTS (
        SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = n.oid
            AND classid IN ('pg_class'::regclass, 'pg_proc'::regclass)
    ) THEN 'foreign'
END FROM pg_namespace n WHERE nspname = '{namespace}'
"""


@cache
def _files(folder: str) -> list[str]:
    return [sql for _, sql in sources("treadle.stores.postgres", folder)]


class Schema:
    def __init__(self, namespace: str, location: str) -> None:
        if namespace.startswith("pg_"):
            raise UsageError(
                f"namespace={namespace!r} cannot name a schema, as PostgreSQL keeps 'pg_' for "
                "itself; choose another"
            )
        self.name = f'"{namespace}"'
        self.channel, self.hints = f"treadle {namespace}", f"treadle hints {namespace}"
        self.format = FORMAT
        """The newest that the store may hold. A copy puts its ticket here."""
        self._namespace = namespace
        self._location = location

    def sql(self, found: int) -> str:
        """What `prepare` would run on a store of this format, for an administrator to run."""
        if found == FORMAT:
            return self._filled(f"-- The store is up to date, at format {FORMAT}.\n{_GRANTS}")
        does = f"upgrades a store from format {found}" if found else "creates a store"
        return self._filled(f"-- This {does}.\n{_GRANTS}{_BEGIN}") + self._steps_after(found)

    def prepare(self, connection: Connection, deadline: Deadline, *, create: bool) -> None:
        """Check the server and the schema, and migrate if need be."""
        self._check_server(connection)
        found = self.stored_format(connection, deadline)
        if not found and not create:
            raise not_created(self._location, self._namespace)
        if found < FORMAT:
            self._migrate(connection, deadline)

    def _migrate(self, connection: Connection, deadline: Deadline) -> None:
        for _ in range(_LOCK_TRIES):
            ask(connection, deadline, self._filled(_BEGIN).encode())
            # Read again under the lock: another process may have been first.
            found = self.stored_format(connection, deadline)
            steps = self._steps_after(found) if found < FORMAT else "COMMIT"
            size = ask(connection, deadline, self._filled(_SIZE).encode()) if found else b"0"
            try:
                ask(connection, Deadline(int(size) / _INDEXED_A_SECOND), steps.encode())
                return
            except (LockNotAvailable, DeadlockDetected):
                ask(connection, deadline, b"ROLLBACK")
            time.sleep(_BETWEEN_TRIES)
        holders = ask(connection, deadline, self._filled(_HOLDERS).encode()).decode()
        raise StoreUnavailable(
            f"the store at {self._location} was not migrated to format {FORMAT}, because an open "
            f"transaction is using its tables (server process {holders or 'unknown'}); "
            "commit or end that transaction, and try again"
        )

    def _check_server(self, connection: Connection) -> None:
        if (version := connection.info.server_version // 10_000) < OLDEST_SERVER:
            raise UsageError(
                f"the server at {self._location} is PostgreSQL {version}, and Treadle needs "
                f"{OLDEST_SERVER} or later; upgrade the server"
            )
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise UsageError(
                f"the database at {self._location} has the encoding {encoding}, which cannot hold "
                "all text; use one created with ENCODING 'UTF8'"
            )

    def stored_format(self, connection: Connection, deadline: Deadline) -> int:
        """Zero if there is no store yet."""
        contents = ask(connection, deadline, self._filled(_CONTENTS).encode())
        if contents == b"foreign":
            raise UsageError(
                f"the schema {self.name} at {self._location} is not Treadle's, and was left as it "
                "is; choose a namespace that names a new or empty schema"
            )
        if not contents:
            return 0
        found = int(ask(connection, deadline, f"SELECT version FROM {self.name}.treadle".encode()))
        if found > self.format:
            raise too_new(self._location, found)
        return found

    def _steps_after(self, found: int) -> str:
        migrations = _files("migrations")[found:]
        steps = [_LOCK, *migrations, _DROP_FUNCTIONS] if found else migrations
        end = f"UPDATE treadle SET version = {FORMAT};\nCOMMIT;\n"
        return self._filled("\n".join([_ENTER, *steps, self.functions(), end]), found=str(found))

    def functions(self) -> str:
        """The statements that install the functions."""
        return self._filled("\n".join(_files("sql")))

    def _filled(self, sql: str, **more: str) -> str:
        """`{name}` in the SQL stands for a name of this schema or one of the constants."""
        names = {"namespace": self._namespace, "schema": self.name, "channel": self.channel}
        blanks = {**_CONSTANTS, **names, "hints": self.hints, **more}
        return re.sub(r"\{([A-Za-z][\w.]*)\}", lambda blank: blanks[blank[1]], sql)
