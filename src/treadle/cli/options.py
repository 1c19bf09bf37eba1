"""The options that many commands take."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from typer import Context, Option, Typer

from treadle import App, UsageError
from treadle.cli.invocation import invocation
from treadle.runtime.registry import Registry
from treadle.stores import DefaultFile, with_known_password


def _or_from_environment(namespace: str | None) -> str | None:
    """In a framework's project the variable is left to its settings, which may override it."""
    if namespace or invocation.get().project:
        return namespace
    return os.environ.get("TREADLE_NAMESPACE") or None


Url = Annotated[
    str | None,
    Option(
        "--url",
        help="The store. Default: the app's, or $TREADLE_URL.",
        callback=with_known_password,
    ),
]
Namespace = Annotated[
    str | None,
    Option(
        "--namespace",
        help="The store's namespace. Default: $TREADLE_NAMESPACE, or the app's.",
        callback=_or_from_environment,
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def listed(words: Sequence[str] | None, known: Callable[[], Collection[str]]) -> list[str] | None:
    """The names from an option that may be repeated, or hold several with commas between them.

    A word that is itself one of the `known` names is not split.
    """
    if not words:
        return None
    whole = known() if any("," in word for word in words) else ()
    return [name for word in words for name in ([word] if word in whole else word.split(","))]


def only(words: Sequence[str] | None, flag: str) -> str | None:
    """The value of an option that may not be repeated, where all but the last would be lost."""
    if words and len(set(words)) > 1:
        raise UsageError(f"{flag} is given as {' and '.join(words)}; keep one")
    return words[0] if words else None


def by_default(group: Typer, listing: Callable[[bool, str | None, str | None], None]) -> None:
    """Have a group of commands list its subjects when it is given no command."""

    @group.callback(invoke_without_command=True)
    def _(
        context: Context, as_json: Json = False, url: Url = None, namespace: Namespace = None
    ) -> None:
        if context.invoked_subcommand is None:
            listing(as_json, url, namespace)
        else:
            context.default_map = {context.invoked_subcommand: context.params}


def use_store(registry: Registry, url: str | None, namespace: str | None) -> None:
    if url or namespace:
        registry.connect(url, namespace)


def app_without_code(url: str | None, namespace: str | None) -> App:
    if project := invocation.get().project:
        own = project.load()._registry
        return App(url or own.source, namespace or own.namespace, volatile=own.volatile)
    return App(url or os.environ.get("TREADLE_URL") or DefaultFile.of_command(), namespace)


@contextmanager
def existing_store(url: str | None, namespace: str | None) -> Iterator[App]:
    """An app with no jobs, on a store that must already exist; or else the project's own app."""
    if (project := invocation.get().project) and not (url or namespace):
        yield project.load()
        return
    with app_without_code(url, namespace) as app:
        app.connect(create=False)
        yield app
