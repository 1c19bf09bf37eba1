"""Redriving or cancelling every job of a filtered list: the question, and then the action."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from starlette.requests import Request

from treadle.admin import bulk, finding
from treadle.admin.selection import Selection
from treadle.app.app import App
from treadle.dashboard.addresses import given, way_back, with_query
from treadle.dashboard.filters import filters_of, selection_of
from treadle.dashboard.pages.rows import brief
from treadle.dashboard.rendering import Done, View
from treadle.model.time import moment
from treadle.stores import Store
from treadle.support.errors import UsageError
from treadle.support.text import counted

_SHOWN = 5
_TIME_TO_OFFER, _TIME_TO_ASK = 0.05, 10.0
"""Seconds to count for: under a list, which must stay quick, and for the question."""


class Verb(NamedTuple):
    name: str
    past: str
    targets: Callable[[Selection], Selection]
    apply: Callable[[Store, Selection, str | None, int], Iterator[str]]


REDRIVE = Verb(
    "redrive",
    "Redrove",
    bulk.to_redrive,
    lambda store, selection, _, last: bulk.redrive(store, selection, last=last),
)
CANCEL = Verb(
    "cancel",
    "Cancelled",
    bulk.to_cancel,
    lambda store, selection, reason, last: bulk.cancel(store, selection, reason, last=last),
)


def offers(store: Store, selection: Selection) -> dict[str, finding.Tally]:
    """The actions that may apply to a list, and how many jobs each would take."""
    tallies = {}
    for verb in (CANCEL, REDRIVE):
        with suppress(UsageError):  # The list has no filter, or a state that the action refuses.
            tallies[verb.name] = finding.count(store, verb.targets(selection), _TIME_TO_OFFER)
    return {name: tally for name, tally in tallies.items() if tally.jobs or not tally.complete}


def ask(verb: Verb, app: App, request: Request) -> View:
    store, filters = app.store, filters_of(request)
    now = moment(store.now())
    targets = verb.targets(selection_of(filters))
    last = bulk.last_position(store, targets)
    first = finding.page(store, targets, _SHOWN, seconds=_TIME_TO_ASK).records
    data = {
        "now": now,
        "verb": verb.name,
        "filters": filters,
        "tally": finding.count(store, targets, _TIME_TO_ASK),
        "until": (now + timedelta(microseconds=1)).isoformat(),
        "last": str(last),  # As text, since an address leaves out a 0.
        "jobs": [brief(record, store) for record in first],
        "back": way_back(request) or with_query("/jobs", **filters),
    }
    return View("bulk.html", data, live=False)


def act(verb: Verb, app: App, request: Request) -> Done:
    """Jobs that were enqueued since the question was asked are left alone.

    Their position tells them apart within one tick of a coarse clock. Their time does so where they
    have taken the position of a deleted job.
    """
    filters = filters_of(request)
    verb.targets(selection_of(filters))  # `until` alone must not pass for a filter.
    try:
        until = datetime.fromisoformat(given(request, "until") or "")
        last = int(given(request, "last") or "")
    except ValueError:
        raise UsageError(
            "this action must be confirmed; open its list and choose it there"
        ) from None
    changed = verb.apply(app.store, selection_of(filters, until), given(request, "reason"), last)
    message = f"{verb.past} {counted(sum(1 for _ in changed), 'job')}."
    return Done(message, with_query("/jobs", **filters))
