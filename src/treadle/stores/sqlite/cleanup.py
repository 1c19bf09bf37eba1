"""Deleting top-level jobs, with their steps."""

from collections.abc import Sequence
from typing import NamedTuple

from treadle.model.time import Micros
from treadle.stores.constants import BATCH
from treadle.stores.sqlite.ledger import Ledger

_MOST_PRUNED_STEPS = 10 * BATCH
"""One `prune` takes no further run after this many steps at any depth, so other writers get in."""


class Doomed(NamedTuple):
    seq: int
    state: str
    queue: str
    name: str
    reserved_for: str | None
    id: str
    expansion_id: str | None
    key: str | None


def delete(ledger: Ledger, ids: Sequence[str]) -> int:
    found = ledger.sql.json("deletable_by_id", ids=list(ids), now=ledger.now)
    return _delete(ledger, list(map(Doomed._make, found)))


def prune(ledger: Ledger, age: Micros, states: Sequence[str], limit: int) -> int:
    found = ledger.sql.json(
        "deletable_by_age", age=age, states=list(states), most=limit, now=ledger.now
    )
    jobs = list(map(Doomed._make, found))
    expansion_ids = [job.expansion_id for job in jobs]
    last = ledger.sql.value("place_of_step", expansion_ids=expansion_ids, most=_MOST_PRUNED_STEPS)
    return _delete(ledger, jobs if last is None else jobs[: last + 1])


def _delete(ledger: Ledger, jobs: Sequence[Doomed]) -> int:
    if jobs:
        ledger.delete(jobs, [job.expansion_id for job in jobs if job.expansion_id])
        ledger.sql.run("drop_keys", [(job.key, job.id) for job in jobs if job.key])
        ledger.sql.run("delete_output", [job.id for job in jobs])
    return len(jobs)
