"""The list of jobs, filtered and paged."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from starlette.requests import Request

from treadle.admin import finding
from treadle.admin.selection import Selection
from treadle.app.app import App
from treadle.client.abridging import get_abridged
from treadle.dashboard.addresses import given
from treadle.dashboard.bulk import offers
from treadle.dashboard.filters import Given, filters_of, selection_of
from treadle.dashboard.pages.alerts import true_counts
from treadle.dashboard.pages.names import last_hour, name_rows
from treadle.dashboard.pages.rows import PAGE_SIZE, brief, given_state
from treadle.dashboard.rendering import View
from treadle.jobs.options import load_stored
from treadle.model.queries import Count
from treadle.model.records import Record
from treadle.model.states import State, shown_state
from treadle.model.time import moment
from treadle.stores import Store
from treadle.support.errors import UsageError
from treadle.support.text import suggestion

_MOST_OFFERED = 200
_TIME_TO_SEARCH = 3.0
"""Seconds after which a search shows what it has, and offers to go on."""


def show(app: App, request: Request) -> View:
    store, filters, counts = app.store, filters_of(request), true_counts(app)
    now, name, queue = store.now(), filters["name"], filters["queue"]
    data: dict[str, Any] = {
        "now": moment(now),
        "text": filters["text"],
        "filters": filters,
        **known_values(counts),
        "paused": any(other.name == queue and other.paused for other in store.queues()),
    }
    try:
        selection = selection_of(filters)
        data |= listing(app, selection, request)
    except UsageError as error:  # It is told beside the form, where it can be put right.
        return View("jobs.html", data | {"problem": str(error), "state": None}, 400)
    by_id = [] if data["cursor"] else _by_start_of_id(store, filters["text"])
    listed = {job.id for job in data["jobs"]}
    data |= {
        "problem": None,
        "state": given_state(request),
        "jobs": [brief(job, store) for job in by_id if job.id not in listed] + data["jobs"],
        "totals": None if selection.needs_scan else _totals(counts, name, queue),
        "offers": offers(store, selection),
        "stats": name_rows(store, [name], last_hour(store, now)) if name and data["jobs"] else [],
        "hint": _hint(filters, counts),
    }
    return View("jobs.html", data)


def listing(app: App, selection: Selection, request: Request) -> dict[str, Any]:
    """One page of jobs, as the table of jobs and its pager need it."""
    store, cursor = app.store, given(request, "cursor")
    found = finding.page(store, selection, PAGE_SIZE, cursor, _TIME_TO_SEARCH)
    return {
        "jobs": [brief(record, store) for record in found.records],
        "ticks": {
            record.id: moment(tick)
            for record in found.records
            if (tick := load_stored(record.options).get("tick")) is not None
        },
        "workers": {worker.id for worker in app.workers()},
        "cursor": cursor,
        "older": found.cursor,
        "cut_short": bool(found.cursor) and selection.needs_scan and len(found.records) < PAGE_SIZE,
    }


def known_values(counts: Sequence[Count]) -> dict[str, list[str]]:
    """What the form of filters offers."""
    return {
        "names": sorted({count.name for count in counts})[:_MOST_OFFERED],
        "queues": sorted({count.queue for count in counts})[:_MOST_OFFERED],
    }


def _by_start_of_id(store: Store, text: str | None) -> list[Record]:
    if not (text and re.fullmatch(r"[0-9a-f]{4,25}(\.[0-9]{0,9})?", text.lower())):
        return []
    return get_abridged(store, store.ids_starting(text.lower(), PAGE_SIZE))


def _totals(counts: Sequence[Count], name: str | None, queue: str | None) -> Counter[State]:
    totals = Counter[State]()
    for count in counts:
        if name in (None, count.name) and queue in (None, count.queue):
            totals[shown_state(count.state)] += count.jobs
    return totals


def _hint(filters: Given, counts: Sequence[Count]) -> str | None:
    for what in ("name", "queue"):
        known = {getattr(count, what) for count in counts}
        if (value := filters[what]) and value not in known:
            return f"No job has the {what} {value!r}. {suggestion(value, known)}"
    if re.fullmatch(r"[\w.]+(Error|Exception)", filters["text"] or ""):
        return "The search box looks in arguments and messages. Give an error's class as a filter."
    return None
