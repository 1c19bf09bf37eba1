"""Each limit and its keys, and the other gates that are in use now."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.requests import Request

from treadle.admin.limit_usage import Limit
from treadle.app.app import App
from treadle.dashboard.addresses import given
from treadle.dashboard.pages.forecast import Durations, Forecast, forecast
from treadle.dashboard.pages.rows import PAGE_SIZE, Pager
from treadle.dashboard.rendering import View
from treadle.jobs.keys import as_typed
from treadle.model.gates import LIMIT_KINDS, GateKey
from treadle.model.queries import GateRecord
from treadle.model.states import State
from treadle.model.time import moment
from treadle.support.text import suggestion

_MOST_GATES_READ = 5000


@dataclass(slots=True)
class Group:
    """One limit, as far as this page shows it."""

    name: str
    keys: list[Limit] = field(default_factory=list)
    """All its keys that are in use, on any page."""
    rows: list[tuple[Limit, Forecast]] = field(default_factory=list)


def show(app: App, request: Request) -> View:
    store, search = app.store, given(request, "search")
    now, limits = moment(store.now()), app.limits.list()
    groups = {name: Group(name) for name in [*app.limits.names(), *(x.name for x in limits)]}
    for limit in limits:
        groups[limit.name].keys.append(limit)
    found = _entries(list(groups.values()), search)
    pager = Pager.of(request, len(found))
    shown = found[pager.start : pager.stop]

    holders = [job for _, limit in shown if limit for job in limit.holders[:1]]
    job_names, durations = {job.id: job.name for job in store.endings(holders, 0)}, Durations(store)
    for group, key in shown:
        if key:  # A limit is named after its job, unless it is shared.
            jobs = [key.name, *(job_names[job] for job in key.holders[:1] if job in job_names)]
            group.rows.append((key, forecast(key, durations.mean(key, jobs), now)))
    running = Counter[str]()
    for count in store.counts():
        running[count.queue] += count.jobs if count.state == State.RUNNING else 0
    data = {
        "now": now,
        "search": search,
        "groups": list({group.name: group for group, _ in shown}.values()),
        "pager": pager,
        "hint": suggestion(search, groups) if search and groups and not found else "",
        "unattended": not app.workers(),
        "blocks": _blocks(store.gates(None, _MOST_GATES_READ), search),
        "queues": [queue for queue in store.queues() if queue.concurrency],
        "running": running,
    }
    return View("limits.html", data)


def _entries(groups: Sequence[Group], search: str | None) -> list[tuple[Group, Limit | None]]:
    """A row for each key, or for a limit with none in use."""
    found: list[tuple[Group, Limit | None]] = []
    for group in groups:
        found += [(group, key) for key in group.keys if _matches(search, key.name, key.key_text)]
        if not group.keys and _matches(search, group.name, None):
            found.append((group, None))
    # Long backlogs come first. They are compared in powers of eight, so that rows seldom swap.
    if len(found) > PAGE_SIZE:
        found.sort(key=lambda entry: -(entry[1].waiting.bit_length() // 3) if entry[1] else 1)
    return found


def _blocks(gates: Sequence[GateRecord], search: str | None) -> list[tuple[GateKey, GateRecord]]:
    """Those of `current().limit(...)`, and the windows of `each`. Neither can be steered."""
    held = ((written(gate.key), gate) for gate in gates if gate.holders)
    others = ((key, gate) for key, gate in held if key.kind not in LIMIT_KINDS)
    found = [(key, gate) for key, gate in others if _matches(search, key.name, key.value)]
    return found[:PAGE_SIZE]


def written(gate_key: str) -> GateKey:
    """With its value as people write it, rather than as JSON."""
    key = GateKey.parse(gate_key)
    return key._replace(value=key.value and as_typed(key.value))


def _matches(search: str | None, name: str, key: str | None) -> bool:
    return (search or "").casefold() in f"{name} {key or ''}".casefold()
