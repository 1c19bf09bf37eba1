"""One job, run or step."""

import re

from starlette.requests import Request

from treadle.admin.jobs import look_up
from treadle.app.app import App
from treadle.client.handle import not_found
from treadle.client.runs import is_held
from treadle.client.status import Status, has_arguments, status_of
from treadle.client.why import explain
from treadle.dashboard.addresses import given, with_query
from treadle.dashboard.formats import around_ids
from treadle.dashboard.pages.limits import written
from treadle.dashboard.pages.outline import is_optional
from treadle.dashboard.pages.rows import brief
from treadle.dashboard.pages.run import steps_of
from treadle.dashboard.rendering import View
from treadle.model.records import Record
from treadle.model.states import Protection, State
from treadle.model.time import moment
from treadle.stores import Store

_MOST_LEVELS = 20
_START_OF_ID = "[0-9a-f]{8,25}"
"""A shorter one is more likely a number in some job's arguments, so it leads to the list."""


def show(app: App, request: Request) -> View:
    store = app.store
    job_id = look_up(store, request.path_params["id"]).id
    if not (found := store.get([job_id])):
        raise not_found(store, job_id)
    [record] = found
    above = _ancestors(record, store)
    now, job = moment(store.now()), status_of(record, store, {})
    data = {
        "now": now,
        "job": job,
        "culprit": _culprit(job),
        "why": (why := explain(store, record)),
        "held": why.stuck and is_held(store, record),
        # Nothing stops an undo.
        "cancellable": not (record.cancelling or record.protection == Protection.ALL),
        "above": [brief(run, store) for run in above],
        "levels_left_out": len(above) > 1 and above[1].parent != above[0].id,
        "optional": is_optional(record),
        "undoable": bool(record.protection),
        "abandoned": job.state is State.RUNNING
        and record.worker not in {worker.id for worker in app.workers()},
        "prepared": has_arguments(record),
        "checkpoint": job.checkpoint,
        "output": job.last_output,
        "gates": [written(gate.key) for gate in record.gates],
        "queue_paused": app.queue(record.queue).paused,
        "run": steps_of(record, store, request, now) if record.size else None,
    }
    return View("job.html", data)


def _ancestors(job: Record, store: Store) -> list[Record]:
    """The runs that it is in, outermost first. Of very many, the top one and the nearest."""
    nearest: list[Record] = []
    while job.parent and len(nearest) < _MOST_LEVELS and (found := store.get([job.parent])):
        nearest.insert(0, job := found[0])
    return (store.get([job.root]) if job.root else []) + nearest


def _culprit(run: Status) -> str | None:
    """The id of the step that a run's error came from, if its path leads there."""
    if not (run.state is State.FAILED and run.error and run.error.path):
        return None
    step = run
    for name in run.error.path.split("/"):
        if (inner := step.steps.get(name)) is None:
            return None
        step = inner
    return step.id


def find(app: App, request: Request) -> str:
    """Where the search box leads: to the one job whose id was typed or pasted, or to a list."""
    typed = given(request, "text") or ""
    # Whatever is around a whole id, as in a URL or a line of a log, is of no account.
    whole = around_ids(typed.lower())[1::2]
    ids = [job.id for job in app.store.endings(whole[:1], 0)]
    if not ids and re.fullmatch(_START_OF_ID, typed.lower()):
        ids = app.store.ids_starting(typed.lower(), 2)
    if len(ids) == 1:
        return f"/jobs/{ids[0]}"
    return with_query("/jobs", **{**request.query_params, "text": typed})
