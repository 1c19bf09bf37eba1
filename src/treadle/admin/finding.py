"""Going through the jobs of a `Selection`, in steps that each take a store only a moment."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treadle.admin.arguments import as_shown
from treadle.admin.matching import last_error
from treadle.admin.selection import Selection
from treadle.client.abridging import get_abridged, largest_among
from treadle.client.status import Status, status_of
from treadle.model.queries import Candidate, Listing
from treadle.model.states import State
from treadle.stores import Store

STEP = 2000
"""How many jobs a store looks at in one call."""


@dataclass(frozen=True, slots=True)
class ErrorGroup:
    """The jobs of one name whose last errors are of one class. See `app.jobs.errors`."""

    name: str
    type: str
    """The name of the error's class."""
    count: int
    latest: Status
    """The one that ended last."""


class Step(NamedTuple):
    """The matches among some jobs, and the cursor to go on from, which is `None` at the end."""

    jobs: Sequence[Candidate]
    cursor: str | None


class Tally(NamedTuple):
    jobs: int
    complete: bool
    """False if the time ran out, so that there may be more."""


class Errors(NamedTuple):
    groups: list[ErrorGroup]
    complete: bool


def steps(
    store: Store, selection: Selection, seconds: float | None = None, also: Sequence[str] = ()
) -> Iterator[Step]:
    """Every match, in the query's order. After `seconds`, it ends with the step that it is in."""
    deadline = None if seconds is None else time.monotonic() + seconds
    selection = selection.informed(store)
    scan = selection.where(limit=STEP).scan(store, also)
    while True:
        jobs, reached = store.scan(scan)
        jobs = as_shown(jobs, store)
        for test in selection.tests:
            jobs = [job for job in jobs if test.passes(job, store)]
        position = scan.stop if reached is None else reached
        cursor = None if position is None else str(position)
        yield Step(jobs, cursor)
        if cursor is None or (deadline is not None and time.monotonic() > deadline):
            return
        # A store reads a whole page from each group and merges them. Telling it to stop at twice
        # the distance that the last page covered keeps that cheap when there are many groups.
        start, stop = scan.query.cursor, None
        if reached is not None and start is not None:
            stop = max(0, reached + 2 * (reached - int(start)))
        scan = scan._replace(query=scan.query._replace(cursor=cursor), stop=stop)


def page(
    store: Store,
    selection: Selection,
    limit: int,
    cursor: str | None = None,
    seconds: float | None = None,
) -> Listing:
    """If the time runs out, the page is short, or empty, and its cursor goes on with the search."""
    selection = selection.where(limit=limit, cursor=cursor)
    if not selection.needs_scan:
        return store.find(selection.query, largest_among(limit))
    found: list[tuple[str, int]] = []
    for step in steps(store, selection, seconds):
        found += [(job.id, job.position) for job in step.jobs]
        cursor = step.cursor
        if len(found) > limit:
            cursor = str(found[limit - 1][1])
            break
    states = selection.query.states  # A job may have moved on since it was found.
    records = store.get([job_id for job_id, _ in found[:limit]], largest_among(limit))
    return Listing([job for job in records if not states or job.state in states], cursor)


def count(store: Store, selection: Selection, seconds: float | None = None) -> Tally:
    query = selection.query
    if not (selection.needs_scan or query.top_level):
        jobs = sum(
            group.jobs
            for group in store.counts()
            if group.state in (query.states or [group.state])
            and group.name in (query.names or [group.name])
            and group.queue in (query.queues or [group.queue])
        )
        return Tally(jobs, True)
    tally = Tally(0, False)
    for step in steps(store, selection, seconds):
        tally = Tally(tally.jobs + len(step.jobs), step.cursor is None)
    return tally


def errors(store: Store, selection: Selection, seconds: float | None = None) -> Errors:
    """The largest group first. With no state in the selection, it takes failed jobs."""
    selection = selection.where(states=selection.query.states or [State.FAILED])
    counts = Counter[tuple[str, str]]()
    latest: dict[tuple[str, str], tuple[int, int, str]] = {}
    complete = False
    for step in steps(store, selection, seconds, also=["error"]):
        complete = step.cursor is None
        for job in step.jobs:
            if error := last_error(job):
                group, ending = (job.name, error.type), (job.finished_at or 0, job.position, job.id)
                counts[group] += 1
                latest[group] = max(ending, latest.get(group, ending))
    ids = [job_id for *_, job_id in latest.values()]
    records = {job.id: job for job in get_abridged(store, ids)}
    groups = [
        ErrorGroup(*group, jobs, status_of(record, store, {}))
        for group, jobs in counts.most_common()
        if (record := records.get(latest[group][2]))  # It may have been deleted since.
    ]
    return Errors(groups, complete)
