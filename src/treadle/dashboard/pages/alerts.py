"""What the front page warns of: jobs that will not start until somebody acts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta

from treadle.admin import finding
from treadle.admin.backlog import counts_when_due
from treadle.admin.clues import clue
from treadle.admin.matching import Test
from treadle.admin.selection import Selection
from treadle.app.app import App
from treadle.client.why import Why, explain
from treadle.client.workers import WorkerInfo
from treadle.jobs.spec import without_each
from treadle.model.gates import FOREVER, split_target
from treadle.model.queries import Candidate, Count, Query
from treadle.model.states import Kind, State
from treadle.model.time import moment
from treadle.stores import Store
from treadle.workflows.plans import Plan

_MOST_EXPLAINED = 5
_TIME_TO_SEARCH = 0.05
_SILENT_AFTER = timedelta(seconds=5)
"""A worker's heart beats every second, but its lease may last far longer."""


@dataclass(frozen=True, slots=True)
class Alerts:
    abandoned: int
    """How many jobs count as running, though no worker is alive."""
    silent: Sequence[WorkerInfo]
    paused: Sequence[str]
    paused_limits: Sequence[str]
    """The names of limits of which some key is paused until it is resumed."""
    triggers: Sequence[str]
    """The triggers that no live worker declares, though some workers are alive."""
    held: Sequence[Candidate]
    """Runs that are held, among the newest jobs that wait on steps."""
    stuck: Sequence[tuple[str, Why]]
    """For each of the first queues that no worker serves, the id of a job and its reason."""
    unserved: Sequence[str]
    """The other such queues."""

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) for field in fields(self))


def alerts(
    app: App,
    counts: Sequence[Count],
    workers: Sequence[WorkerInfo],
    paused: Sequence[str],
    now: datetime,
) -> Alerts:
    store = app.store
    running = sum(count.jobs for count in counts if count.state == State.RUNNING)
    unserved = _unserved([count for count in counts if count.queue not in paused], workers)
    firsts = [
        job
        for queue, name, *_ in unserved[:_MOST_EXPLAINED]
        for job in store.find(
            Query([State.QUEUED], (name,), (queue,), oldest_first=True, limit=1)
        ).records
    ]
    settings = store.limit_settings(None)
    undeclared = [x.name for x in app.triggers.list() if not x.workers] if workers else []
    return Alerts(
        0 if workers else running,
        [worker for worker in workers if is_silent(worker, now)],
        paused,
        sorted({split_target(x.target)[0] for x in settings if x.paused_until == FOREVER}),
        undeclared,
        _held(store),
        [(job.id, why) for job in firsts if (why := explain(store, job)).stuck],
        [count.queue for count in unserved[_MOST_EXPLAINED:]],
    )


def true_counts(app: App) -> list[Count]:
    """While no worker is heard from, nothing else would queue the jobs that fall due."""
    now = moment(app.store.now())
    unattended = all(is_silent(worker, now) for worker in app.workers())
    return counts_when_due(app.store) if unattended else app.store.counts()


def is_silent(worker: WorkerInfo, now: datetime) -> bool:
    return now - worker.seen_at > _SILENT_AFTER and not worker.starved


def _held(store: Store) -> list[Candidate]:
    def is_held(job: Candidate, _: Store) -> bool:
        return job.kind == Kind.WORKFLOW and bool(Plan.load(job.plan).held)

    waiting = Selection(Query([State.WAITING]), [Test(is_held, ["plan"], [clue('"held":"')])])
    return [job for step in finding.steps(store, waiting, _TIME_TO_SEARCH) for job in step.jobs]


def _unserved(counts: Sequence[Count], workers: Sequence[WorkerInfo]) -> list[Count]:
    """For each queue with queued jobs that no worker takes, the name that has most of them."""
    claiming = [worker for worker in workers if not worker.paused]
    queues = defaultdict(list)
    for count in counts:
        if count.state == State.QUEUED and not any(
            worker.serves(count.queue) and worker.knows(without_each(count.name))
            for worker in claiming
        ):
            queues[count.queue].append(count)
    return [max(queues[name], key=lambda count: count.jobs) for name in sorted(queues)]
