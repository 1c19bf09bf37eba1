"""The backlog, for the dashboard and for metrics: what is due, and what has waited longest."""

from typing import NamedTuple

from treadle.events.bus import announce
from treadle.model.queries import Count, Query
from treadle.model.records import Record
from treadle.model.states import RETRYING, State
from treadle.model.time import Micros
from treadle.stores import Store

_FIRST_IN_LINE = 20
_MOST_ROUNDS = 50


class Waiter(NamedTuple):
    job: Record
    since: Micros


def counts_when_due(store: Store) -> list[Count]:
    """The counts, once the jobs that are due have been queued, as only a live worker would do."""
    delayed = None
    for _ in range(_MOST_ROUNDS):  # Each round queues a bounded number.
        announce(store.fire_timers())
        counts, before = store.counts(), delayed
        delayed = sum(count.jobs for count in counts if count.state in (State.SCHEDULED, RETRYING))
        if not delayed or (before is not None and delayed >= before):
            break
    return counts


def longest_waiter(store: Store, queue: str) -> Waiter | None:
    """The queued job that has been due the longest.

    That is not the first to have arrived, if that one was delayed, retried or redriven. But no job
    is due before it arrives, so the first few usually settle it without reading the whole backlog.
    """
    found = store.find(
        Query([State.QUEUED], None, (queue,), oldest_first=True, limit=_FIRST_IN_LINE), largest=0
    )
    jobs = list(found.records)
    settled = jobs and min(map(_due_since, jobs)) <= jobs[-1].enqueued_at
    if found.cursor and not settled and (longest := store.longest_waiting(queue)):
        jobs += store.get([longest], largest=0)
    job = min(jobs, key=_due_since, default=None)
    return Waiter(job, _due_since(job)) if job else None


def _due_since(job: Record) -> Micros:
    return max(job.run_at, job.enqueued_at)
