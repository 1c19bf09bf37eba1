"""Each job name's throughput, failure rate and typical duration, over the last hour."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from statistics import median_low

from starlette.requests import Request

from treadle.app.app import App
from treadle.dashboard.addresses import given
from treadle.dashboard.pages.rows import Pager
from treadle.dashboard.rendering import View
from treadle.model.queries import Query
from treadle.model.states import State
from treadle.model.time import HOUR, MINUTE, Micros
from treadle.stores import Store

_SAMPLED = 15


@dataclass(frozen=True, slots=True)
class NameRow:
    name: str
    finished: int
    """How many succeeded or failed in the last hour."""
    failed: int
    typical: timedelta | None


def show(app: App, request: Request) -> View:
    store, search = app.store, given(request, "search")
    hour = last_hour(store, store.now())
    known = {count.name for count in store.counts()} | hour.keys()
    found = sorted(name for name in known if (search or "").casefold() in name.casefold())
    pager = Pager.of(request, len(found))
    rows = name_rows(store, found[pager.start : pager.stop], hour)
    return View("names.html", {"search": search, "names": rows, "pager": pager})


def last_hour(store: Store, now: Micros) -> dict[str, Counter[str]]:
    """By name, how many jobs succeeded and failed in the minutes that the hour's chart shows."""
    names = defaultdict[str, Counter[str]](Counter)
    for name, state, jobs in store.activity_by_name(now - now % MINUTE - HOUR + MINUTE):
        if state in (State.SUCCEEDED, State.FAILED):
            names[name][state] = jobs
    return names


def name_rows(
    store: Store, names: Iterable[str], hour: Mapping[str, Counter[str]]
) -> list[NameRow]:
    ended = {name: hour.get(name, Counter()) for name in names}
    return [
        NameRow(name, counts.total(), counts[State.FAILED], _typical(store, name))
        for name, counts in ended.items()
    ]


def _typical(store: Store, name: str) -> timedelta | None:
    """The median of its newest successes. Reading a sample here costs workers nothing."""
    jobs = store.find(Query([State.SUCCEEDED], (name,), limit=_SAMPLED), largest=0).records
    lengths = [
        job.finished_at - job.started_at for job in jobs if job.finished_at and job.started_at
    ]
    return timedelta(microseconds=median_low(lengths)) if lengths else None
