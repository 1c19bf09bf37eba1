"""One transaction's view of the jobs: rows are loaded in batches, changed, and saved in batches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from treadle.model.records import Document, Fact, Gate, NewJob, NewStep, PastAttempt
from treadle.model.states import MAX_HISTORY, RETRYING, Phase, State
from treadle.model.time import MINUTE, Micros
from treadle.stores.sqlite.statements import Session

T = TypeVar("T")

BATCH = 1000
"""The most rows in one statement, facts in one batch of events, or timers in one transaction."""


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
    parent: str | None = None
    root: str | None = None
    gates: Sequence[Gate] | None = None
    dependents: list[int] | None = None
    optional: bool = False
    ends_run: bool = False
    blockers: int = 0
    deadline: Micros | None = None
    lane: str = ""
    reason: str | None = None
    claimed: bool = False
    worker: str | None = None
    token: int = 0
    started: bool = False
    attempts: int = 0
    crashes: int = 0
    started_at: Micros | None = None
    finished_at: Micros | None = None
    closing: bool = False
    timed_out: bool = False
    brood: str | None = None
    size: int = 0
    pending: int = 0
    result: Document | None = None
    """Only written, never loaded."""

    @property
    def wake_at(self) -> Micros | None:
        return self.run_at if self.state in (State.SCHEDULED, RETRYING) else self.deadline


class Ledger:
    """Statements see a change only after `flush`."""

    def __init__(self, sql: Session, now: Micros) -> None:
        self.sql = sql
        self.now = now
        self.facts: list[Fact] = []
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self.finished: Counter[str] = Counter()
        self.news = False
        """Whether other workers have reason to look."""
        self._rows: dict[str, Row] = {}
        self._changed: dict[Row, None] = {}
        self._new: list[tuple[Row, NewJob, NewStep | None]] = []
        self._columns: defaultdict[str, dict[int, object]] = defaultdict(dict)
        self._history: list[tuple[int, PastAttempt]] = []
        self._seq: int | None = None

    def select(self, statement: str, *values: object) -> list[Row]:
        """The rows that a statement finds, each as this transaction last left it."""
        known = self._rows
        return [
            known.get(fields[1]) or known.setdefault(fields[1], Row(*fields))
            for fields in self.sql.json(statement, *values)
        ]

    def load(self, ids: Iterable[str]) -> None:
        for batch in batches([job_id for job_id in ids if job_id not in self._rows]):
            self.select("rows_by_id", batch)

    def find(self, job_id: str) -> Row | None:
        if job_id not in self._rows:
            self.load([job_id])
        return self._rows.get(job_id)

    def __getitem__(self, job_id: str) -> Row:
        return self.find(job_id) or self._rows[job_id]

    def insert(self, job: NewJob, step: NewStep | None = None, run: Row | None = None) -> Row:
        self._seq = (self.sql.value("last_seq") if self._seq is None else self._seq) + 1
        run_at = self.now + job.delay if job.at is None else job.at
        row = self._rows[job.id] = Row(
            self._seq, job.id, job.name, job.kind, job.queue, job.priority, State.WAITING,
            Phase.RUN, run_at, job.expires_in, gates=job.gates or None,
        )  # fmt: skip
        if step and run:
            row.parent, row.root, row.phase = run.id, run.root or run.id, step.phase
            row.optional, row.ends_run = step.optional, step.ends_run
            row.blockers = len(step.upstreams)
        self.counts[row.state, row.queue, row.name] += 1
        self._new.append((row, job, step))
        self.record("enqueued", row)
        return row

    def touch(self, row: Row) -> None:
        self._changed[row] = None

    def move(self, row: Row, state: str) -> None:
        self.counts[row.state, row.queue, row.name] -= 1
        self.counts[state, row.queue, row.name] += 1
        row.state = state
        self._changed[row] = None

    def write(self, row: Row, **columns: object) -> None:
        """Set columns that `save_rows` does not."""
        for column, value in columns.items():
            self._columns[column][row.seq] = value

    def archive(self, row: Row, ending: str, error: Document | None) -> None:
        """Move the open attempt, if there is one, to the job's history."""
        if row.started_at is not None:
            ended = row.finished_at or self.now
            past = PastAttempt(row.attempts, row.worker, row.started_at, ended, ending, error)
            self._history.append((row.seq, past))
            row.started_at = None

    def record(
        self, what: str, row: Row, reason: str | None = None, data: Document | None = None
    ) -> None:
        self.facts.append(
            Fact(what, row.kind, row.id, row.name, row.attempts, row.root, reason, data)
        )

    def delete(self, jobs: Sequence[Any], broods: Sequence[str]) -> None:
        """Delete jobs, each given as its seq, state, queue and name, and all below the broods."""
        self.flush()
        doomed = [*jobs, *self.sql.json("descendants", broods)]
        self.counts.subtract((state, queue, name) for _, state, queue, name, *_ in doomed)
        self.sql.run("delete_rows", [job[0] for job in doomed])

    def flush(self) -> None:
        for new in batches(self._new):
            self.sql.run("insert_rows", [self._inserted(*entry) for entry in new], self.now)
        for rows in batches(list(self._changed)):
            self.sql.run("save_rows", [_saved(row) for row in rows])
        for column, values in self._columns.items():
            self.sql.filled(column=column).run("save_column", list(values.items()))
        if self._history:
            self.sql.run("save_history", self._history, MAX_HISTORY)
        if counts := [(*key, change) for key, change in self.counts.items() if change]:
            self.sql.run("add_counts", counts)
        for pending in (self._new, self._changed, self._columns, self._history, self.counts):
            pending.clear()

    def close(self) -> None:
        self.flush()
        if self.finished:
            self.sql.run("add_activity", self.finished, self.now - self.now % MINUTE)
        for facts in batches(self.facts):
            self.sql.run("add_events", self.now, facts)

    def _inserted(self, row: Row, job: NewJob, step: NewStep | None) -> tuple[object, ...]:
        if row.finished_at is None and not row.closing:  # Then the insert says all there is.
            self._changed.pop(row, None)
        return (
            row.seq, row.id, row.name, row.kind, row.queue, row.priority, row.state, row.phase,
            row.lane, row.run_at, row.expires_in, row.deadline, row.wake_at, row.parent, row.root,
            row.optional, row.ends_run, row.blockers, row.gates, row.dependents,
            step and step.step, (step and step.upstreams) or None, job.unique, job.options,
            job.payload,
        )  # fmt: skip


def _saved(row: Row) -> tuple[object, ...]:
    return (
        row.seq, row.state, row.phase, row.lane, row.reason, row.claimed, row.started,
        row.attempts, row.crashes, row.run_at, row.deadline, row.wake_at, row.started_at,
        row.finished_at, row.closing, row.timed_out, row.blockers, row.pending, row.result,
    )  # fmt: skip


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))
