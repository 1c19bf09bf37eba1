"""`treadle copy`."""

import time
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Context, Option

from treadle import UsageError
from treadle.admin.copying import copy_store, described
from treadle.cli.options import Json, Namespace, app_without_code, existing_store
from treadle.cli.output import note, report
from treadle.stores import with_known_password

_TELL_EVERY = 2.0
"""Seconds between two lines of progress."""


def copy(
    context: Context,
    from_url: Annotated[
        str, Argument(help="The store to copy. Stop its workers and producers first.")
    ],
    to_url: Annotated[str, Argument(help="An empty store. It is created if need be.")],
    namespace: Namespace = None,
    to_namespace: Annotated[
        str | None, Option(help="The target's namespace. Default: the same as the source's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy one namespace of a store into another store, of any kind.

    The source is left as it was, except that one of an older format is migrated, as by any command.
    An interrupted copy can be run again.
    """
    if context.args:
        raise UsageError("copy takes two URLs, and was given more; quote a URL that has spaces")
    with (
        existing_store(with_known_password(from_url), namespace) as source,
        app_without_code(with_known_password(to_url), to_namespace or namespace) as target,
    ):
        if not target.store.address:
            raise UsageError("a store in memory ends with this command; copy to a file or a server")
        copied = copy_store(source.store, target.store, _Progress())
        old, new = source.store, target.store
    for warning in copied.warnings:
        note(warning)
    text = (
        f"Copied {copied.jobs:,} job{'s' * (copied.jobs != 1)} "
        f"from {described(old)} to {described(new)}. The counts agree.\n"
        "Change over every worker and producer: a worker on the source would run the jobs again."
    )
    ends = {
        "from": old.location,
        "namespace": old.namespace,
        "to": new.location,
        "to_namespace": new.namespace,
    }
    report(as_json, ends | asdict(copied), text)


class _Progress:
    """Prints the start and the end of each stage, and a line now and then between them."""

    def __init__(self) -> None:
        self._told_at = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done in (0, total) or time.monotonic() > self._told_at + _TELL_EVERY:
            self._told_at = time.monotonic()
            note(f"{stage.capitalize()}: {done:,} of {total:,} jobs")
