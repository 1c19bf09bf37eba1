"""One transaction's view of the jobs: rows are loaded in batches, changed, and saved in batches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, TypeAlias

from pydantic_core import from_json

from treadle.model.ids import expansion_of, step_id
from treadle.model.records import (
    Document,
    Gate,
    NewJob,
    NewStep,
    PastAttempt,
    StoredEvent,
    make_event,
)
from treadle.model.states import ATTEMPT_PHASES, RETRYING, Phase, State
from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.sqlite.events import write_events
from treadle.stores.sqlite.statements import LARGE, Session
from treadle.stores.sqlite.tallies import Move, Tallies
from treadle.support.batching import batches
from treadle.support.documents import as_json

_INPUTS = frozenset({"payload", "options", "plan", "dependents"})
_LISTS = frozenset({"gates", "dependents"})
_DELAYED = frozenset({State.SCHEDULED, RETRYING})

_Result: TypeAlias = tuple[int, Document | None]


@dataclass(slots=True, eq=False)
class Row:
    """The columns that decide how a job moves. Its documents stay in the database."""

    seq: int
    id: str
    name: str
    kind: str
    queue: str
    priority: int
    state: str
    phase: str
    run_at: Micros
    expires_in: Micros | None
    gates: Sequence[Gate] | None
    deadline: Micros | None = None
    reason: str | None = None
    claimed: bool = False
    worker: str | None = None
    token: int = 0
    started: bool = False
    attempts: int = 0
    crashes: int = 0
    suspicion: int = 0
    started_at: Micros | None = None
    finished_at: Micros | None = None
    parent: str | None = None
    root: str | None = None
    optional: bool = False
    ends_run: bool = False
    blockers: int = 0
    closing: bool = False
    timed_out: bool = False
    expansion_id: str | None = None
    pending: int = 0
    reserved_for: str | None = None
    protection: str | None = None
    cancelling: str | None = None
    woken: int | None = None
    awaited: str | None = None
    watching: bool = False
    recheck: bool = False
    dependents: list[int] | None = None
    """A long list is not loaded with the row; `Ledger.dependents` fetches it."""

    @property
    def wake_at(self) -> Micros | None:
        return self.run_at if self.state in _DELAYED else self.deadline

    @property
    def lane(self) -> str:
        """The column `lane`: the worker that the job is reserved for, then its gate keys."""
        worker = self.reserved_for or ""
        return worker + self.gate_keys if self.gates else worker

    @property
    def gate_keys(self) -> str:
        """The keys of the gates that it is queued behind, as JSON, or else nothing.

        A job of an ordered gate adds its id, which gives it a lane to itself.
        """
        if self.gates and self.state == State.QUEUED and self.phase in ATTEMPT_PHASES:
            keys = [gate[0] for gate in self.gates]
            return as_json([*keys, self.id] if self.line else keys)
        return ""

    @property
    def line(self) -> str | None:
        """The key of its ordered gate. Gates of format 1 have only three fields."""
        first = self.gates and self.gates[0]
        return first[0] if first and len(first) > 3 and first[3] else None


class Ledger:
    """Statements see a change only after `flush`."""

    def __init__(self, sql: Session, now: Micros) -> None:
        self.sql = sql
        self.now = now
        self.events: list[StoredEvent] = []
        self.moves: list[Move] = []
        self.wake_workers = False
        """Whether to wake the workers after the commit."""
        self.queued: set[str] = set()
        """The jobs that it has queued and not claimed, which are a reason to wake them too."""
        self.hints: list[str] = []
        """What to tell waiters after the commit: see `Store.watch`."""
        self.rows: dict[str, Row] = {}
        """Those that it has loaded or inserted, by id."""
        self._changed: dict[Row, None] = {}
        self._new: list[tuple[Row, NewJob, NewStep | None]] = []
        self._endings: defaultdict[tuple[str, str | None, bool], list[_Result]] = defaultdict(list)
        self._columns: defaultdict[str, dict[int, object]] = defaultdict(dict)
        self._history: list[tuple[int, Document]] = []
        self._tallies = Tallies(sql)
        self._seq: int | None = None

    def select(self, statement: str, *values: object) -> list[Row]:
        """The rows that a statement finds, each as this transaction last left it."""
        keep = self.rows.setdefault
        return [keep(fields[1], Row(*fields)) for fields in self.sql.json(statement, *values)]

    def load(self, ids: Iterable[str]) -> None:
        if missing := [*filterfalse(self.rows.__contains__, ids)]:
            for batch in batches(missing, BATCH):
                self.select("rows_by_id", batch)

    def find(self, job_id: str) -> Row | None:
        if job_id not in self.rows:
            self.load([job_id])
        return self.rows.get(job_id)

    def __getitem__(self, job_id: str) -> Row:
        return self.find(job_id) or self.rows[job_id]

    def stored(self, ids: Sequence[str]) -> set[str]:
        """Which of these ids exist. Call it with no insert waiting for a flush."""
        [(self._seq, found)] = self.sql.rows("arrivals", ids)
        return set(from_json(found))

    def with_errors(self, rows: Sequence[Row]) -> Iterator[tuple[Row, Document | None]]:
        """Each row, with the error that is stored for it."""
        for batch in batches(rows, BATCH):
            errors = self.sql.json("errors_of", [row.seq for row in batch])
            yield from zip(batch, errors, strict=True)

    def dependents(self, step: Row) -> list[str]:
        if step.dependents is None:
            step.dependents = self.sql.json("dependents_of", step.seq)
        return [step_id(expansion_of(step.id), position) for position in step.dependents]

    def insert(self, job: NewJob, step: NewStep | None = None, run: Row | None = None) -> Row:
        self._seq = (self.sql.value("last_seq") if self._seq is None else self._seq) + 1
        run_at = self.now + job.delay if job.at is None else job.at
        row = self.rows[job.id] = Row(
            self._seq, job.id, job.name, job.kind, job.queue, job.priority, State.WAITING,
            Phase.RUN, run_at, job.expires_in, job.gates or None,
        )  # fmt: skip
        row.reserved_for = (run or job).reserved_for
        if step and run:
            row.parent, row.root, row.phase = run.id, run.root or run.id, step.phase
            row.optional, row.ends_run = step.optional, step.ends_run
            row.blockers = len(step.upstreams)
            if step.protection:
                self.update(row, protection=str(step.protection))
        self.moves.append((None, row.state, row.queue, row.name, row.reserved_for))
        self._new.append((row, job, step))
        self.record("enqueued", row)
        return row

    def touch(self, row: Row) -> None:
        self._changed[row] = None

    def move(self, row: Row, state: str) -> None:
        self.moves.append((row.state, state, row.queue, row.name, row.reserved_for))
        row.state = state
        self._changed[row] = None

    def finish(
        self,
        row: Row,
        state: str,
        reason: str | None,
        result: Document | None,
        error: Document | None,
    ) -> None:
        """Move a job to a finished state. Only these fields and `claimed` are saved, unless it is
        also touched."""
        self.moves.append((row.state, state, row.queue, row.name, row.reserved_for))
        row.state, row.reason, row.finished_at, row.deadline = state, reason, self.now, None
        self.hints.append(row.id)
        self._endings[state, reason, row.claimed].append((row.seq, result))
        if error or "error" in self._columns:
            self.write(row, error=error)
        if "result" in self._columns:
            self._columns["result"].pop(row.seq, None)

    def write(self, row: Row, **columns: object) -> None:
        """Set columns that `save_rows` does not."""
        for column, value in columns.items():
            self._columns[column][row.seq] = value

    def update(self, row: Row, **fields: object) -> None:
        """Set fields of the row that seldom change, and `write` those that do."""
        for name, value in fields.items():
            if getattr(row, name) != value:
                setattr(row, name, value)
                self._columns[name][row.seq] = value

    def add_dependents(self, step: Row, positions: Sequence[int]) -> None:
        self.dependents(step)
        self.update(step, dependents=[*(step.dependents or ()), *positions])

    def archive(self, row: Row, ending: str, error: Document | None) -> None:
        """Move the open attempt, if there is one, to the job's history."""
        if row.started_at is not None:
            ended = row.finished_at or self.now
            past = PastAttempt(row.attempts, row.worker, row.started_at, ended, ending, error)
            self._history.append((row.seq, as_json(tuple(past))))
            row.started_at = None

    def record(
        self, what: str, row: Row, reason: str | None = None, data: Document | None = None
    ) -> None:
        self.events.append(
            make_event((what, row.kind, row.id, row.name, row.attempts, row.root, reason, data))
        )

    def delete(self, jobs: Sequence[Any], expansion_ids: Sequence[str]) -> None:
        """Delete jobs, each given as its seq, state and subqueue, and all in the expansions."""
        self.flush()
        doomed = [*jobs, *self.sql.json("descendants", expansion_ids)]
        self.moves += [(job[1], None, job[2], job[3], job[4]) for job in doomed]
        self.sql.run("delete_rows", seqs=[job[0] for job in doomed])

    def flush(self) -> None:
        sql = self.sql
        if self._new:
            sql.feed("insert_rows", [self._inserted(*entry) for entry in self._new])
            sql.feed("insert_inputs", [_inputs(*entry) for entry in self._new])
            self._new.clear()
        if self._endings:
            for ending, results in self._endings.items():
                self.save_endings(results, *ending)
            self._endings.clear()
        if self._changed:
            sql.feed("save_rows", list(map(_saved, self._changed)))
            self._changed.clear()
        while self._columns:
            column, values = self._columns.popitem()
            if column in _LISTS:
                values = {seq: _json_or_none(value) for seq, value in values.items()}
            statement = "save_input" if column in _INPUTS else "save_column"
            sql.filled(column=column).feed(statement, list(values.items()))
        if self._history:
            sql.feed("save_history", self._history)
            self._history.clear()
        if self.moves:
            self._tallies.add(self.moves)
            self.moves.clear()

    def close(self) -> None:
        """Save the counts and the events. Call it after the last `flush`."""
        self._tallies.save(self.now)
        if self.events:
            write_events(self.sql, self.events, self.now)

    def save_endings(
        self, results: list[_Result], state: str, reason: str | None, claimed: bool
    ) -> None:
        """Write at once that these jobs, each given as its seq and its result, have finished."""
        ending, small = (state, reason, claimed, self.now), []
        for seq, result in results:
            if result and len(result) > LARGE:
                self.sql.rows("save_ending", result, *ending, seq)
            else:
                small.append((seq, result))
        self.sql.feed("save_endings", small, *ending)

    def _inserted(self, row: Row, job: NewJob, step: NewStep | None) -> tuple[object, ...]:
        if row.finished_at is None and not row.closing:  # No update need follow the insert.
            self._changed.pop(row, None)
        return (
            row.seq, row.id, row.name, row.kind, row.queue, row.priority, row.state, row.phase,
            row.lane, row.run_at, row.expires_in, row.deadline, row.wake_at,
            row.gates and as_json(list(map(tuple, row.gates))), job.unique and as_json(job.unique),
            row.parent, row.root, step and step.step, row.optional, row.ends_run, row.blockers,
            row.reserved_for, self.now,
        )  # fmt: skip


def _inputs(row: Row, job: NewJob, step: NewStep | None) -> tuple[object, ...]:
    if not step:
        return (row.seq, None, job.options, None, job.payload)
    upstreams = _json_or_none(step.upstreams or None)
    return (row.seq, _json_or_none(row.dependents), job.options, upstreams, job.payload)


def _saved(row: Row) -> tuple[object, ...]:
    return (
        row.seq, row.state, row.phase, row.lane, row.reason, row.claimed, row.started,
        row.attempts, row.crashes, row.run_at, row.deadline, row.wake_at, row.started_at,
        row.finished_at, row.closing, row.timed_out, row.blockers, row.pending, row.suspicion,
    )  # fmt: skip


def _json_or_none(value: object) -> Document | None:
    return None if value is None else as_json(value)
