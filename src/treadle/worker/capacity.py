"""How many jobs a worker asks for, and of which names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from treadle.model.exchanges import Cap, Claim, Scope
from treadle.runtime.registry import Registry
from treadle.worker.execution import Execution
from treadle.worker.executors import Executors

_LEAST_CLAIM = 256
_without = lru_cache(maxsize=8)(frozenset[str].difference)


class Capacity:
    """Sizes each claim so that every job in it can start at once."""

    def __init__(self, slots: int, registry: Registry, executors: Executors) -> None:
        self.slots = slots
        self._specs = registry.specs
        self._executors = executors

    def request(self, scope: Scope, free: int, busy: Iterable[Execution]) -> tuple[Scope, int]:
        """What to claim for `free` slots, while the `busy` keep theirs."""
        # With two claims under way, the jobs of one run while the store is busy with the other.
        free = min(free, max(_LEAST_CLAIM, self.slots // 2))
        caps = []
        for cap in self._rooms(scope, busy):
            if cap.most <= 0:
                scope = scope._replace(names=_without(scope.names, cap.names))
            elif cap.most < free:
                caps.append(cap)
        if caps:  # Caps may not overlap, and the last has the names of all.
            scope = scope._replace(caps=(Cap(caps[-1].names, min(cap.most for cap in caps)),))
        return scope, free

    def is_capped(self, claims: Iterable[Claim]) -> bool:
        """Whether any of these may take a child or a thread that is scarce."""
        if self._executors.shortage:
            return True
        pool = self._executors.pool
        return bool(pool and pool.names and any(claim.name in pool.names for claim in claims))

    def _rooms(self, scope: Scope, busy: Iterable[Execution]) -> list[Cap]:
        """For child processes and for threads, if they are scarcer than slots: the jobs that need
        one, and how many are free. A job in a child needs a thread too."""
        limits = []
        if (pool := self._executors.pool) and pool.names:
            children = pool.most if (most := pool.shortage.most) is None else most
            if children < self.slots:
                limits.append((pool.names, children, ["process"]))
        if (threads := self._executors.thread_shortage.most) is not None:
            blocking = (x for x in scope.names if self._specs[x].placement({})[0] != "async")
            limits.append((frozenset(blocking), threads, ["process", "thread"]))
        if not limits:
            return []
        used = Counter([execution.executor for execution in busy])
        return [Cap(names, most - sum(used[x] for x in users)) for names, most, users in limits]


def only(scope: Scope, rooms: Sequence[Cap]) -> tuple[Scope, int]:
    """What to claim to fill these rooms, and nothing else."""
    names = scope.names & frozenset().union(*(room.names for room in rooms))
    return scope._replace(names=names, caps=tuple(rooms)), sum(room.most for room in rooms)
