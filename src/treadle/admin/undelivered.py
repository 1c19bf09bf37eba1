"""Copying the events that triggers have yet to read, and translating the triggers' cursors.

A cursor means nothing in another store. So the events after the cursor that is furthest behind are
stored in the target, in order. Each group of triggers gets the target's cursor of the moment when
just as many events are still to come as that group has left to read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from treadle.model.records import EventEntry
from treadle.stores import Store
from treadle.stores.transfer import PAGE_ROWS, Moment, Transfer, paged
from treadle.support.errors import CursorExpired, FormatTooNew, TreadleError, UsageError
from treadle.triggers.roster import Roster


@dataclass(slots=True)
class Undelivered:
    cursors: dict[str, list[str]] = field(default_factory=dict)
    """For the target's roster."""
    events: int = 0
    warnings: list[str] = field(default_factory=list)


class _Unread(NamedTuple):
    """What one group of triggers has left to read."""

    events: int
    fingerprint: int
    cursor: str
    triggers: list[str]


def copy_undelivered(
    roster: Roster, source: Store, target: Store, transfer: Transfer
) -> Undelivered:
    copied, end = Undelivered(), source.events(None, 0)[1]
    groups = []
    for cursor, triggers in roster.cursors.items():
        try:
            groups.append(_unread(source, cursor, end, triggers))
        except FormatTooNew:
            raise
        except (CursorExpired, UsageError):  # A worker would say the same of the source.
            groups.append(_Unread(0, 0, end, triggers))
            copied.warnings.append(
                "The source has been restored or has lost events, so these triggers go on from "
                f"now: {', '.join(triggers)}."
            )
    if not groups:
        return copied
    groups.sort(reverse=True)
    copied.events, fingerprint, furthest_behind, _ = groups[0]
    entries, left = _entries(source, furthest_behind, end), copied.events
    for group in groups:
        fingerprint -= _store(transfer, islice(entries, left - group.events))
        if fingerprint != group.fingerprint:
            # On PostgreSQL, two readers may see the same events in different orders.
            raise TreadleError(
                f"the triggers {', '.join(group.triggers)} have read the source's events in "
                "another order than the rest; run a worker on the source until they have caught "
                "up, or drop them with `treadle triggers remove`, and run the copy again"
            )
        left, cursor = group.events, target.events(None, 0)[1]
        copied.cursors[cursor] = sorted([*copied.cursors.get(cursor, ()), *group.triggers])
    _store(transfer, entries)
    return copied


def _store(transfer: Transfer, entries: Iterator[EventEntry]) -> int:
    """Returns their fingerprint."""
    fingerprint = 0
    for page in paged(entries, lambda entry: len(entry.event.data or "")):
        moments = groupby(page, attrgetter("time"))
        transfer.add([Moment(time, [entry.event for entry in some]) for time, some in moments])
        fingerprint += sum(map(_fingerprint, page))
    return fingerprint


def _unread(source: Store, cursor: str, end: str, triggers: list[str]) -> _Unread:
    events = fingerprint = 0
    for entry in _entries(source, cursor, end):
        events, fingerprint = events + 1, fingerprint + _fingerprint(entry)
    return _Unread(events, fingerprint, cursor, triggers)


def _entries(source: Store, cursor: str, end: str) -> Iterator[EventEntry]:
    while cursor != end:
        page, cursor = source.events(cursor, PAGE_ROWS, end)
        yield from page


def _fingerprint(entry: EventEntry) -> int:
    return hash((entry.time, entry.event))
