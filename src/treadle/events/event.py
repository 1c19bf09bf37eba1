"""The event, and how a store's events become events."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import filter as matching
from functools import cache
from typing import Any

from pydantic_core import CoreSchema, core_schema, from_json

from treadle.model.failures import error_of, load_error
from treadle.model.gates import ALL_KEYS, end_of_pause, key_value, split_target
from treadle.model.records import StoredEvent
from treadle.model.states import Kind
from treadle.support.documents import as_json
from treadle.support.errors import ErrorInfo, UsageError

TYPES = (
    "job.enqueued", "job.started", "job.progress", "job.retrying", "job.snoozed", "job.released",
    "job.succeeded", "job.failed", "job.cancelled", "job.expired", "job.skipped",
    "workflow.started", "workflow.succeeded", "workflow.failed", "workflow.held",
    "schedule.created", "schedule.updated", "schedule.removed", "schedule.paused",
    "schedule.resumed", "schedule.triggered", "schedule.fired", "schedule.skipped",
    "limit.reached", "limit.acquired", "limit.released", "limit.paused", "limit.resumed",
    "span",
)  # fmt: skip
CHANNELS = {
    "info": ("job.succeeded", "workflow.succeeded"),
    "warn": ("job.retrying",),
    "error": ("job.failed", "job.expired", "workflow.failed", "workflow.held"),
    "all": TYPES,
}
ROUTINE = frozenset({"job.started", "job.succeeded"})
"""A worker asks its store for these only if something in its process wants them."""
CALLBACK_TYPES = {
    "on_success": ("job.succeeded", "workflow.succeeded"),
    "on_retry": ("job.retrying",),
    "on_fail": ("job.failed", "job.expired", "workflow.failed"),
}

_EACH, _WORKFLOW = Kind.EACH, Kind.WORKFLOW  # Looking up an enum's member takes as long as a call.
_JOB_TYPES = {name.removeprefix("job."): name for name in TYPES} | {"limited": "limit.reached"}
_RUN_TYPES = _JOB_TYPES | {name.removeprefix("workflow."): name for name in TYPES}
_OF_SETTINGS = frozenset({"limit.paused", "limit.resumed"})
_WITH_ERROR = frozenset({"retrying", "failed", "expired"})


@dataclass(slots=True)
class Event:
    """Something that happened to a job, a run, a schedule or a limit.

    `type` is a name such as `job.failed`. `data` depends on it: a failure has `error`, progress
    has `completed` and `total`, and a cancellation has `reason`.
    """

    type: str
    time: datetime
    job_id: str | None
    name: str
    attempt: int = 0
    run_id: str | None = None
    """The top-level run that the job is, or belongs to."""
    cursor: str | None = field(default=None, compare=False)
    """For `app.events(after=...)`. Only events that were read from the store have one.

    Two readers may get different cursors for one event, so equality leaves it out.
    """
    data: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: object, handler: Callable[[object], CoreSchema]
    ) -> CoreSchema:
        """As a job's argument, an event keeps its error as an `ErrorInfo`."""
        return core_schema.no_info_after_validator_function(_with_error_info, handler(source))


def _with_error_info(event: Event) -> Event:
    error = event.data.get("error")
    if isinstance(error, dict) and stored_as(event.type) & _WITH_ERROR:
        return replace(event, data=event.data | {"error": load_error(as_json(error))})
    return event


def callback_name(option: str, job: str) -> str:
    """The name of the job that calls a callback, such as `on_fail(billing.charge)`."""
    return f"{option}({job})"


def split_callback_name(name: str) -> tuple[str, str] | None:
    """The option and the job in what `callback_name` gave; `None` for any other name."""
    option, _, job = name.partition("(")
    return (option, job[:-1]) if option in CALLBACK_TYPES and job.endswith(")") else None


@cache
def stored_as(type: str) -> frozenset[str]:
    """Each `what` that an event of this type may have in a store."""
    pairs = [*_JOB_TYPES.items(), *_RUN_TYPES.items(), (type, type)]
    return frozenset(what for what, its_type in pairs if its_type == type)


def type_of(stored: StoredEvent) -> str | None:
    """`None` for the node of an `each`, whose items are the jobs that users know, and for the job
    of a callback unless it has failed."""
    what, kind, name = stored.what, stored.kind, stored.name
    if kind == _EACH or ("(" in name and what != "failed" and split_callback_name(name)):
        return None
    return (_RUN_TYPES if kind == _WORKFLOW else _JOB_TYPES).get(what, what)


def event_of(stored: StoredEvent, type: str, time: datetime, cursor: str | None = None) -> Event:
    what, kind, job_id, name, attempt, root, reason, document = stored
    data: dict[str, Any] = {}
    if what in _WITH_ERROR:
        data["error"] = error_of(what, reason, document)
    elif what in _OF_SETTINGS:
        name, value = split_target(name)
        data = {"key": None if value == ALL_KEYS else key_value(value), "reason": reason}
        if document:
            data["until"] = end_of_pause(int(document))
    elif document:
        data = from_json(document)
        if what == "workflow.held":  # Every event on the "error" channel has an error.
            data["error"] = ErrorInfo("Held", f"{data['line']}: {data['difference']}")
    elif reason:
        data["key" if what == "limited" else "reason"] = reason.strip()
    run_id = root or (job_id if kind == Kind.WORKFLOW else None)
    return Event(type, time, job_id, name, attempt, run_id, cursor, data)


def selected(filters: Iterable[str]) -> frozenset[str]:
    """The types that these types, globs and channels select. No filter selects them all."""
    types: set[str] = set()
    for given in filters:
        cleaned = given.strip().lower() if isinstance(given, str) else ""
        if not (found := CHANNELS.get(cleaned) or matching(TYPES, cleaned)):
            raise UsageError(
                f"the filter {given!r} matches no event; use a channel ({', '.join(CHANNELS)}), "
                f"a glob such as 'job.*', or a type: {', '.join(TYPES)}"
            )
        types.update(found)
    return frozenset(types or TYPES)
