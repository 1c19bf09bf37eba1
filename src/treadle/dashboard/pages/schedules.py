"""The schedules: when each fires next, and how its jobs went."""

from collections.abc import Sequence
from typing import Any

from starlette.requests import Request

from treadle.admin.selection import Selection
from treadle.app.app import App
from treadle.cron.expression import parse_stored
from treadle.cron.schedule import Schedule
from treadle.cron.schedules import undeclared
from treadle.dashboard.addresses import given
from treadle.dashboard.pages.jobs import listing
from treadle.dashboard.pages.rows import Pager
from treadle.dashboard.rendering import View
from treadle.model.states import shown_state
from treadle.model.time import moment


def show(app: App, request: Request) -> View:
    search = given(request, "search")
    wanted = (search or "").casefold()
    found = [s for s in app.schedules.list() if wanted in f"{s.name} {s.job}".casefold()]
    pager = Pager.of(request, len(found))
    shown = found[pager.start : pager.stop]
    data = {"search": search, "schedules": shown, "pager": pager}
    return View("schedules.html", data | _standing(app, shown))


def show_one(app: App, request: Request) -> View:
    schedule = app.schedules.get(request.query_params.get("name", ""))
    own_jobs = Selection.of(name=schedule.job, schedule=schedule.name, steps=False)
    in_words = parse_stored(schedule.cron, schedule.timezone).in_words()
    data = {"schedule": schedule, "in_words": in_words, "why": app.schedules.why(schedule.name)}
    return View(
        "schedule.html", data | _standing(app, [schedule]) | listing(app, own_jobs, request)
    )


def _standing(app: App, schedules: Sequence[Schedule]) -> dict[str, Any]:
    """How their last jobs went, and which of them will not fire."""
    store, workers = app.store, app.workers()
    now = moment(store.now())
    last_jobs = store.endings([s.last_job_id for s in schedules if s.last_job_id], 0)
    doubtful = [
        s.name
        for s in (schedules if workers else ())
        if s.next_run and (s.next_run < now or (s.declared and undeclared(s.name, workers)))
    ]
    return {
        "now": now,
        "states": {job.id: shown_state(job.state) for job in last_jobs},
        "stuck": {name: why for name in doubtful if (why := app.schedules.why(name)).stuck},
        "unattended": not workers,
    }
