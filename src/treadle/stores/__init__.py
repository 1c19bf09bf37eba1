"""The stores, and the only code that knows which one is in use."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import cast

from treadle.stores.contract import Clock, Store
from treadle.stores.default_file import DefaultFile, TwoFiles
from treadle.stores.urls import respelled, url_of, without_password, without_volatile
from treadle.support import system
from treadle.support.errors import UsageError
from treadle.support.extras import require

__all__ = ["Clock", "DefaultFile", "Store", "open_store", "with_known_password"]

_FORMS = (
    "sqlite:///relative.db, sqlite:////absolute.db, memory://, postgresql://host/database "
    "or redis://host"
)
_USUAL_NAMESPACE = "treadle"
_CLIENTS = {"psycopg_pool": "postgresql", "redis": "redis"}


def open_store(
    source: object,
    namespace: str = _USUAL_NAMESPACE,
    *,
    create: bool = True,
    clock: Clock | None = None,
    volatile: bool = False,
) -> Store:
    """The store for a URL, a psycopg pool, a Redis client or a `DefaultFile`. Opens nothing.

    Without `create`, using a store that does not exist yet raises `StoreUnavailable`. With
    `volatile`, a Redis that does not persist its writes is given jobs all the same.
    """
    if not isinstance(volatile, bool):
        raise UsageError(f"volatile={volatile!r} is not allowed; use True or False")
    namespace = _checked_namespace(namespace)
    store = _open(source, namespace, create, clock, volatile)
    store.namespace = namespace
    if url := url_of(store.location):
        store.address = f"--url {system.quoted(url)}"
        store.address += f" --namespace {namespace}" * (namespace != _USUAL_NAMESPACE)
    return store


def with_known_password(url: str | None) -> str | None:
    """`$TREADLE_URL` if `url` is that with its password left out, and otherwise `url`.

    The commands that Treadle suggests have no password, and this lets them work as printed.
    """
    known = os.environ.get("TREADLE_URL", "")
    if url and known and url != known:
        with suppress(UsageError):
            if url == url_of(open_store(known).location):
                return known
    return url


def _open(
    source: object, namespace: str, create: bool, clock: Clock | None, volatile: bool
) -> Store:
    if isinstance(source, DefaultFile):
        from treadle.stores.sqlite import SqliteStore

        if len(files := source.existing()) > 1:
            return cast(Store, TwoFiles(files))
        return SqliteStore(source.path(), namespace, create=create, clock=clock)
    if isinstance(source, str):
        scheme, source = respelled(source)
    else:
        packages = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
        scheme = next((_CLIENTS[name] for name in packages if name in _CLIENTS), "")

    if scheme in ("sqlite", "memory"):
        from treadle.stores.sqlite import SqliteStore

        return SqliteStore(_sqlite_path(str(source)), namespace, create=create, clock=clock)
    if scheme == "postgresql":
        require("postgres", "A PostgreSQL store", "psycopg", "psycopg_pool")
        from treadle.stores.postgres import PostgresStore

        return PostgresStore(source, namespace, create=create, clock=clock)
    if scheme in ("redis", "rediss", "unix"):
        require("redis", "A Redis store", "redis")
        from treadle.stores.redis import RedisStore

        source, by_url = without_volatile(source) if isinstance(source, str) else (source, False)
        return RedisStore(
            source, namespace, create=create, clock=clock, volatile=volatile or by_url
        )

    shown = repr(without_password(source)) if isinstance(source, str) else type(source).__name__
    raise UsageError(f"{shown} is not a store URL, a psycopg pool or a Redis client; use {_FORMS}")


def _sqlite_path(url: str) -> Path | None:
    scheme, _, rest = url.partition("://")
    if (scheme, rest) in (("memory", ""), ("sqlite", "/:memory:")):
        return None
    is_folder = rest.endswith(("/", os.sep))
    if scheme == "memory" or not rest.startswith("/") or is_folder or "?" in rest:
        raise UsageError(f"{without_password(url)!r} is not a store URL; use {_FORMS}")
    if system.has_lost_backslash(rest):
        raise UsageError(
            f"{url!r} has a control character, as Python makes of \\t or \\n; write the path "
            "with /, or in a raw string"
        )
    # Four slashes start an absolute path, so people write them before a drive letter too.
    path = rest.lstrip("/") if Path(rest.lstrip("/")).drive else rest[1:]
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise UsageError(
            f"{url!r} starts with a home folder that does not exist; write ~/ for your own, "
            "or give the full path"
        ) from None


def _checked_namespace(namespace: str) -> str:
    cleaned = namespace.strip().lower() if isinstance(namespace, str) else ""
    if not re.fullmatch(r"[a-z0-9_-]{1,48}", cleaned):
        raise UsageError(
            f"namespace={namespace!r} is not allowed; use up to 48 letters, digits, '_' and '-'"
        )
    return cleaned
