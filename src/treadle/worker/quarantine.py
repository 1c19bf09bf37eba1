"""Finding the job that kills its process, while all other jobs run on.

A worker's death proves nothing against any one of its jobs, so it only adds to their *suspicion*.
Suspects then run together in one extra child process, where a killer cannot reach the worker. If
that child dies, they are split into smaller groups with a child each, until one dies with a single
job in it. Only such a death is a *crash*, which counts towards `WorkerLost`.

A suspect that cannot run in a child stays in the worker. If workers go on dying, such suspects take
turns, so that each further death adds to the suspicion of only one, and that one fails in the end.
Much later so does every suspect, since a child may take its worker with it, as when running out of
memory kills a whole container.
"""

import threading
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from treadle.events.logs import logger
from treadle.jobs.spec import Spec
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.ids import new_id
from treadle.model.states import MAX_CRASHES, SUSPECT_FROM, Phase, Reason
from treadle.runtime.registry import Registry
from treadle.stores import Store
from treadle.worker.execution import Execution
from treadle.worker.executors import Executors
from treadle.worker.processes.child import ChildDied, ChildNotStarted, plainly_unimportable
from treadle.worker.processes.pool import ProcessPool
from treadle.worker.processes.shared_child import SharedChild

_TURNS_FROM = 6
_LOST_FROM = _TURNS_FROM + MAX_CRASHES
"""The suspicion at which a job that stays in the worker takes turns, and at which it fails."""
_ALL_TAKE_TURNS_FROM = 15
"""The suspicion at which child processes have plainly not protected the worker."""
_PARTS = 6
"""Into how many groups one is split. Two splits single out one job of 36, with 11 children."""
_MOST_GROUPS = 16
_MOST_REMEMBERED = 10_000
_COMMON_GROUP, _IN_WORKER = "common", "worker"


@dataclass
class _Group:
    name: str
    waiting: deque[Execution] = field(default_factory=deque)


class Quarantine:
    """The dispatcher's thread calls it. Each group has a thread that drives its child."""

    def __init__(
        self, registry: Registry, store: Store, pool: ProcessPool, executors: Executors
    ) -> None:
        self._registry = registry
        self._store = store
        self._pool = pool
        self._executors = executors
        self._lock = threading.RLock()
        self._groups: dict[str, _Group] = {}
        self._threads: list[threading.Thread] = []
        self._next_place: dict[str, str] = {}
        """By job id, where a suspect that was handed back runs when it is claimed here again."""
        self._unimportable: set[Spec] = set()
        self._turn: Execution | None = None
        self._turn_begun = False
        self._closed = False

    def admit(self, claimed: list[Execution]) -> list[Execution]:
        """Take over the suspects, and return the rest. A process job has its own child already."""
        others = []
        for execution in claimed:
            suspicion = execution.claim.suspicion
            if suspicion >= _ALL_TAKE_TURNS_FROM:
                with self._lock:
                    self._keep_in_worker(execution, _ALL_TAKE_TURNS_FROM + MAX_CRASHES)
            elif suspicion < SUSPECT_FROM or execution.executor == "process":
                others.append(execution)
            else:
                with self._lock:
                    self._place(execution)
        return others

    def begin_turn(self, held: Collection[Execution]) -> None:
        """Start the suspect whose turn it is, once the store has taken the others back."""
        if not (turn := self._turn) or self._turn_begun:
            return
        if turn.stopped or not any(_takes_turns(x) for x in held if x is not turn):
            self._turn_begun = True
            self._executors.start([turn])

    def close(self) -> None:
        self._closed = True
        for thread in self._threads:
            thread.join(3)

    # Choosing where a suspect runs

    def _place(self, execution: Execution) -> None:
        claim, spec = execution.claim, execution.spec
        name = self._next_place.get(claim.id, claim.id if claim.crashes else _COMMON_GROUP)
        unimportable = spec in self._unimportable or plainly_unimportable(spec, self._registry)
        if name == _IN_WORKER or unimportable:
            self._keep_in_worker(execution)
        elif group := self._groups.get(name) or self._start_group(name):
            group.waiting.append(execution)
        else:
            self._postpone(execution)

    def _start_group(self, name: str) -> _Group | None:
        if len(self._groups) >= _MOST_GROUPS:
            return None
        group, run = _Group(name), self._executors.new_context().run
        thread = threading.Thread(
            target=run, args=[self._serve, group], name="treadle-quarantine", daemon=True
        )
        try:
            thread.start()
        except (RuntimeError, MemoryError) as error:
            self._pool.note_shortage(error)
            return None
        self._threads = [thread, *(other for other in self._threads if other.is_alive())]
        self._groups[name] = group
        return group

    def _keep_in_worker(self, execution: Execution, lost_from: int = _LOST_FROM) -> None:
        claim = execution.claim
        self._next_place.pop(claim.id, None)
        if claim.suspicion >= lost_from:
            lost = execution.outcome(Verdict.FAILED)._replace(reason=Reason.CRASHED)
            self._executors.finish(execution, lost)
        elif claim.suspicion < _TURNS_FROM or claim.phase == Phase.GATHER:
            self._executors.start([execution])
        elif self._turn and not self._turn.ended:
            self._remember(execution, _IN_WORKER)
            self._postpone(execution)
        else:
            self._turn_begun, self._turn = False, execution

    def _postpone(self, execution: Execution) -> None:
        """It waits in the store, where it takes no slot and no death adds to its suspicion."""
        if execution.claim.phase == Phase.GATHER:  # A store never delays a run's last phase.
            self._keep_in_worker(execution)
        else:
            self._executors.finish(execution, execution.make_way())

    def _remember(self, execution: Execution, place: str) -> None:
        self._next_place[execution.claim.id] = place
        if len(self._next_place) > _MOST_REMEMBERED:  # Other workers have claimed these.
            del self._next_place[next(iter(self._next_place))]

    # A group's thread

    def _serve(self, group: _Group) -> None:
        while True:
            with self._lock:
                if self._closed or not group.waiting:
                    del self._groups[group.name]
                    return
            try:
                child = SharedChild(self._registry, self._store, self._ended)
            except ChildNotStarted as error:
                self._pool.note_shortage(error)
                with self._lock:
                    while group.waiting:
                        self._postpone(group.waiting.popleft())
                continue
            try:
                while (group.waiting or child.running) and not self._closed:
                    self._begin_waiting(group, child)
                    child.attend()
            except BaseException as error:
                child.kill()
                self._divide(child, error)
            finally:
                child.close()

    def _begin_waiting(self, group: _Group, child: SharedChild) -> None:
        while group.waiting:
            execution = group.waiting[0]
            if not self._load(execution.spec, child):
                with self._lock:
                    self._keep_in_worker(group.waiting.popleft())
                continue
            with self._lock:
                self._next_place.pop(execution.claim.id, None)
            execution.executor = "quarantine"
            child.begin(group.waiting.popleft())

    def _load(self, spec: Spec, child: SharedChild) -> bool:
        """Whether the child can run this job."""
        if spec in self._unimportable:
            return False
        alone = not child.running
        try:
            problem = child.import_job(spec)
        except BaseException as error:
            if alone and not self._pool.ended_by_shutdown(child):
                self._rule_out(spec, str(error) or "importing it ends a child process")
            raise
        if problem:
            self._rule_out(spec, problem)
        return not problem

    def _rule_out(self, spec: Spec, cause: str) -> None:
        self._unimportable.add(spec)
        logger.warning("%s is a suspect, but stays in the worker: %s", spec.name, cause)

    def _ended(self, execution: Execution, outcome: ClaimOutcome) -> None:
        if outcome.verdict == Verdict.FAILED and execution.claim.suspicion < _LOST_FROM:
            # It may need something that only the worker's process has set up.
            with self._lock:
                self._remember(execution, _IN_WORKER)
            execution.error, outcome = None, execution.outcome(Verdict.RELEASED)
        self._executors.finish(execution, outcome)

    def _divide(self, child: SharedChild, error: BaseException) -> None:
        """Hand back the jobs of a child that has died, to run in smaller groups."""
        if not (present := list(child.running.values())):
            return
        logger.warning(
            "the child process that ran these suspects ended with status %s: %s",
            child.status, ", ".join(f"{x.spec.name} ({x.claim.id})" for x in present[:10]),
            exc_info=None if isinstance(error, ChildDied) else error,
        )  # fmt: skip
        verdict = Verdict.CRASHED if len(present) == 1 else Verdict.SUSPECTED
        if self._pool.ended_by_shutdown(child):
            verdict = Verdict.RELEASED
        split = new_id()
        with self._lock:
            for position, execution in enumerate(present):
                self._remember(execution, f"{split}.{position % _PARTS}")
                self._executors.finish(execution, execution.outcome(verdict))


def _takes_turns(execution: Execution) -> bool:
    in_child = execution.executor in ("process", "quarantine")
    return execution.claim.suspicion >= (_ALL_TAKE_TURNS_FROM if in_child else _TURNS_FROM)
