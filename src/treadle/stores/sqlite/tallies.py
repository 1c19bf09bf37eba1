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
_COUNTED_ELSEWHERE = frozenset({None, State.QUEUED, State.RUNNING})
"""See the statement `all_counts`."""


class Tallies:
    """The sums of one transaction's moves."""

    def __init__(self, sql: Session) -> None:
        self._sql = sql
        self._counts: defaultdict[tuple[str | None, str, str], int] = defaultdict(int)
        self._ended: defaultdict[tuple[str | None, str], int] = defaultdict(int)

    def add(self, moves: Sequence[Move]) -> None:
        """Call it once the jobs' rows are saved. It brings their subqueues up to date at once."""
        subqueues: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        for (left, entered, queue, name, reserver), jobs in Counter(moves).items():
            for state, more in (left, -jobs), (entered, jobs):
                if state == _QUEUED:
                    subqueues[queue, name, reserver or ""] += more
                elif state not in _COUNTED_ELSEWHERE:
                    self._counts[state, queue, name] += more
            if entered in FINISHED:
                self._ended[entered, name] += jobs
        self._sql.feed("refresh_subqueues", [(*key, more) for key, more in subqueues.items()])

    def save_counts(self) -> None:
        if counts := [(*key, more) for key, more in self._counts.items() if more]:
            self._sql.feed("add_counts", counts)

    def save(self, now: Micros) -> None:
        self.save_counts()
        if self._ended:
            minute = now - now % MINUTE
            self._sql.feed("add_activity", [(minute, *key, n) for key, n in self._ended.items()])
