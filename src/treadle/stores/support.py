"""What the stores have in common besides their contract."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from treadle.model.exchanges import ClaimOutcome
from treadle.model.records import EventEntry, Expansion, NewJob, Receipt, StoredEvent
from treadle.model.time import Micros
from treadle.stores.contract import FORMAT
from treadle.stores.transfer import TICKETS
from treadle.support.errors import (
    CursorExpired,
    FormatTooNew,
    HalfCopied,
    StoreUnavailable,
    UsageError,
)


def sources(package: str, folder: str) -> Iterator[tuple[str, str]]:
    """The name and text of each file in a folder of SQL or Lua, in order of name."""
    for file in sorted(files(package).joinpath(folder).iterdir(), key=lambda file: file.name):
        if file.is_file():
            yield file.name.partition(".")[0], file.read_text(encoding="utf-8")


def receipts_for(jobs: Sequence[NewJob], merged: Iterable[tuple[int, str]]) -> list[Receipt]:
    """`merged` has the position of each job whose unique key was held, and the holder's id."""
    receipts = [Receipt(job.id, True) for job in jobs]
    for position, holder in merged:
        receipts[position] = Receipt(holder, False)
    return receipts


def dependents_of(expansion: Expansion) -> tuple[list[list[int]], dict[int, list[int]]]:
    """The positions of the new steps that wait for each new step, and for some earlier ones."""
    dependents: list[list[int]] = [[] for _ in expansion.steps]
    of_earlier: dict[int, list[int]] = {}
    first = expansion.first
    for position, step in enumerate(expansion.steps, first):
        for upstream in step.upstreams:
            if upstream >= first:
                dependents[upstream - first].append(position)
            else:
                of_earlier.setdefault(upstream, []).append(position)
    return dependents, of_earlier


def entries_of(
    batch: int, time: Micros, skipped: int, events: Iterable[StoredEvent], prefix: str = ""
) -> list[EventEntry]:
    """Give cursors to the events of a batch that follow its first `skipped`.

    A cursor is the prefix, then the number of the next event's batch and its place in that.
    """
    entries = [
        EventEntry(f"{prefix}{batch}-{place}", time, event)
        for place, event in enumerate(events, skipped + 1)
    ]
    if entries:
        entries[-1] = entries[-1]._replace(cursor=f"{prefix}{batch + 1}-0")
    return entries


def batch_of(cursor: str) -> int:
    """The number of the batch that a cursor reads next, in a store that commits them in order."""
    return int(cursor.partition("-")[0])


def not_a_connection(given: object) -> UsageError:
    return UsageError(
        f"connection= is a {type(given).__name__}; give a connection of psycopg, asyncpg, "
        "SQLAlchemy or Django, or a SQLAlchemy session, not a pool, an engine or a cursor"
    )


def position_of(cursor: str | None) -> int | None:
    """The place in the order of arrival that a page's cursor stands for."""
    if cursor is not None and not (isinstance(cursor, str) and re.fullmatch("[0-9]{1,14}", cursor)):
        raise bad_cursor(cursor)
    return None if cursor is None else int(cursor)


def bad_cursor(cursor: object) -> UsageError:
    return UsageError(f"{cursor!r} is not a cursor of this store; pass one that it gave, unchanged")


def not_created(location: str, namespace: str) -> StoreUnavailable:
    return StoreUnavailable(
        f"there is no Treadle store at {location} (namespace {namespace!r}); "
        "check the URL and the namespace, or create one with `treadle migrate`"
    )


def too_new(location: str, found: int) -> FormatTooNew:
    """The error for a store whose version is a later format, or the ticket of a copy."""
    if found // TICKETS == FORMAT:
        error = HalfCopied(
            f"the store at {location} is only half copied; wait for `treadle copy` to finish, "
            "or if that was interrupted, run the copy again"
        )
        error.ticket = found
        return error
    return FormatTooNew(
        f"the store at {location} has format version {found}, newer than version {FORMAT} "
        "that this Treadle knows; upgrade Treadle"
    )


def cursor_expired(cursor: str) -> CursorExpired:
    return CursorExpired(
        f"the events after cursor {cursor!r} are gone, as events are kept for an hour; "
        "start a feed without it, and then look for what you missed with app.jobs.list(). "
        "Save `feed.cursor`, which moves on even while no event matches"
    )


def short_success(outcome: ClaimOutcome) -> tuple[object, ...]:
    """A successful outcome as a plain tuple, without the later fields that a success ignores."""
    report = (outcome.id, outcome.token, "succeeded", outcome.result, outcome.error)
    return (*report, 0, None, outcome.payload) if outcome.payload else report
