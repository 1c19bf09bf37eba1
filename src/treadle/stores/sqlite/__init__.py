"""The SQLite store, in a file or in memory."""

from treadle.stores.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
