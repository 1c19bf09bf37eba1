"""A job's record as users read it."""

import re
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from treadle.client.abridging import get_abridged, is_abridged, read_again, with_plan
from treadle.client.output import Output, last_outputs
from treadle.jobs.spec import Spec
from treadle.model.exchanges import Verdict
from treadle.model.failures import error_of
from treadle.model.ids import step_id
from treadle.model.queries import Candidate
from treadle.model.records import LEFT_OUT, Document, PastAttempt, Record
from treadle.model.states import REDRIVABLE, Kind, Phase, Reason, State, shown_state
from treadle.model.time import Micros, moment
from treadle.runtime.checkpoints import stored_checkpoint
from treadle.runtime.job_log import LogLine
from treadle.runtime.running import Progress
from treadle.serialization.inference import value_in
from treadle.serialization.tags import masked
from treadle.signals.names import is_signal
from treadle.signals.steps import wait_of
from treadle.stores import Store
from treadle.support.batching import batches
from treadle.support.documents import load_document
from treadle.support.errors import ErrorInfo, InvalidResult, UsageError
from treadle.workflows.plans import Plan
from treadle.workflows.references import is_provisional, is_reference
from treadle.workflows.results import load_arguments, load_result, whole

_PAGE = 500
_LAST_OUTPUTS = 20


@dataclass(frozen=True, slots=True)
class Attempt:
    """One start of a job, as `Status.history` lists it."""

    attempt: int
    worker: str | None
    started_at: datetime
    finished_at: datetime | None
    outcome: str
    """A state; or `snoozed`, `released` or `crashed`, none of which spends the attempt."""
    error: ErrorInfo | None
    redriven: bool = False
    """Whether the job was redriven after this attempt, so that the next is numbered 1 again."""


@dataclass(frozen=True, slots=True)
class Status:
    """A job as it was when it was read.

    From a typed handle, `arguments` and `result` have their annotated types. Otherwise they are
    plain JSON, with secrets masked. The result of an `each`, and a large value that is made of
    steps' results, are read from the store when first asked for. In a list of jobs or steps, large
    arguments and results are read each time that they are asked for, and are not kept.
    """

    id: str
    name: str
    kind: Kind
    state: State
    queue: str
    priority: int
    attempts: int
    arguments: Mapping[str, Any]
    result: Any
    error: ErrorInfo | None
    """Why it failed, or while it waits to retry, why its last attempt did."""
    reason: str | None
    """Why it was cancelled or skipped: the `reason` given to `cancel`, or else Treadle's own."""
    progress: Progress | None
    logs: list[LogLine]
    history: list[Attempt]
    enqueued_at: datetime
    scheduled_for: datetime
    started_at: datetime | None
    finished_at: datetime | None
    run_id: str | None
    step: str | None
    steps: "Steps" = field(repr=False, compare=False)

    @property
    def duration(self) -> timedelta | None:
        """How long its last attempt took."""
        last = self.history[-1] if self.history and self.finished_at else None
        return last.finished_at - last.started_at if last and last.finished_at else None

    @property
    def checkpoint(self) -> Any:
        """Its checkpoint as plain JSON with secrets masked, or `None`. Each use reads it."""
        stored = stored_checkpoint(self.steps._store, self.id)
        return None if stored is None else masked(value_in(stored))

    @property
    def last_output(self) -> list[Output]:
        """The last 20 values of its stream, oldest first. Each use reads them."""
        return last_outputs(self.steps._store, self.steps._run, _LAST_OUTPUTS)


def status_of(record: Record, store: Store, specs: Mapping[str, Spec]) -> Status:
    history = _past_attempts(record) if record.history else []
    error = error_of(record.state, record.reason, record.error)
    state = shown_state(record.state)
    if record.started_at is not None:
        ending = Verdict.CRASHED if record.reason == Reason.CRASHED else state
        history.append(
            Attempt(
                record.attempts, record.worker, moment(record.started_at),
                _moment(record.finished_at), ending if state.finished else State.RUNNING,
                error if state.finished else None,
            )
        )  # fmt: skip
    lazy = record.kind == Kind.EACH or is_reference(record.payload) or is_reference(record.result)
    lazy = lazy or is_signal(record.name) or is_abridged(record)
    status = (_LazyStatus if lazy else Status)(
        record.id, record.name, Kind(record.kind), state, record.queue, record.priority,
        record.attempts, {} if lazy else _arguments(record, store, specs),
        None if lazy else _result(record, store, specs), error,
        record.reason and record.reason.strip(),
        load_document(Progress, record.progress) if record.progress else None,
        [LogLine._load(line) for line in from_json(record.logs or "[]")], history,
        moment(record.enqueued_at), moment(record.run_at),
        history[-1].started_at if history else None, _moment(record.finished_at), record.root,
        record.step, Steps(record, store, specs),
    )  # fmt: skip
    if lazy:
        del vars(status)["arguments"], vars(status)["result"]
    return status


def _moment(time: Micros | None) -> datetime | None:
    return None if time is None else moment(time)


def _past_attempts(record: Record) -> list[Attempt]:
    """A store keeps no mark of a redrive. One shows in an ending that only a redrive can follow,
    or in the count of attempts having gone down."""
    spent = [past.attempt - 1 for past in record.history[1:]]
    spent.append(record.attempts - (record.started_at is not None))
    return [
        _attempt(past, past.ending in REDRIVABLE or later < past.attempt - _given_back(past))
        for past, later in zip(record.history, spent, strict=True)
    ]


def _given_back(past: PastAttempt) -> bool:
    """Whether the start spent no attempt, as when it snoozed."""
    return past.ending != Verdict.RETRY


def _attempt(past: PastAttempt, redriven: bool) -> Attempt:
    reason = Reason.CRASHED if past.ending == Verdict.CRASHED else None
    return Attempt(
        past.attempt, past.worker, moment(past.started_at), moment(past.finished_at),
        State.FAILED if past.ending == Verdict.RETRY else past.ending,
        error_of(past.ending, reason, past.error), redriven,
    )  # fmt: skip


def _arguments(record: Record, store: Store, specs: Mapping[str, Spec]) -> Mapping[str, Any]:
    if wait := wait_of(store, record):
        return {"key": wait.channel.key}
    document = stored_arguments(record)
    spec = specs.get(record.name)
    if spec and record.kind != Kind.EACH and has_arguments(record):
        with suppress(UsageError):
            return load_arguments(document, spec, store, specs)
    return masked(whole(document, store))  # type: ignore[no-any-return]


def stored_arguments(job: Record | Candidate) -> Document:
    """An item of an `each` shows only its own argument. The `each` shows those that all share."""
    if job.kind == Kind.EACH:
        return str(from_json(job.plan)["shared"]) if job.plan else "{}"
    # A search has already dropped the payloads that are not yet arguments.
    is_known = has_arguments(job) if isinstance(job, Record) else job.phase != Phase.PREPARE
    return job.payload if job.payload and is_known else "{}"


def has_arguments(job: Record) -> bool:
    """False for a step whose arguments have yet to be worked out from the steps before it."""
    return job.phase != Phase.PREPARE and (bool(job.worker) or not is_provisional(job.payload))


def _result(record: Record, store: Store, specs: Mapping[str, Spec]) -> Any:
    if record.state != State.SUCCEEDED or record.result is None:
        return None
    if spec := specs.get(record.name):
        with suppress(InvalidResult, UsageError):
            return load_result(record.result, spec, record.kind, store, specs)
    return masked(whole(record.result, store, for_display=True))


class _ReadLater:
    """A field that is read from these documents of the record when it is used.

    What was left out for its size is not kept, so a loop over large jobs holds one at a time.
    """

    def __init__(
        self, read: Callable[[Record, Store, Mapping[str, Spec]], Any], *documents: str
    ) -> None:
        self._read = read
        self._documents = documents

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, status: Status | None, _: type) -> Any:
        if status is None:
            return self
        record, store, specs = status.steps._run, status.steps._store, status.steps._specs
        if any(getattr(record, document) == LEFT_OUT for document in self._documents):
            return self._read(read_again(record, store), store, specs)
        return vars(status).setdefault(self._name, self._read(record, store, specs))


class _LazyStatus(Status):
    """`status_of` leaves both of these fields unset."""

    arguments: Any = _ReadLater(_arguments, "payload", "plan")
    result: Any = _ReadLater(_result, "result")


class Steps(Mapping[str, Status]):
    """A run's steps by name, each `each` followed by its items. They are read when asked for.

    Undos are among them, as `undo:NAME`. Steps that a redrive has replaced are not.
    """

    def __init__(self, run: Record, store: Store, specs: Mapping[str, Spec]) -> None:
        self._run = run
        self._store = store
        self._specs = specs

    def __repr__(self) -> str:
        return f"<{self._run.size - len(self._plan.retired)} steps>"

    def counts(self) -> dict[State, int]:
        """How many are in each state. An `each` counts once here, and has `steps` of its own."""
        counts = dict.fromkeys(State, 0)
        for state, count in (
            self._store.count_steps(self._run.expansion_id) if self._run.expansion_id else {}
        ).items():
            counts[shown_state(state)] += count
        retired = [step_id(self._run.expansion_id or "", at) for at in self._plan.retired]
        for step in self._store.endings(retired, 0) if retired else ():
            counts[shown_state(step.state)] -= 1
        return counts

    def direct(self, start: int = 0, stop: int | None = None) -> Iterator[Status]:
        """The steps in these positions, without the items of any `each` among them."""
        for page in batches(self._plan.live(self._run.size)[start:stop], _PAGE):
            yield from self._at(*page)

    def _sample(self, most: int) -> list[Status]:
        return self._at(*self._plan.sample(self._run.size, most))

    @cached_property
    def _plan(self) -> Plan:
        return Plan.of_run(with_plan(self._run, self._store))

    def _at(self, *positions: int) -> list[Status]:
        ids = [step_id(self._run.expansion_id or "", position) for position in positions]
        records = get_abridged(self._store, ids)
        return [status_of(record, self._store, self._specs) for record in records]

    @cached_property
    def _positions(self) -> Mapping[str, int]:
        names = self._plan.steps
        return {names[position]: position for position in self._plan.live(len(names))}

    def __getitem__(self, name: str) -> Status:
        found = []
        item = re.fullmatch(r"(?s)(.*)\[([0-9]+)\]", name) if isinstance(name, str) else None
        if name in self._positions:
            found = self._at(self._positions[name])
        elif item and self._run.kind == Kind.EACH and item[1] == self._run.step:
            found = self._at(int(item[2]))
        elif item and item[1] in self._positions:
            return self[item[1]].steps[name]
        if not found:
            raise KeyError(name)
        return found[0]

    def _all(self) -> Iterator[tuple[str, Status]]:
        for status in self.direct():
            yield status.step or "", status
            if status.kind is Kind.EACH:
                yield from status.steps._all()

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._all())

    def __len__(self) -> int:
        if self._run.kind == Kind.EACH:
            return self._run.size
        return sum(1 + len(step.steps) if step.kind is Kind.EACH else 1 for step in self.direct())

    def __bool__(self) -> bool:
        return self._run.size > 0

    def items(self) -> ItemsView[str, Status]:
        """The names and statuses, read from the store a page at a time."""
        return _Items(self)

    def values(self) -> ValuesView[Status]:
        """The statuses, read from the store a page at a time."""
        return _Values(self)


class _Items(ItemsView[str, Status]):
    """The standard views would read the steps one at a time."""

    _mapping: Steps

    def __iter__(self) -> Iterator[tuple[str, Status]]:
        return self._mapping._all()


class _Values(ValuesView[Status]):
    _mapping: Steps

    def __iter__(self) -> Iterator[Status]:
        return (status for _, status in self._mapping._all())
