"""The schedules: when each fires next, and how its last job went."""

from starlette.requests import Request

from treadle.app.app import App
from treadle.dashboard.pages.rows import Pager, given
from treadle.dashboard.rendering import View
from treadle.model.states import shown_state
from treadle.model.time import moment


def show(app: App, request: Request) -> View:
    store, search = app.store, given(request, "search")
    wanted = (search or "").casefold()
    found = [s for s in app.schedules.list() if wanted in f"{s.name} {s.job}".casefold()]
    pager = Pager.of(request, len(found))
    shown = found[pager.start : pager.stop]
    last_jobs = store.endings([s.last_job_id for s in shown if s.last_job_id])
    now = moment(store.now())
    overdue = [s.name for s in shown if s.next_run and s.next_run < now]
    data = {
        "now": now,
        "search": search,
        "schedules": shown,
        "pager": pager,
        "states": {job.id: shown_state(job.state) for job in last_jobs},
        "stuck": {name: why for name in overdue if (why := app.schedules.why(name)).stuck},
        "unattended": not app.workers(),
    }
    return View("schedules.html", data)
