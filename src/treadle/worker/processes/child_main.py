"""What a child process does: import jobs, and run them.

It is told either to `run` one at a time on its main thread, or to `begin` many at once.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from treadle.model.exchanges import Claim, ClaimOutcome
from treadle.runtime.registry import REGISTRIES, Registry, importing_in_child
from treadle.runtime.running import RunningJob
from treadle.stores import Store
from treadle.support import system
from treadle.support.errors import UsageError
from treadle.support.modules import Source
from treadle.worker.ambient import Ambient, Arithmetic
from treadle.worker.batch_call import as_one
from treadle.worker.dispatcher import POLL
from treadle.worker.execution import Execution
from treadle.worker.executors import Executors
from treadle.worker.memory import resident
from treadle.worker.processes.child_logs import LogForwarder
from treadle.worker.processes.importing import import_file
from treadle.worker.processes.remote_store import RemoteStore
from treadle.worker.processes.tracebacks import PackedError, pack
from treadle.worker.resources import hosting
from treadle.worker.threads import LoopThread
from treadle.workflows.cache import Cache
from treadle.workflows.inputs import Inputs


class _Parent:
    """The worker, as its child sees it. It is the `Host` of the child's jobs."""

    def __init__(self, pipe: Connection) -> None:
        self.stopping = False
        self.orders: SimpleQueue[Any] = SimpleQueue()
        self._pipe = pipe
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._sending = threading.RLock()
        self._calling = threading.Lock()
        self.pid = os.getpid()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, *message: object) -> None:
        if os.getpid() == self.pid:  # What a job forks must not write into our messages.
            with self._sending:
                self._pipe.send(message)

    def call(self, of_worker: bool, method: str, *args: object, **kwargs: object) -> Any:
        """Call a method of the worker's store, or else of the app's. They differ in `job.run()`."""
        return self._ask("call", of_worker, method, args, kwargs)

    def changed(self, job: RunningJob) -> None:
        """Updates go at intervals, from `_keep_reporting`."""

    def emit(self, claim: Claim, value: bytes) -> None:
        """It goes at once, so that the child's death does not lose it."""
        self.send("emit", claim[:2], value)

    def flush_output(self, claim: Claim) -> None:
        self._ask("flush", claim[:2])

    def _ask(self, *message: object) -> Any:
        if os.getpid() != self.pid:
            raise UsageError("a process that a job forked cannot use the job's App; make a new App")
        with self._calling:
            self.send(*message)
            succeeded, value = self._replies.get()
        if not succeeded:
            raise value
        return value

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while message := self._pipe.recv():
                if message[0] == "reply":
                    self._replies.put(message[1:])
                elif message[0] == "stopping":
                    self.stopping = True
                else:
                    self.orders.put(message)
        self.orders.put(("leave",))


class _Runner:
    """Does what the worker orders. Each order is a method here."""

    def __init__(
        self,
        parent: _Parent,
        location: str,
        levels: dict[str, int],
        expect_timeout: Callable[[float | None], None],
    ) -> None:
        self._parent = parent
        self._expect_timeout = expect_timeout
        self._logs = LogForwarder(partial(parent.send, "log"), levels)
        self._ambient = Ambient()
        self._location = location
        self._loop = LoopThread().loop
        self._registries: dict[str, Registry] = {}
        self._made: Registry | None = None
        """The app that the factory made, if there is one."""
        self._fresh = True
        """Whether it has yet to start a job."""
        self._stores: dict[Registry, Store] = {}
        self._resources = ExitStack()
        self._running: dict[tuple[str, int], Execution] = {}
        self._executors: Executors | None = None
        self._cache = Cache()
        self._reporting = threading.Lock()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def load(
        self,
        name: str,
        sources: Sequence[Source],
        lifespans: Sequence[str],
        setup: Callable[[], None] | None,
        factory: Callable[[], Registry] | None,
    ) -> str | None:
        """Import the module of a job, then those of its hooks. Returns what went wrong."""
        with self._logs.importing():
            problem = self._import(sources, setup, factory)
            problem = problem or self._adopt(name, sources[0], lifespans)
        self._ambient = Ambient()
        return problem

    def _import(
        self,
        sources: Sequence[Source],
        setup: Callable[[], None] | None,
        factory: Callable[[], Registry] | None,
    ) -> str | None:
        doing = f"importing {sources[0].file}"
        try:
            importing_in_child.set(True)
            if setup and not self._registries:
                setup()
            if factory and not self._made:
                doing = "the app's factory"
                self._made = factory()
            for module, file in dict.fromkeys(sources):
                doing = f"importing {file}"
                import_file(file, module)
        except BaseException as error:
            return f"{doing} raised {type(error).__name__}: {error}"
        finally:
            importing_in_child.set(False)
        return None

    def _adopt(self, name: str, source: Source, lifespans: Sequence[str]) -> str | None:
        """Find the job's app among the imports, and give it the worker's store."""
        apps = [self._made] if self._made else REGISTRIES
        found = (x for x in apps if name in x.specs and x.specs[name].module == source.module)
        if not (registry := next(found, None)):
            return f"importing {source.file} does not define it"
        defined = {lifespan.name for lifespan in registry.specs[name].lifespans}
        if missing := [lifespan for lifespan in lifespans if lifespan not in defined]:
            return f"no import defines its lifespan {missing[0]}"
        if not self._registries:
            self._use_chosen_loop()
        self._registries[name] = registry
        if registry not in self._stores:
            own, ask = registry.store, self._parent.call
            registry.store = RemoteStore(partial(ask, False), own, self._location)
            self._stores[registry] = RemoteStore(partial(ask, True), own, self._location)
            self._resources.enter_context(hosting(registry, self._loop))
        return None

    def _use_chosen_loop(self) -> None:
        """The user's imports may choose another kind of loop, as psycopg needs on Windows."""
        with closing(asyncio.new_event_loop()) as chosen:
            if type(chosen) is not type(self._loop):
                self._loop = LoopThread().loop

    def run(
        self, name: str, claims: list[Claim], arithmetic: Arithmetic
    ) -> list[tuple[ClaimOutcome, PackedError | None]]:
        execution = as_one([self._accept(name, claim) for claim in claims])
        execution.inputs.read_ahead([execution.claim] if execution.shares else [])
        context = self._ambient.new_context()
        context.run(arithmetic.apply)
        # The job's timeout counts from "started", so a slow lifespan must open before that.
        outcome = execution.open_lifespans(self._loop) if execution.spec.lifespans else None
        if not outcome:
            if self._fresh:
                self._fresh = False
                self._parent.send("size", resident())
            self._parent.send("started")
            self._expect_timeout(execution.timeout)
            outcome = context.run(execution.run_blocking, self._loop)
            self._expect_timeout(None)
        endings = execution.endings(outcome)
        for _, its_outcome in endings:
            self._drop(its_outcome)
        return [(its_outcome, pack(member.take_error())) for member, its_outcome in endings]

    def begin(self, name: str, claims: list[Claim], arithmetic: Arithmetic) -> None:
        if not self._executors:
            arithmetic.apply()
            self._executors = Executors(self._loop, None, self._ended)
        self._executors.start([self._accept(name, claim) for claim in claims])

    def stop(self, key: tuple[str, int]) -> None:
        if execution := self._running.get(key):
            execution.stop()

    def _accept(self, name: str, claim: Claim) -> Execution:
        registry = self._registries[name]
        store = self._stores[registry]
        inputs = Inputs(store, self._cache, [claim])
        execution = Execution(claim, registry, store, inputs, self._parent)
        self._running[claim[:2]] = execution
        return execution

    def _ended(self, outcome: ClaimOutcome) -> None:
        self._drop(outcome)
        raised = self._executors.errors.pop(outcome[:2], None) if self._executors else None
        self._parent.send("ended", outcome, pack(raised.error if raised else None))

    def _drop(self, outcome: ClaimOutcome) -> None:
        with self._reporting:
            execution = self._running.pop(outcome[:2])
            execution.job.ended = True
            self._report(execution)
        with suppress(OSError, ValueError):  # A closed stream must not cost the job its outcome.
            sys.stdout.flush()

    def close(self) -> None:
        self._resources.close()

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(POLL)
            self._cache.trim()
            with self._reporting:
                for execution in list(self._running.values()):
                    self._report(execution)
            if self._executors:
                self._executors.relieve_shortage()

    def _report(self, execution: Execution) -> None:
        if update := execution.job.take_update():
            self._parent.send("update", update)


def main() -> None:
    pipe, stacks = map(int, sys.argv[1:3])
    system.allow_any_output()
    expect_timeout = system.offer_stacks(stacks)
    parent = _Parent(system.passed_pipe(pipe))
    system.lead_group(tied=True)
    _, levels, sys.argv, location = parent.orders.get()
    runner = _Runner(parent, location, levels, expect_timeout)
    parent.send("answer", None)
    while True:
        match parent.orders.get():
            case ("load", *details):
                parent.send("answer", runner.load(*details))
            case ("run", *details):
                parent.send("answer", runner.run(*details))
            case ("begin", *details):
                runner.begin(*details)
            case ("stop", key):
                runner.stop(key)
            case _:
                break
    runner.close()
