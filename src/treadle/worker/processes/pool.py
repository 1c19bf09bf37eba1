"""The child processes in which jobs run that must be stoppable, or need a core of their own."""

import os
import signal
import threading
import time
from collections.abc import Iterable

from treadle.events.logs import logger
from treadle.jobs.spec import Spec
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.failures import describe
from treadle.runtime.registry import Registry
from treadle.support.errors import UsageError
from treadle.worker.execution import Execution
from treadle.worker.memory import in_megabytes, warn_if_too_low
from treadle.worker.processes.child import Child, ChildDied, ChildNotStarted
from treadle.worker.shortage import Shortage

_IDLE_LIFE = 60.0


class ProcessPool:
    """Children are started on demand and reused. No more start at once than there are cores, and a
    job takes whichever is ready first, so a burst of quick jobs needs only a few."""

    def __init__(self, registry: Registry, most: int, max_memory: int | None = None) -> None:
        self.most = most
        self._max_memory = max_memory
        self._warned_of_limit = False
        self.shortage = Shortage("child process")
        self.stopping = threading.Event()
        """Set when the worker has been told to stop."""
        self._registry = registry
        self._changed = threading.Condition()
        self._idle: list[tuple[float, Child]] = []
        self._all: set[Child] = set()
        self._starting = 0
        self._closed = False
        self.learn_jobs()

    def learn_jobs(self) -> None:
        """Set `names` to those of the jobs that always run in a child."""
        registry = self._registry
        self.names = frozenset(
            name
            for name in (*registry.jobs, *registry.aliases)
            if registry.specs[name].placement({})[0] == "process"
        )

    def check(self, specs: Iterable[Spec]) -> None:
        """Refuse now if a child could not import one of these jobs."""
        if not (specs := [spec for spec in specs if spec.name in self.names]):
            return
        try:
            child = self._start()
        except ChildNotStarted as error:
            raise UsageError(
                f"{specs[0].name} runs in a child process, but none can be started ({error}); "
                "raise the limits on processes, memory and open files"
            ) from None
        try:
            for spec in specs:
                child.load(spec)
        except BaseException:
            self._discard(child)
            raise
        self._give_back(child)

    def run(self, execution: Execution) -> ClaimOutcome:
        if not (child := self._take(execution)):
            # While children are short, the worker claims fewer of `names`. A job that needs a child
            # only for its own timeout would be claimed again at once, so it waits in the store.
            waits = not execution.stopped and execution.claim.name not in self.names
            return execution.make_way() if waits else execution.outcome(Verdict.UNSTARTED)
        try:
            return child.run(execution)
        except UsageError as error:
            return execution.failed(describe(error, ""))
        except ChildDied:
            innocent = self.ended_by_shutdown(child)
            return execution.outcome(Verdict.RELEASED if innocent else Verdict.CRASHED)
        finally:
            if self._has_outgrown(child, execution.spec):
                self._discard(child)
            else:
                self._give_back(child)

    def _has_outgrown(self, child: Child, spec: Spec) -> bool:
        limit = self._max_memory
        if limit is None or not child.alive or (size := child.size) <= limit:
            return False
        logger.info(
            "a child process has %s after %s, which is past the limit of %s, and is replaced",
            in_megabytes(size), spec.name, in_megabytes(limit),
        )  # fmt: skip
        if not self._warned_of_limit:
            self._warned_of_limit = warn_if_too_low(limit, child.fresh_size, "a child process")
        return True

    def ended_by_shutdown(self, child: Child) -> bool:
        """systemd sends SIGTERM to every process of a service, and a child may notice it first."""
        return self.stopping.wait(1 if child.status == -signal.SIGTERM else 0)

    def note_shortage(self, error: BaseException) -> None:
        self.shortage.note(error, has=len(self._all))

    def retire_idle(self) -> None:
        """End the children that have long been idle, but not the last that has a lifespan open."""
        stale: list[Child] = []
        with self._changed:
            for since, child in list(self._idle):
                others = (other.lifespans for other in self._all - {child, *stale})
                is_last = bool(child.lifespans.difference(*others))
                if time.monotonic() - since > _IDLE_LIFE and not is_last:
                    self._idle.remove((since, child))
                    stale.append(child)
        for child in stale:
            self._discard(child)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            idle, self._idle = [child for _, child in self._idle], []
            busy = self._all - set(idle)
        for child in busy:
            child.kill()
        for child in idle:
            child.ask_to_leave()
        for child in idle:
            self._discard(child)

    def _take(self, execution: Execution) -> Child | None:
        while not (execution.stopped or self._closed):
            with self._changed:
                room = len(self._all) + self._starting < self.most
                child = self._pick_idle(execution.spec, room)
                if not child and not (room and self._starting < (os.cpu_count() or 1)):
                    self._changed.wait(0.05)
                    continue
                self._starting += not child
            if child and child.alive and not child.outdated:
                return child
            if child:
                self._discard(child)
                continue
            try:
                return self._start()
            except ChildNotStarted as error:
                self.note_shortage(error)
                return None
            finally:
                with self._changed:
                    self._starting -= 1
                    self._changed.notify()
        return None

    def _pick_idle(self, spec: Spec, room: bool) -> Child | None:
        """The latest to have worked, but so that each lifespan opens in as few children as can be.

        A job goes first to a child that has its lifespans open. While there is `room` for another
        child, it leaves alone one that has only other lifespans open, since their jobs would find
        that child busy and open them elsewhere.
        """
        needed = set(spec.lifespans)
        best, best_fit = None, (0, False)
        for entry in reversed(self._idle):
            opened = entry[1].lifespans
            if opened == needed:
                best = entry
                break
            fit = (len(opened & needed), not opened)
            if fit > best_fit or not (best or room):
                best, best_fit = entry, fit
        if best:
            self._idle.remove(best)
        return best[1] if best else None

    def _start(self) -> Child:
        child = Child(self._registry)
        self.shortage.clear()
        with self._changed:
            self._all.add(child)
        return child

    def _give_back(self, child: Child) -> None:
        with self._changed:
            if child.alive and not self._closed:
                self._idle.append((time.monotonic(), child))
                self._changed.notify()
                return
        self._discard(child)

    def _discard(self, child: Child) -> None:
        child.close()
        with self._changed:
            self._all.discard(child)
            self._changed.notify()
