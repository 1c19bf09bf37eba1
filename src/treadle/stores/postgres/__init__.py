"""The store for many machines that already have a PostgreSQL server. Its rules are in `sql/`."""

from treadle.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
