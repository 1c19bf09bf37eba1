"""Enqueueing, with its unique keys."""

from collections.abc import Sequence

from treadle.model.records import NewJob, Receipt, Uniqueness
from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.sqlite.lifecycle import Lifecycle
from treadle.stores.sqlite.statements import Session
from treadle.support.batching import batches


def are_ordinary(jobs: Sequence[NewJob]) -> bool:
    """Whether none has a time, a gate or a key, which would take a `Lifecycle` to act on."""
    for job in jobs:
        if job.delay or job.gates or job.unique or job.at is not None or job.expires_in is not None:
            return False
    return True


def enqueue_ordinary(sql: Session, jobs: Sequence[NewJob], now: Micros) -> list[Receipt]:
    """They go straight into the queue, so SQLite can do all the work."""
    for some in batches(jobs, BATCH):
        rows = [(x.id, x.name, x.kind, x.queue, x.priority, x.reserved_for, now) for x in some]
        if inserted := sql.feed("insert_ordinary", rows):  # The rest are repeats.
            before = sql.connection.last_insert_rowid() - inserted
            sql.feed("insert_ordinary_inputs", [(x.id, x.options, x.payload) for x in some])
            sql.rows("announce_ordinary", before=before, now=now)
    return [Receipt(job.id, True) for job in jobs]


def enqueue(life: Lifecycle, jobs: Sequence[NewJob]) -> list[Receipt]:
    ledger = life.ledger
    stored = ledger.stored([job.id for job in jobs])
    keys = [job.unique.key for job in jobs if job.unique]
    holders = ledger.sql.json("key_holders", keys=keys, now=life.now) if keys else {}
    taken: dict[str, str] = {}
    receipts = []
    for job in jobs:
        if job.id in stored:
            receipts.append(Receipt(job.id, True))
        elif job.unique and job.unique.key in holders:
            holder, enqueued_at = holders[job.unique.key]
            if job.unique.mode == Uniqueness.TRAILING:
                _replace(life, holder, job, job.unique.window and enqueued_at + job.unique.window)
            receipts.append(Receipt(holder, False))
        else:
            row = ledger.insert(job)
            life.make_due(row, row.run_at)
            stored.add(job.id)
            if job.unique:
                holders[job.unique.key] = (job.id, life.now)
                taken[job.unique.key] = job.id
            receipts.append(Receipt(job.id, True))
    if taken:
        ledger.sql.run("take_keys", taken)
    return receipts


def _replace(life: Lifecycle, holder: str, job: NewJob, latest: Micros) -> None:
    row = life.ledger[holder]
    life.traffic.withdraw(row)
    row.gates = job.gates or None
    life.ledger.write(row, payload=job.payload, options=job.options, gates=row.gates)
    due = life.now + job.delay if job.at is None else job.at
    life.make_due(row, min(due, latest or due))
