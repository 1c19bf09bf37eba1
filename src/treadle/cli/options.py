"""The options that many commands take."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Context, Option, Typer

from treadle import App, UsageError

Url = Annotated[str | None, Option("--url", help="The store. Default: the app's, or $TREADLE_URL.")]
Namespace = Annotated[
    str | None, Option("--namespace", envvar="TREADLE_NAMESPACE", help="The store's namespace.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_UNITS = {
    "ms millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hr hour": 3600,
    "d day": 86_400,
    "w week": 604_800,
}
_SECONDS = {
    spelling: size
    for names, size in _UNITS.items()
    for name in names.split()
    for spelling in ([name] if len(name) == 1 else [name, f"{name}s"])
}


def duration(text: str, what: str) -> float:
    """Seconds, from text such as `90`, `1h30m` or `7 days`."""
    cleaned = text.strip().lower()
    parts = re.findall(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*", cleaned)
    well_formed = re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?\s*[a-z]+\s*)+", cleaned)
    if not well_formed or any(unit and unit not in _SECONDS for _, unit in parts):
        raise UsageError(
            f"{what} {text!r} is not a duration; give seconds, or as in 30m, 12h or 7d"
        )
    return sum(float(number) * _SECONDS.get(unit, 1) for number, unit in parts)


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


@contextmanager
def existing_store(url: str | None, namespace: str | None) -> Iterator[App]:
    """An app with no jobs, on a store that must already exist."""
    with App(url, namespace) as app:
        app.connect(create=False)
        yield app
