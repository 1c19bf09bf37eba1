"""Connections to one SQLite database: opening, migrating, locking and forking."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from functools import lru_cache
from pathlib import Path
from time import sleep

import apsw

from treadle.stores.contract import FORMAT
from treadle.stores.sqlite import files
from treadle.stores.sqlite.statements import KEPT_PREPARED, PACKAGE, Session, qualified
from treadle.stores.support import not_created, sources, too_new
from treadle.support import system
from treadle.support.errors import StoreFull, StoreUnavailable, UsageError

APPLICATION_ID = int.from_bytes(b"Trdl")
LOCK_TIMEOUT = 8.0
"""Seconds to wait for another writer."""
_RETRY_EVERY = 0.0005
"""SQLite's own busy timeout backs off to 100 ms, which lets a busy worker starve a producer."""
_ERASE_TIMEOUT = 0.1
"""Seconds for which emptying the log may hold up writers, while it waits for readers."""
_OUTAGES = (
    apsw.BusyError,
    apsw.CantOpenError,
    apsw.CorruptError,
    apsw.FullError,
    apsw.IOError,
    apsw.PermissionsError,
    apsw.ProtocolError,
    apsw.ReadOnlyError,
    OSError,
)


class _Connection:
    """One connection, opened on first use. Entering it takes its lock and begins a transaction."""

    def __init__(self, path: Path | None, namespace: str, create: bool, *, writes: bool) -> None:
        self.lock = threading.RLock()
        self.is_held: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]
        """Whether this thread has the lock."""
        self.location = str(path or "memory://")
        self.format = FORMAT
        """What the store must hold: this, or the ticket of a copy."""
        self._path = path
        self._namespace = namespace
        self._create = create
        self._writes = writes
        begin = "BEGIN IMMEDIATE" if writes else "BEGIN"
        self._begin = qualified(f"{begin}; SELECT version FROM [meta]", namespace)
        self._files: files.OpenFiles | None = None
        self._session: Session | None = None
        self._deadline = 0.0

    def __enter__(self) -> Session:
        deadline = time.monotonic() + LOCK_TIMEOUT
        was_held = self.is_held()
        try:
            if not self.lock.acquire(timeout=LOCK_TIMEOUT):
                raise self._locked()
        except BaseException:  # A Ctrl-C during the wait may be raised only once the lock is taken.
            if self.is_held() and not was_held:
                self.lock.release()
            raise
        if self._session and self._session.connection.in_transaction:
            self.lock.release()
            raise UsageError(
                f"{self.location} was used in the middle of another of its operations, as by a "
                "signal handler; have the handler set a flag, and do the work outside it"
            )
        try:
            self._deadline = deadline
            session = self._session or self._open()
            if self._files:
                self._files.check_in_place()
            if self._writes:
                self._lock_writers()
            # Another process may have migrated the file since the last transaction.
            version = session.connection.execute(self._begin).get
            if version != self.format and max(version, self.format) > FORMAT:
                raise too_new(self.location, version)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return session

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._session:
                self._conclude(self._session, commit=error is None)
        except _OUTAGES as failure:
            error = failure
        except BaseException:  # A Ctrl-C may have come before it could roll back or unlock.
            if self._session:
                self._conclude(self._session, commit=False)
            raise
        finally:
            self.lock.release()
        if isinstance(error, apsw.NotADBError):
            raise _foreign(self.location) from None
        if isinstance(error, apsw.BusyError):
            raise self._locked() from None
        if isinstance(error, apsw.CorruptError):
            raise StoreUnavailable(
                f"the SQLite store {self.location} is damaged: {error}; stop every process that "
                "uses it, move it away with its -wal and -shm files, and restore a backup"
            ) from error
        if isinstance(error, _OUTAGES):
            full = isinstance(error, (apsw.FullError, apsw.IOError))
            raise (StoreFull if full else StoreUnavailable)(
                f"the SQLite store {self.location} cannot be used: {error}; check that its folder "
                "exists and has space, and that this user may write to the folder and the file"
            ) from error

    def empty_log(self) -> None:
        """Move the log into the database and cut it to nothing, unless somebody is using it."""
        with self as session, suppress(apsw.BusyError):
            session.connection.execute("COMMIT")  # A checkpoint cannot be in a transaction.
            self._deadline = time.monotonic() + _ERASE_TIMEOUT
            session.connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def close(self) -> None:
        with self.lock:
            self._files = None  # Its locks would keep SQLite from deleting the log.
            if self._session:
                self._session.connection.close()
                self._session = None

    def _conclude(self, session: Session, commit: bool) -> None:
        connection = session.connection
        kept, session.kept = session.kept, {}
        try:
            if commit and connection.in_transaction:
                connection.execute("COMMIT")
                session.kept = kept
        finally:
            try:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
            finally:
                if self._writes:
                    self._unlock_writers()
        if commit and self._writes and self._files:
            self._files.check_in_place()

    def _lock_writers(self) -> None:
        while self._files and not self._files.try_lock():
            if not self._keep_trying():
                raise self._locked()

    def _unlock_writers(self) -> None:
        if self._files:
            self._files.unlock()

    def _keep_trying(self, count: int = 0) -> bool:
        """Wait a moment for another process's lock, and say whether there is time for more."""
        # If gevent patches after the import, `self.lock` does not keep other greenlets out. This
        # `sleep` is then the original too, which does not switch to them.
        sleep(_RETRY_EVERY)
        return time.monotonic() < self._deadline

    def _locked(self) -> StoreUnavailable:
        process = opened.writer() if (opened := self._files) else None
        holder = f"process {process}" if process else "another process or thread"
        return StoreUnavailable(
            f"the SQLite store {self.location} is locked by {holder}, after a wait of "
            f"{LOCK_TIMEOUT:g} s; try again, or end that process if it is stuck or suspended"
        )

    def _open(self) -> Session:
        if self._path and not self._path.exists() and not self._create:
            raise not_created(self.location, self._namespace)
        if self._path and self._create:
            files.create(self._path)
        connection = apsw.Connection(
            str(self._path or ":memory:"), statementcachesize=KEPT_PREPARED
        )
        self._session = Session(connection, self._namespace)
        try:
            self._prepare(self._session)
        except BaseException:
            self.close()  # This also rolls back a migration.
            raise
        return self._session

    def _prepare(self, session: Session) -> None:
        connection = session.connection
        # Otherwise a statement with a LIMIT parameter is planned afresh every time it runs.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        connection.set_busy_handler(self._keep_trying)
        if not self._path and self._create:
            _copy_empty_store(connection, self._namespace)
        with connection:
            if self._version(session) == 0 and not self._create:
                raise not_created(self.location, self._namespace)
        self._use_log(connection)
        connection.execute(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
            "PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 33554432"
        ).fetchall()
        with connection:  # The first read makes the log and its index.
            version = self._version(session)
        if self._path and system.FILES_ARE_FRAGILE:
            self._files = files.OpenFiles(connection.filename)
        if version < FORMAT:
            self._lock_writers()
            self._migrate(session)
            self._unlock_writers()
        # It is set last, or a vacuum would copy the whole database into memory.
        connection.pragma("temp_store", "MEMORY")

    def _use_log(self, connection: apsw.Connection) -> None:
        """Changing the journal mode upgrades a read lock, for which no busy handler is called."""
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except apsw.BusyError:
                if not self._keep_trying():
                    raise

    def _migrate(self, session: Session) -> None:
        connection = session.connection
        if not connection.pragma("auto_vacuum"):
            # Only a rewrite makes a file shrink from now on. It also drops what format 1 deleted.
            with suppress(apsw.FullError):  # The jobs must open even if a copy has no room.
                connection.execute("PRAGMA auto_vacuum = FULL; VACUUM")
        connection.execute("BEGIN IMMEDIATE")
        # Read again under the lock: another process may have been first.
        _run_migrations(session, self._namespace, self._version(session))
        connection.execute("COMMIT")

    def _version(self, session: Session) -> int:
        tables = {name for (name,) in session.connection.execute("SELECT name FROM sqlite_schema")}
        application = session.connection.pragma("application_id")
        if (tables or application) and application != APPLICATION_ID:
            raise _foreign(self.location)
        return int(session.value("version")) if f"{self._namespace}.meta" in tables else 0


class Database:
    """A file has a connection for writes and one for reads, so that reads never wait."""

    def __init__(self, path: Path | None, namespace: str, create: bool) -> None:
        self._path = path
        self._writer = _Connection(path, namespace, create, writes=True)
        self._reader = _Connection(path, namespace, create, writes=False) if path else self._writer
        self.location, self.namespace = self._writer.location, namespace
        with _forking:
            _databases.add(self)

    def write(self) -> AbstractContextManager[Session]:
        return self._writer

    def read(self) -> AbstractContextManager[Session]:
        return self._reader

    def expect(self, ticket: int) -> None:
        self._writer.format = self._reader.format = ticket

    def is_held_by_this_thread(self) -> bool:
        return self._writer.is_held()

    def erase_deleted(self) -> None:
        """A delete overwrites its rows, but the log and the database still hold their old pages."""
        self._writer.empty_log()

    def close(self) -> None:
        """A database in memory stays open: closing it would lose its jobs."""
        if self._path:
            self._reader.close()
            self._writer.close()


def _run_migrations(session: Session, namespace: str, done: int) -> None:
    session.connection.pragma("application_id", APPLICATION_ID)
    migrations = [sql for _, sql in sources(PACKAGE, "migrations")]
    for version, sql in enumerate(migrations[done:], done + 1):
        session.connection.execute(qualified(sql, namespace))
        session.run("set_version", version)


def _copy_empty_store(connection: apsw.Connection, namespace: str) -> None:
    """Each `job.run()` has a new store in memory, and migrating that would be most of its time."""
    with closing(apsw.Connection(":memory:")) as source:
        source.deserialize("main", _empty_store(namespace))  # Such a database stops at 1 GiB.
        with connection.backup("main", source, "main") as backup:
            backup.step()


@lru_cache(maxsize=4)
def _empty_store(namespace: str) -> bytes:
    with closing(apsw.Connection(":memory:")) as connection:
        _run_migrations(Session(connection, namespace), namespace, 0)
        return connection.serialize("main")


def _foreign(location: str) -> UsageError:
    return UsageError(
        f"{location} is not a Treadle database, and was left as it is; "
        "give Treadle a file of its own"
    )


# SQLite remembers, for the whole process, which file locks it holds. A forked child inherits that
# memory but not the locks, so even its new connections would be unprotected. So every connection
# is closed before a fork, and both sides open their own afterwards.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.RLock()
_held: list[_Connection] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        for owner in (database._writer, database._reader):
            owner.lock.acquire()
            _held.append(owner)
        database.close()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _forking.release()


system.at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
