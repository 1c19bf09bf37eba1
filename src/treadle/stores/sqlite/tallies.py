"""What follows from the moves of jobs: the subqueues' first jobs, the counts and the activity."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from treadle.model.states import FINISHED, State
from treadle.model.time import MINUTE, Micros
from treadle.stores.sqlite.statements import Session

Move: TypeAlias = tuple[str | None, str | None, str, str, str | None]
"""The state that a job left, the one that it entered, its queue, its name and its reserver."""

_QUEUED = str(State.QUEUED)


def refresh_subqueues(sql: Session, moves: Sequence[Move]) -> None:
    """Call it once the jobs' rows are saved."""
    changed = {
        (queue, name, reserver or "")
        for left, entered, queue, name, reserver in set(moves)
        if _QUEUED in (left, entered)
    }
    sql.feed("refresh_subqueues", sorted(changed))


def save_counts(sql: Session, moves: Sequence[Move], now: Micros) -> None:
    counts: defaultdict[tuple[str | None, str, str], int] = defaultdict(int)
    ended: defaultdict[tuple[int, str | None, str], int] = defaultdict(int)
    minute = now - now % MINUTE
    for (left, entered, queue, name, _), jobs in Counter(moves).items():
        counts[left, queue, name] -= jobs
        counts[entered, queue, name] += jobs
        if entered in FINISHED:
            ended[minute, entered, name] += jobs
    sql.feed("add_counts", [(*group, jobs) for group, jobs in counts.items() if jobs and group[0]])
    if ended:
        sql.feed("add_activity", [(*key, jobs) for key, jobs in ended.items()])
