"""The project's databases: one of them as Treadle's store, and their connections around a job."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import quote, urlencode

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections

_NOT_FOR_LIBPQ = frozenset(
    {
        "assume_role", "context", "cursor_factory", "isolation_level", "pool", "prepare_threshold",
        "server_side_binding",
    }
)  # fmt: skip


def postgres_url(database: Mapping[str, Any]) -> str:
    """The URL of an entry of `DATABASES`."""
    given = database["OPTIONS"]
    parameters = {name: value for name, value in given.items() if name not in _NOT_FOR_LIBPQ}
    parameters |= {name.lower(): database[name] for name in ("HOST", "PORT") if database[name]}
    if role := given.get("assume_role"):
        parameters["options"] = f"{given.get('options', '')} -c role={role}".strip()
    user, password, name = (
        quote(str(database[part] or ""), safe="") for part in ("USER", "PASSWORD", "NAME")
    )
    login = f"{user}:{password}@" if password else user and f"{user}@"
    return f"postgresql://{login}/{name}?{urlencode(parameters, quote_via=quote)}".rstrip("?")


class FreshConnections:
    """Treats a job as Django treats a request. Sync jobs use `with`, async ones `async with`."""

    def __enter__(self) -> None:
        close_old_connections()

    def __exit__(self, *_: object) -> None:
        close_old_connections()

    async def __aenter__(self) -> None:
        # Otherwise the queries of all async jobs would queue for one thread and one connection.
        self._own_thread = AsyncExitStack()
        await self._own_thread.enter_async_context(ThreadSensitiveContext())

    async def __aexit__(self, *_: object) -> None:
        async with self._own_thread:
            await sync_to_async(connections.close_all)()  # Their thread is about to end.
