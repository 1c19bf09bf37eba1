"""A schedule as it is stored, and the rules by which it changes. Nothing here does I/O.

Every change is a compare-and-set on the stored revision, with the jobs that it enqueues. So any
number of workers may try to fire one tick, and exactly one does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice, takewhile
from typing import Any, Literal, Self, TypedDict

from pydantic_core import from_json

from treadle.client.calls import Call
from treadle.cron.expression import Timing, parse, parse_stored
from treadle.events.logs import logger
from treadle.jobs.options import load_stored
from treadle.jobs.spec import Spec
from treadle.model.documents import DocumentChange, DocumentRecord
from treadle.model.ids import new_id
from treadle.model.records import Gate, NewJob, StoredEvent
from treadle.model.states import FINISHED, REDRIVABLE
from treadle.model.time import Micros, moment
from treadle.support.documents import as_json, load_document
from treadle.support.errors import UsageError
from treadle.support.text import check_options, checked_name, choice

MOST_CAUGHT_UP = 1000
_MOST_COUNTED = 20_000
_MOST_WATCHED = 100
SCHEDULE = "schedule"
"""The kind of document that a schedule is stored as."""
_PLACING = {"queue": "default", "priority": 0, "expires_in": None}
"""The options of a job's decorator that are stored with each call of it, and their defaults."""
_STORED = (
    "definition", "declared_by", "paused", "next_run", "last_run", "last_job", "skipped", "watched",
)  # fmt: skip
"""The fields of an `Entry` that its document has."""


class ScheduleOptions(TypedDict, total=False):
    """The options of a schedule. `App.schedule` describes each."""

    name: str
    timezone: str
    paused: bool
    overlap: Literal["allow", "skip"]
    catch_up: Literal["latest", "all", "none"]


@dataclass(frozen=True, slots=True)
class Definition:
    name: str
    cron: str
    timezone: str
    overlap: str
    catch_up: str
    paused: bool | None
    """The option as declared. It is applied only when it changes, so that an operator's pause or
    resume survives a redeploy."""
    job: NewJob
    chosen: list[str]
    """The options that the call set with `using`. The others follow the job's code."""

    @classmethod
    def of(cls, expression: str, call: Call[Any], options: ScheduleOptions) -> Self:
        check_options(options, ScheduleOptions.__annotations__, "a schedule")
        if not isinstance(call, Call):
            raise UsageError(f"a schedule needs a call, not {call!r}; write job.bind(...)")
        settings = call._settings
        if settings.delay or settings.at or settings.idempotency_key or settings.connection:
            raise UsageError(
                f"{call._spec.name}: each tick is due at its own time and is its own job; "
                "leave out delay, at, idempotency_key and connection"
            )
        if (paused := options.get("paused")) not in (None, True, False):
            raise UsageError(f"paused={paused!r} is not allowed; give True or False")
        cron = parse(expression, options.get("timezone", "UTC"))
        return cls(
            checked_name(options.get("name", call._spec.name), "name"),
            cron.expression,
            cron.zone.key,
            choice(options.get("overlap", "allow"), ("allow", "skip"), "overlap"),
            choice(options.get("catch_up", "latest"), ("latest", "all", "none"), "catch_up"),
            paused,
            call._new_job(merged=False)._replace(id=""),
            sorted(settings.chosen & _PLACING.keys()),
        )

    def following(self, spec: Spec) -> Self:
        """With the queue, priority, expiry and limits that the job's code has today."""
        own = spec.settings
        job = self.job._replace(
            kind=spec.kind, queue=own.queue, priority=own.priority or 0, expires_in=own.expires_in
        )._replace(**{option: getattr(self.job, option) for option in self.chosen})
        try:
            gates = spec.gates(spec.signature.load(job.payload)) if spec.is_gated else ()
        except Exception:  # One broken schedule must not stop the others.
            logger.exception("the schedule %s cannot take today's limits of its job", self.name)
            gates = job.gates
        return replace(self, job=job._replace(gates=list(gates)))

    def job_for(self, tick: Micros) -> NewJob:
        options = as_json({**load_stored(self.job.options), "tick": tick, "schedule": self.name})
        return self.job._replace(id=new_id(), at=tick, options=options)

    @property
    def parsed(self) -> Timing:
        return parse_stored(self.cron, self.timezone)


@dataclass(frozen=True, slots=True)
class Schedule:
    """A schedule as it was when it was read."""

    name: str
    cron: str
    timezone: str
    paused: bool
    last_run: datetime | None
    next_run: datetime | None
    """`None` while it is paused."""
    job: str
    overlap: str
    catch_up: str
    declared: bool
    """Whether it comes from code, rather than from `schedules.create`."""
    skipped: int
    last_job_id: str | None


@dataclass(slots=True)
class Entry:
    """A stored schedule, and the jobs and events that go with the changes made to it."""

    definition: Definition
    declared_by: str | None = None
    """The last worker that declared it; empty before any has, and `None` if it is not declared."""
    paused: bool = False
    next_run: Micros | None = None
    last_run: Micros | None = None
    last_job: str | None = None
    skipped: int = 0
    watched: list[str] = field(default_factory=list)
    """The ids of its jobs that may be unfinished, or may be so again by a redrive."""
    unfinished: list[str] = field(default_factory=list)
    """Those of them that were unfinished at `review`. This is not stored."""
    revision: str | None = None
    jobs: list[NewJob] = field(default_factory=list)
    events: list[StoredEvent] = field(default_factory=list)

    @classmethod
    def load(cls, record: DocumentRecord) -> Self:
        body = from_json(record.body)
        # The job and its gates are arrays, to which a later release may add fields at the end.
        job = NewJob(*body["definition"]["job"][: len(NewJob._fields)])
        gates: list[Any] = [gate[: len(Gate._fields)] for gate in job.gates]
        body["definition"]["job"] = job._replace(gates=[Gate(*gate) for gate in gates])
        # Format 1 has neither of these. An option that is not at its default may have been chosen.
        chosen = sorted(name for name, usual in _PLACING.items() if getattr(job, name) != usual)
        body["definition"].setdefault("chosen", chosen)
        body.setdefault("watched", [body["last_job"]] if body["last_job"] else [])
        # Format 1 took any value for `paused`, and went by its truth.
        body["paused"] = bool(body["paused"])
        if (paused := body["definition"]["paused"]) is not None:
            body["definition"]["paused"] = bool(paused)
        return load_document(cls, as_json(body | {"revision": record.revision}))

    @classmethod
    def new(cls, definition: Definition, declared_by: str | None, now: Micros) -> Self:
        entry = cls(definition, declared_by, bool(definition.paused))
        entry._count_from(now)
        entry._announce("created")
        return entry

    def change(self, *, remove: bool = False) -> DocumentChange:
        if remove:
            self._announce("removed")
        body = None if remove else as_json({name: getattr(self, name) for name in _STORED})
        # Only the workers that declare a schedule look for it, so one deleted from the code stops.
        due_at = self.next_run if self.declared_by is None else None
        name = self.definition.name
        return DocumentChange(
            SCHEDULE, name, self.revision, new_id(), body, due_at, self.jobs, self.events
        )

    def shown(self) -> Schedule:
        own = self.definition
        last, upcoming = (
            None if at is None else moment(at) for at in (self.last_run, self.next_run)
        )
        return Schedule(
            own.name, own.cron, own.timezone, self.paused, last, upcoming, own.job.name,
            own.overlap, own.catch_up, self.declared_by is not None, self.skipped, self.last_job,
        )  # fmt: skip

    def redefine(self, definition: Definition, declared_by: str | None, now: Micros) -> None:
        old, self.definition, self.declared_by = self.definition, definition, declared_by
        if declared_by is None and definition.paused is not None:
            self.set_paused(definition.paused, now)
        elif declared_by is not None and bool(old.paused) != bool(definition.paused):
            self.set_paused(bool(definition.paused), now)
        if old.parsed.rule != definition.parsed.rule:
            self._count_from(now)
        if as_json(old) != as_json(definition):
            self._announce("updated")

    def set_paused(self, paused: bool, now: Micros) -> None:
        if paused != self.paused:
            self.paused = paused
            self._count_from(now)
            self._announce("paused" if paused else "resumed")

    def follow_code(self, specs: Mapping[str, Spec]) -> bool:
        """Give a run-time schedule its job's options of today. Returns whether any changed."""
        old = self.definition
        if self.declared_by is None and (spec := specs.get(old.job.name)):
            self.definition = old.following(spec)
        return self.definition != old

    def review(self, states: Mapping[str, str]) -> None:
        """Take in the states of the watched jobs that still exist, by id."""
        known = [job for job in self.watched if job in states]
        self.unfinished = [job for job in known if states[job] not in FINISHED]
        redrivable = [job for job in known if states[job] in REDRIVABLE]
        self.watched = redrivable[-_MOST_WATCHED:] + self.unfinished

    def trigger(self, now: Micros) -> None:
        self._enqueue(now, "triggered")

    def watch(self, ids: Sequence[str]) -> None:
        """Take note of a backfill's jobs. They start in order, so the last stand for them all."""
        self.watched += [job for job in ids[-_MOST_WATCHED:] if job not in self.watched]

    def fire(self, now: Micros, on_time_from: Micros) -> None:
        """Enqueue what is due. A tick before `on_time_from` counts as missed."""
        own = self.definition
        ticks, total = _ticks(own.parsed, self.next_run or now, now)
        on_time = [tick for tick in ticks if tick >= on_time_from]
        wanted = {"all": ticks, "latest": on_time or ticks[-1:], "none": on_time}[own.catch_up]
        self._skip(total - len(wanted), "missed")
        if own.overlap == "skip":
            allowed = [] if self.unfinished else wanted[:1]
            self._skip(len(wanted) - len(allowed), "overlap")
            wanted = allowed
        for tick in wanted:
            self._enqueue(tick, "fired")
        self._count_from(now)

    def _count_from(self, now: Micros) -> None:
        self.next_run = None if self.paused else self.definition.parsed.next_after(now)

    def _enqueue(self, tick: Micros, what: str) -> None:
        self.jobs.append(self.definition.job_for(tick))
        self.last_run, self.last_job = tick, self.jobs[-1].id
        self.watched.append(self.last_job)
        if self.definition.overlap == "allow":  # They matter only if it is changed to "skip".
            del self.watched[:-_MOST_WATCHED]
        self._announce(what, self.last_job, scheduled_for=moment(tick))

    def _skip(self, count: int, reason: str) -> None:
        if count:
            self.skipped += count
            self._announce("skipped", count=count, reason=reason)

    def _announce(self, what: str, job_id: str | None = None, **data: object) -> None:
        name = self.definition.name
        self.events.append(
            StoredEvent(f"schedule.{what}", None, job_id, name, 0, None, data=as_json(data))
        )


def _ticks(cron: Timing, first: Micros, now: Micros) -> tuple[list[Micros], int]:
    """The last of the ticks from `first` to `now`, and how many there are in all.

    After a very long outage, those in the middle are estimated rather than walked through.
    """

    def from_(start: Micros) -> Iterator[Micros]:
        return takewhile(lambda tick: tick <= now, cron.ticks_after(start - 1))

    ticks = list(islice(from_(first), _MOST_COUNTED))
    leapt = 0
    if len(ticks) == _MOST_COUNTED:
        span = ticks[-1] - first
        resume = max(ticks[-1] + 1, now - span)
        leapt = (resume - ticks[-1] - 1) * (_MOST_COUNTED - 1) // span
        ticks += from_(resume)
    return ticks[-MOST_CAUGHT_UP:], len(ticks) + leapt
