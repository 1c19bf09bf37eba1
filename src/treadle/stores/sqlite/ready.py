"""Looking at the first queued jobs that a claim may take."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from treadle.model.exchanges import Scope
from treadle.stores.sqlite.ledger import Ledger
from treadle.support.documents import as_json

Subqueue: TypeAlias = Sequence[str]
"""A queue, a job name, and the worker that the jobs are reserved for or else nothing."""


class Head(NamedTuple):
    """A queued job. The best one sorts first."""

    negated_priority: int
    seq: int
    queue: str
    name: str
    reserved_for: str | None
    expired: bool | None
    """A claim looks no further than an expired job, since any number more may follow it.
    `fire_timers` clears them, and until then the worker is told to come back at once."""
    gates: str | None
    """As JSON."""
    size: int


_make_head = partial(tuple.__new__, Head)


class Ready:
    """The queued jobs in a worker's scope, less the names and queues that the claim has shut.

    Ungated jobs are found through the table `subqueues`, which lists each subqueue under its
    first job. So a claim reads no more subqueues than it takes jobs, and none that it cannot take.
    """

    def __init__(self, ledger: Ledger, worker: str, scope: Scope) -> None:
        sql = ledger.sql
        sql.keep("served_names", scope.names)
        sql.keep("served_queues", scope.queues or frozenset())
        self.root = scope.root
        self._values: dict[str, object] = {
            "worker": worker, "root": scope.root, "now": ledger.now,
            "any_queue": scope.queues is None, "shut_names": None, "shut_queues": None,
        }  # fmt: skip
        registered, root_pending, several_queues, room, gated = sql.json(
            "prospects", **self._values
        )
        self.registered: bool = registered
        self.several_queues: bool = several_queues
        """False if the queued jobs of the whole store are all in one queue."""
        self.room: dict[str, int] = room
        """How many more claims each paused or limited queue allows."""
        self._gated: defaultdict[str, list[Subqueue]] = defaultdict(list)
        for subqueue in gated:
            self._gated[subqueue[0]].append(subqueue)
        self._shut_names: set[str] = set()
        self._shut_queues: set[str] = set()
        source = {None: "{ready_in_run}", 0: "{ready_itself}"}.get(root_pending, "{ready_woken}")
        self._sql = sql.filled(ready=source if scope.root else "{ready_anywhere}")
        if room:
            self.shut(queues=[queue for queue, claims in room.items() if claims <= 0])

    def shut(self, names: Iterable[str] = (), queues: Iterable[str] = ()) -> None:
        """Leave these out from now on."""
        self._shut_names.update(names)
        self._shut_queues.update(queues)
        self._values["shut_names"] = as_json(self._shut_names) if self._shut_names else None
        self._values["shut_queues"] = as_json(self._shut_queues) if self._shut_queues else None

    def gated(self, queue: str | None) -> list[Subqueue]:
        """The subqueues that have lanes, in one queue or in all."""
        return [
            subqueue
            for one in (self._gated if queue is None else [queue])
            if one not in self._shut_queues
            for subqueue in self._gated.get(one, ())
            if subqueue[1] not in self._shut_names
        ]

    def level(self, below: float) -> tuple[int, list[str], int | None] | None:
        """The highest priority under `below`, the queues that may have jobs of it to give, and,
        if there is only one, the highest priority of any other."""
        top, queues, next_priority, next_queue = self.json("ungated_level", below=below)
        if subqueues := self.gated(None):
            highest = {next_queue: next_priority} if next_priority is not None else {}
            highest |= dict.fromkeys(queues, top)
            for queue, priority in self.json("lane_priorities", subqueues=subqueues, below=below):
                highest[queue] = max(priority, highest.get(queue, priority))
            top = max(highest.values(), default=None)
            queues = [queue for queue, priority in highest.items() if priority == top]
            next_priority = max((p for p in highest.values() if p < top), default=None)
        return None if top is None else (top, queues, next_priority)

    def best_ungated(self, most: int, lowest: float) -> list[Head]:
        """The best of all queues, down to a priority."""
        # The first jobs of the subqueues say nothing about the jobs of one run.
        width = -1 if self.root else most
        return self.heads("best_ungated", most=most, width=width, lowest=lowest)

    def ungated_turns(
        self, queues: Sequence[str], priority: int, turn: int, most: int
    ) -> dict[str, list[Head]]:
        """Up to `turn` jobs of one priority from each queue in order, until there are `most`."""
        found: dict[str, list[Head]] = {queue: [] for queue in queues}
        for job in self.heads("ungated_turns", queues=queues, level=priority, turn=turn, most=most):
            found[job.queue].append(job)
        return found

    def heads(self, statement: str, **values: object) -> list[Head]:
        return list(map(_make_head, self.json(statement, **values)))

    def pages(self, statement: str, **values: object) -> list[list[Head]]:
        return [list(map(_make_head, jobs)) for jobs in self.json(statement, **values)]

    def json(self, statement: str, **values: object) -> Any:
        return self._sql.json(statement, **self._values, **values)
