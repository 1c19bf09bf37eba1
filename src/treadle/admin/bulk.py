"""Cancelling and redriving every job of a `Selection`, a bounded batch at a time."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import compress

from treadle.admin import finding
from treadle.admin.selection import Selection, job_query
from treadle.events.bus import announce
from treadle.model.failures import cancel_reason
from treadle.model.ids import new_id
from treadle.model.queries import Candidate, Scan
from treadle.model.records import Answer, ChangedMany
from treadle.model.states import FINISHED, REDRIVABLE, Phase, State, shown_state
from treadle.stores import Store
from treadle.support.errors import UsageError

BATCH = 500
_RUN_WEIGHT = 100
_PAUSE = 0.001
"""Seconds between batches, in which a worker that waits for a store's write lock can take it."""
_UNFINISHED = frozenset(State) - FINISHED


def to_cancel(selection: Selection) -> Selection:
    return targets(selection, "cancelled", _UNFINISHED, _UNFINISHED)


def to_redrive(selection: Selection) -> Selection:
    return targets(selection, "redriven", REDRIVABLE, [State.FAILED])


def targets(
    selection: Selection, done: str, possible: Collection[State], usual: Collection[State]
) -> Selection:
    """The top-level jobs that an action takes, oldest first. `usual` is for no state given."""
    if not selection.is_filtered:
        raise UsageError(
            f"with no filter, every job would be {done}; give one, such as a state, name or queue"
        )
    for state in map(shown_state, selection.query.states or ()):
        if state not in possible:
            raise UsageError(
                f"{state} jobs cannot be {done}; use one of: {', '.join(sorted(possible))}"
            )
    states = selection.query.states or job_query(usual, None, None).states
    return selection.where(states=states, top_level=True, oldest_first=True)


def last_position(store: Store, selection: Selection) -> int:
    """No job that the selection matches now comes after this position."""
    return store.scan(Scan(selection.query._replace(oldest_first=False, limit=1))).reached or 0


def cancel(
    store: Store, selection: Selection, reason: str | None = None, *, last: int | None = None
) -> Iterator[str]:
    """Yields the id of each job that it has cancelled, and works only as it is read.

    `last` is an earlier `last_position`, which leaves out the jobs that have arrived since.
    """
    why = cancel_reason(reason)
    return _each_once(
        store, to_cancel(selection), last, lambda ids: store.cancel_many(ids, new_id(), why)
    )


def redrive(
    store: Store, selection: Selection, restart: bool = False, *, last: int | None = None
) -> Iterator[str]:
    """As `cancel`, but yields the id of each job that it has redriven."""
    return _each_once(
        store,
        to_redrive(selection),
        last,
        lambda ids: store.redrive_many(ids, new_id(), restart=restart),
    )


def _each_once(
    store: Store, selection: Selection, last: int | None, change: Callable[[list[str]], ChangedMany]
) -> Iterator[str]:
    for ids in _batches(_present_jobs(store, selection, last)):
        answers, events = change(ids)
        announce(events)
        yield from compress(ids, [answer == Answer.DONE for answer in answers])
        time.sleep(_PAUSE)


def _present_jobs(store: Store, selection: Selection, last: int | None) -> Iterator[Candidate]:
    """Each match up to `last`, or to now. A job keeps its position whatever becomes of it, so one
    that fails again is not met again."""
    last = last_position(store, selection) if last is None else last
    for jobs, cursor in finding.steps(store, selection):
        yield from (job for job in jobs if job.position <= last)
        if cursor is None or int(cursor) >= last:
            return


def _batches(jobs: Iterable[Candidate]) -> Iterator[list[str]]:
    ids, weight = [], 0
    for job in jobs:
        ids.append(job.id)
        # A run that is under way may have any number of steps, which are cancelled with it.
        weight += _RUN_WEIGHT if job.phase == Phase.GATHER and job.finished_at is None else 1
        if weight >= BATCH:
            yield ids
            ids, weight = [], 0
    if ids:
        yield ids
