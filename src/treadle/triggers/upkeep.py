"""What triggers keep from being cleaned up, and dropping those that no code declares any more."""

import math

from treadle.client.workers import live_workers
from treadle.events.event import split_callback_name
from treadle.events.logs import logger
from treadle.model.queries import Query
from treadle.model.states import FINISHED, RETRYING, State
from treadle.model.time import MINUTE, SECOND, Micros
from treadle.stores import Store
from treadle.support.errors import CursorExpired, UsageError
from treadle.triggers.roster import Roster

_MARGIN = 2 * SECOND
"""For the time between working out an age and pruning by it."""


def drop_absent(store: Store, retention: Micros | None, running_since: Micros) -> Roster:
    """Count the time for which workers have run without each trigger, and drop any that reaches
    the retention. Time in which no worker ran does not count. Returns the roster."""
    while (roster := Roster.load(store)).cursors:
        absent = roster.names().difference(*(worker.triggers for worker in live_workers(store)))
        if not (absent or roster.absences):
            break
        now = store.now()
        # Pruners come at least twice a minute. A longer gap was an outage or a suspension.
        passed = min(max(0, now - max(roster.counted_at, running_since)), MINUTE)
        earlier, roster.counted_at = roster.absences, now
        roster.absences = {x: earlier[x] + passed if x in earlier else 0 for x in sorted(absent)}
        limit = math.inf if retention is None else retention
        dropped = [name for name, absence in roster.absences.items() if absence >= limit]
        for name in dropped:
            roster.drop(name)
        if roster.save(store):
            for name in dropped:
                logger.warning("the trigger %s is dropped, as no worker declares it any more", name)
            break
    return roster


def oldest_unread(store: Store, cursor: str) -> Micros | None:
    """The time of the first event after the cursor."""
    try:
        entries, _ = store.events(cursor, 1)
    except (CursorExpired, UsageError):  # The next delivery says so, and goes on from then.
        return None
    return entries[0].time if entries else None


def age_of_needed_results(store: Store, roster: Roster) -> Micros:
    """Jobs that ended less than this long ago may have a result that a callback has yet to get."""
    names = tuple(name for name in roster.names() if _takes_result(name))
    if not names:
        return 0
    now = store.now()
    cursors = (cursor for cursor, group in roster.cursors.items() if any(map(_takes_result, group)))
    times = [oldest_unread(store, cursor) for cursor in cursors]
    unfinished = [RETRYING, *(state for state in State if state not in FINISHED)]
    waiting = store.find(Query(unfinished, names, oldest_first=True, limit=1)).records
    times += [job.run_at for job in waiting]
    return now - min([now, *filter(None, times)]) + _MARGIN


def _takes_result(name: str) -> bool:
    parts = split_callback_name(name)
    return bool(parts and parts[0] == "on_success")
