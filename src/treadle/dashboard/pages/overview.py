"""The front page: what needs attention, how work is flowing, the queues and the workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from starlette.requests import Request

from treadle.admin.backlog import longest_waiter
from treadle.app.app import App
from treadle.client.abridging import get_abridged
from treadle.dashboard.addresses import given
from treadle.dashboard.drawings.charts import PERIODS, chart
from treadle.dashboard.pages.alerts import alerts, true_counts
from treadle.dashboard.pages.names import last_hour, name_rows
from treadle.dashboard.pages.rows import Pager, brief
from treadle.dashboard.rendering import View
from treadle.model.queries import Count
from treadle.model.states import State, shown_state
from treadle.model.time import moment
from treadle.stores import Store
from treadle.support.text import choice

_FAILURES = 5
_BUSIEST = 8


@dataclass(slots=True)
class QueueRow:
    name: str
    paused: bool = False
    concurrency: int | None = None
    counts: Counter[State] = field(default_factory=Counter)
    oldest: str | None = None
    """The id of the queued job that has been due the longest."""
    waited: timedelta = timedelta()


def show(app: App, request: Request) -> View:
    store = app.store
    period = choice(given(request, "period") or "1h", PERIODS, "period")
    span, counts, now, workers = PERIODS[period], true_counts(app), store.now(), app.workers()
    queues = _queues(store, counts)
    for queue in queues if not workers else ():
        del queue.counts[State.RUNNING]  # Nothing runs them, as the alert says.
    pager = Pager.of(request, len(queues))
    shown = queues[pager.start : pager.stop]
    for queue in shown:
        if queue.counts[State.QUEUED] and (waiter := longest_waiter(store, queue.name)):
            queue.oldest, queue.waited = waiter.job.id, moment(now) - moment(waiter.since)
    activity, hour = store.activity(now - span.bars * span.step), last_hour(store, now)
    busiest = sorted(hour, key=lambda name: -hour[name].total())[:_BUSIEST]
    failed = get_abridged(store, store.last_finished(State.FAILED, _FAILURES))
    data = {
        "now": moment(now),
        "totals": sum((queue.counts for queue in queues), Counter[State]()),
        "alerts": alerts(app, counts, workers, [q.name for q in queues if q.paused], moment(now)),
        "period": period,
        "periods": PERIODS,
        "throughput": chart(activity, {State.SUCCEEDED, State.FAILED}, span, now),
        "failures": chart(activity, {State.FAILED, State.EXPIRED}, span, now),
        "queues": shown,
        "pager": pager,
        "names": name_rows(store, busiest, hour),
        "more_names": len(hour) > _BUSIEST,
        "workers": workers,
        "failed": [brief(record, store) for record in failed if record.state == State.FAILED],
    }
    return View("overview.html", data)


def _queues(store: Store, counts: Sequence[Count]) -> list[QueueRow]:
    """By name, so that no button moves under the pointer as the counts change."""
    rows = {queue.name: QueueRow(*queue) for queue in store.queues()}
    for count in counts:
        row = rows.setdefault(count.queue, QueueRow(count.queue))
        row.counts[shown_state(count.state)] += count.jobs
    return [rows[name] for name in sorted(rows)]
