"""The files of a SQLite store: keeping them private and locked, and noticing if one is replaced.

SQLite takes POSIX locks, and a process loses all of those on a file when it closes any descriptor
of that file, as it does by merely reading it. Another process then believes that it is alone: it
writes at the same time, or deletes the write-ahead log when it exits. So each lock that protects
data is backed here by one that belongs to a descriptor, and lasts as long as that does.
Windows needs no such help, and lets nobody replace a file that is open.
"""

import os
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from treadle.support import system
from treadle.support.errors import StoreUnavailable

_PRIVATE = 0o600
_FOLDER_TICK = 20_000_000
"""Nanoseconds within which two changes of a folder may get the same time."""
# The bytes that SQLite locks, as a start and a length. See https://sqlite.org/walformat.html.
_DATABASE_IN_USE = (0x4000_0002, 510)
_INDEX_IN_USE = (128, 1)
_INDEX_WRITER = (120, 1)

_opening = threading.Lock()


def create(path: Path) -> None:
    """Make a private file, if there is none. SQLite gives its mode to the -wal and -shm files."""
    with _opening, suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, _PRIVATE))


def mode_of(path: Path) -> int:
    """The permissions that the database has, or will be created with."""
    try:
        return stat.S_IMODE(path.stat().st_mode) & 0o666
    except FileNotFoundError:
        return _PRIVATE


class _Descriptor:
    """An open file. It is closed, and its locks are released, when nothing refers to it."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115
        self.number = self._file.fileno()
        self._identity = os.fstat(self.number)

    def __del__(self) -> None:
        with suppress(AttributeError):  # It could not be opened.
            self._file.close()

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), self._identity)  # noqa: PTH116
        except FileNotFoundError:
            return False


_in_use: WeakValueDictionary[tuple[int, int], _Descriptor] = WeakValueDictionary()


def _mark_in_use(path: str, span: tuple[int, int]) -> _Descriptor:
    """All connections share one descriptor, since closing a second would drop SQLite's locks."""
    with _opening:
        found = Path(path).stat()
        if not (descriptor := _in_use.get(identity := (found.st_dev, found.st_ino))):
            descriptor = _Descriptor(path)
            system.share_bytes(descriptor.number, span)
            _in_use[identity] = descriptor
        return descriptor


class OpenFiles:
    """The database, index and log that one connection has open. Drop it before that closes."""

    def __init__(self, database: str) -> None:
        index, log = f"{database}-shm", f"{database}-wal"
        self._index = _mark_in_use(index, _INDEX_IN_USE)
        # SQLite locks no part of the log, so a lock on it is in nobody else's way.
        self._log = _Descriptor(log)
        main = _mark_in_use(database, _DATABASE_IN_USE)
        self._by_path = {database: main, index: self._index, log: self._log}
        self._folder = str(Path(database).parent)
        self._folder_when_checked: tuple[int, int] | None = None

    def try_lock(self) -> bool:
        """Become the only writer, unless there is one."""
        return system.try_lock(self._log.number)

    def unlock(self) -> None:
        system.unlock(self._log.number)

    def writer(self) -> int | None:
        """The process that holds SQLite's write lock."""
        return system.holder_of_bytes(self._index.number, _INDEX_WRITER)

    def check_in_place(self) -> None:
        """SQLite would go on using a deleted file, where no other process can see its commits.

        It looks at the files only when their folder has changed. Linux keeps a file's times more
        exactly once somebody has read them, which would make every commit a third slower.
        """
        folder = _stamp(self._folder)
        if folder and folder == self._folder_when_checked:
            return
        for path, descriptor in self._by_path.items():
            if not descriptor.is_at(path):
                raise StoreUnavailable(
                    f"{path} was deleted or replaced while the store was in use; "
                    "put it back, or stop every process that uses the store and start them again"
                )
        self._folder_when_checked = folder


def _stamp(folder: str) -> tuple[int, int] | None:
    """What will differ once a name in the folder has changed, unless its times are too rough."""
    try:
        found = os.stat(folder)  # noqa: PTH116
    except FileNotFoundError:
        return None
    changed = found.st_ctime_ns
    is_telling = changed % 10**9 and time.time_ns() - changed > _FOLDER_TICK
    return (found.st_ino, changed) if is_telling else None
