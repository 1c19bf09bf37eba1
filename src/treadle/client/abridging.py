"""Reading many jobs at once in bounded memory, by leaving out their large documents."""

from collections.abc import Sequence

from treadle.model.records import LEFT_OUT, Record
from treadle.model.states import Kind
from treadle.stores import Store
from treadle.support.errors import JobNotFound

_PAGE_BYTES = 10_000_000
_ALWAYS_READ = 4096
"""A document this small takes about as much memory as the rest of a status does."""


def largest_among(jobs: int) -> int:
    """The largest document that is read along with its job, when this many jobs are read."""
    return max(_ALWAYS_READ, _PAGE_BYTES // max(1, jobs))


def get_abridged(store: Store, ids: Sequence[str]) -> list[Record]:
    return store.get(ids, largest_among(len(ids)))


def is_abridged(record: Record) -> bool:
    return LEFT_OUT in (record.payload, record.plan, record.result)


def with_plan(record: Record, store: Store) -> Record:
    """The record, read again if it is a workflow's and its plan was left out."""
    is_missing = record.plan == LEFT_OUT and record.kind == Kind.WORKFLOW
    return read_again(record, store) if is_missing else record


def read_again(record: Record, store: Store) -> Record:
    """The job as it is now, with all its documents."""
    for found in store.get([record.id]):
        return found
    raise JobNotFound(
        f"job {record.id} was cleaned up after it was listed, and what was too large to list has "
        "gone with it; list the jobs again"
    )
