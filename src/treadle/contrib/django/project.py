"""The app behind an entry of `TASKS`, and where its store is."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created

from treadle import App, UsageError
from treadle.contrib.django.databases import (
    BorrowedConnections,
    FreshConnections,
    on_commit_first,
    postgres_url,
    set_up_child,
)
from treadle.stores import DefaultFile
from treadle.support.text import check_options

T = TypeVar("T")

_OPTIONS = ("URL", "NAMESPACE", "DATABASE", "RETENTION", "VOLATILE", "IMPORTS")


class Project:
    """The app's `Framework`. Django makes a backend for each thread, and they all share this."""

    def __init__(self, alias: str, options: Mapping[str, Any]) -> None:
        self._alias = alias
        self.configure(options)
        given = {key.lower(): options[key] for key in ("RETENTION", "VOLATILE") if key in options}
        self._file_of_settings = DefaultFile.of_module(_settings_file())
        self._place = self._wanted_place()
        self.app = App(*self._place, **given)
        self._location = self.app._registry.location
        self._test_connections: WeakSet[Any] = WeakSet()
        self.app.around(lambda _: self.connections_of_job())
        self.app._registry.framework = self
        self.app._registry.child_setup = django.setup
        connection_created.connect(self._on_connection)

    def configure(self, options: Mapping[str, Any]) -> None:
        try:
            check_options(options, _OPTIONS, f"TASKS[{self._alias!r}]['OPTIONS']")
        except UsageError as error:
            raise ImproperlyConfigured(str(error)) from None
        self._options = options

    @property
    def connection(self) -> Any:
        """The Django connection whose transactions an enqueue follows."""
        return connections[self._options.get("DATABASE", DEFAULT_DB_ALIAS)]

    @property
    def shares_database(self) -> bool:
        return self._given_url() is None and self._is_postgres() and not self._store_was_swapped()

    def connection_in_transaction(self) -> Any:
        self.follow_settings()
        return self.connection if self.connection.in_atomic_block else None

    def after_commit(self, write: Callable[[], None]) -> None:
        on_commit_first(self.connection, write)

    async def on_its_thread(self, function: Callable[[], T]) -> T:
        return await sync_to_async(function)()

    @property
    def lends_connection(self) -> bool:
        return bool(self._lent_connections())

    def connections_of_job(self) -> BorrowedConnections | FreshConnections:
        lent = self._lent_connections()
        return BorrowedConnections(lent) if lent else FreshConnections()

    def _lent_connections(self) -> list[Any]:
        """Under a `Harness`, those on which a `TestCase` has its transaction."""
        if not self.app._registry.follow_in_test:
            return []
        return [
            connection
            for connection in list(self._test_connections)
            if any(block._from_testcase for block in connection.atomic_blocks)
        ]

    def follow_settings(self) -> None:
        """Django's test runner renames the database once the tasks are imported. A store that
        stayed behind would hand the tests' jobs to real workers."""
        if _is_testing():
            self._test_connections.update(connections.all(initialized_only=True))
            names = {alias: database["NAME"] for alias, database in connections.settings.items()}
            self.app._registry.child_setup = partial(set_up_child, names)
        if (place := self._wanted_place()) != self._place and not self._store_was_swapped():
            self.app.connect(*place)
            self._place, self._location = place, self.app._registry.location

    def _on_connection(self, connection: Any, **_: object) -> None:
        if connection.alias != NO_DB_ALIAS:
            self.follow_settings()
        elif self.shares_database:  # The runner is about to drop or copy it, and needs it unused.
            self.app.store.close()

    def _wanted_place(self) -> tuple[object, str | None]:
        url, namespace = self._given_url(), self._namespace()
        if url is None and self._is_postgres():
            url = postgres_url(self.connection.settings_dict)
        elif _is_testing():  # Django gives tests other databases, but knows nothing of this store.
            return url or "memory://", f"test_{namespace.strip()}"[:48]
        elif url is None:
            url = self._default_file()
        return url, namespace

    def _default_file(self) -> DefaultFile:
        if not hasattr(settings, "BASE_DIR"):
            return self._file_of_settings
        folder = Path(settings.BASE_DIR).absolute()
        return DefaultFile(folder, folder)

    def _given_url(self) -> object:
        return self._options.get("URL") or os.environ.get("TREADLE_URL") or None

    def _namespace(self) -> str:
        return self._options.get("NAMESPACE") or os.environ.get("TREADLE_NAMESPACE") or "treadle"

    def _is_postgres(self) -> bool:
        return bool(self.connection.vendor == "postgresql")

    def _store_was_swapped(self) -> bool:
        """Whether a `Harness` or `app.connect` has given the app another store."""
        return self.app._registry.location != self._location


def _is_testing() -> bool:
    """Django's runner and pytest-django both call `setup_test_environment`, which sets this."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def _settings_file() -> str | None:
    """The file of the settings module, or `None` if they came from `settings.configure()`."""
    return getattr(sys.modules.get(os.environ.get("DJANGO_SETTINGS_MODULE", "")), "__file__", None)
