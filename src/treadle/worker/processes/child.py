"""One child process, as its worker sees it. `child_main` is the other side.

They exchange tuples whose first item says what the rest is. A child has no store of its own: its
calls are made here, so it works with any store that the worker has, one in memory too.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from treadle.events.logs import logger
from treadle.jobs.lifespans import Lifespan
from treadle.jobs.spec import Spec, each_name
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.failures import describe
from treadle.model.states import Kind
from treadle.runtime.registry import Registry
from treadle.runtime.running import Host, RunningJob
from treadle.support import system
from treadle.support.errors import TreadleError, UsageError
from treadle.support.modules import Source
from treadle.worker.ambient import Arithmetic
from treadle.worker.execution import Execution
from treadle.worker.memory import resident
from treadle.worker.processes.child_logs import logger_levels
from treadle.worker.processes.tracebacks import PackedError, dumped_traceback, readable_dump

_POLL = 0.05
_MOST_LATE_MESSAGES = 1000
"""How many are read after a timeout, so that a job which keeps logging is still killed."""
_EXIT_TIMEOUT = 2.0
"""Seconds in which an idle child may close its resources."""
_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from treadle.worker.processes.child_main import main; main()"
)


class ChildDied(Exception):
    pass


class ChildNotStarted(TreadleError):
    """No job's code had a part in this."""


def plainly_unimportable(spec: Spec, registry: Registry) -> str | None:
    """Why no child could import the job, if that shows without trying."""
    if "<locals>" in spec.function.__qualname__ and not registry.factory:
        return "it is defined inside a function"
    return None if spec.file and Path(spec.file).is_file() else "it is not defined in a file"


class Child:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._store = registry.store
        """The store of the worker whose claim it runs."""
        self.lifespans: set[Lifespan] = set()
        """Those with `jobs=` that it has open."""
        self.fresh_size = 0
        """The bytes that it had in memory as its first job began."""
        self._loaded: set[Spec] = set()
        self._host: Host | None = None
        """The worker whose claim it runs."""
        self._told_of_stopping = False
        try:
            self._start()
        except (OSError, MemoryError) as error:
            raise ChildNotStarted(str(error) or "out of memory") from error
        try:
            self._send("hello", logger_levels(), sys.argv, registry.store.location)
            self._serve(None)
        except ChildDied:
            self.close()
            raise ChildNotStarted(f"it ended with status {self.status} as it started") from None

    def _start(self) -> None:
        with ExitStack() as kept, ExitStack() as given:
            self._stacks = kept.enter_context(tempfile.TemporaryFile(buffering=0))
            ours, theirs = Pipe()
            self._pipe = kept.enter_context(ours)
            handles = (given.enter_context(theirs).fileno(), system.handle_of(self._stacks))
            arguments = ["-c", _BOOT, *map(str, handles), *map(os.path.abspath, sys.path)]
            self._process = system.ProcessGroup(arguments, handles, tied=True)
            self._files = kept.pop_all()

    @property
    def status(self) -> int | None:
        return self._process.poll()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def size(self) -> int:
        return resident(self._process.pid)

    @property
    def outdated(self) -> bool:
        """Whether a job that it imported has been defined again since."""
        return any(self._registry.specs[spec.name] is not spec for spec in self._loaded)

    def import_job(self, spec: Spec, execution: Execution | None = None) -> str | None:
        """Have the child import the job. Returns what went wrong."""
        if spec in self._loaded:
            return None
        registry = self._registry
        if not (problem := plainly_unimportable(spec, registry)):
            sources = [Source(spec.module, Path(spec.file or "").absolute())]
            sources += registry.hook_sources(spec)
            named = [lifespan.name for lifespan in spec.lifespans]
            self._send("load", spec.name, sources, named, registry.child_setup, registry.factory)
            problem = self._serve(execution)
        if not problem:
            self._loaded.add(spec)
        return problem

    def load(self, spec: Spec, execution: Execution | None = None) -> None:
        """As `import_job`, but raises `UsageError`."""
        if problem := self.import_job(spec, execution):
            raise UsageError(
                f"{spec.name} runs in a child process, as a `def` with a timeout does, but a child "
                f"cannot import it: {problem}. Define it at the top level of a module, with any "
                "script's own work under `if __name__ == '__main__':`; or make it `async def`; or "
                "set executor='thread', where a timeout only sets current().cancelled"
            )

    def run(self, execution: Execution) -> ClaimOutcome:
        handed_back = Verdict.UNSTARTED
        try:
            self.load(execution.spec, execution)
            handed_back = Verdict.RELEASED
            self._store = execution.store
            self._order("run", execution)
            answers: list[tuple[ClaimOutcome, PackedError | None]] = self._serve(execution)
            for member, (_, packed) in zip(execution.members, answers, strict=True):
                member.error = packed and packed.unpack()
        except _Interrupted:
            stacks = "" if execution.stopped else self._dump_stacks()
            self.kill()
            self._collect_last_output(execution)
            if execution.stopped:
                return execution.outcome(handed_back)
            error = execution.timeout_error().with_traceback(dumped_traceback(stacks))
            execution.error = error
            return execution.retry_or_fail(error, describe(error, stacks))
        except ChildDied:
            self.kill()
            self._collect_last_output(execution)
            logger.warning(
                "the child process that ran %s (%s) ended with status %s",
                execution.spec.name, execution.claim.id, self._process.returncode,
            )  # fmt: skip
            raise
        return execution.adopt([outcome for outcome, _ in answers])

    def _collect_last_output(self, execution: Execution) -> None:
        """A killed child may have emitted values that are still in the pipe."""
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                if (message := self._pipe.recv())[0] == "emit":
                    self._handle(message, execution)

    def _tell_of_stopping(self) -> None:
        if self._host and self._host.stopping and not self._told_of_stopping:
            self._told_of_stopping = True
            self._send("stopping")

    def _job(self, key: tuple[str, int], execution: Execution | None) -> RunningJob | None:
        """The job that a message is about. A thread that an earlier job left may still send one."""
        return execution.job if execution and execution.claim[:2] == key else None

    def _order(self, order: str, execution: Execution) -> None:
        """Send the claims, with the order to `run` or to `begin` them."""
        self._host = execution.job.host
        name = execution.spec.name  # The child knows no aliases.
        stored_as = each_name(name) if execution.claim.kind == Kind.EACH else name
        claims = [x.claim._replace(name=stored_as) for x in execution.members]
        self._send(order, name, claims, Arithmetic.current())

    def _serve(self, execution: Execution | None) -> Any:
        """Do what the child asks, until it gives its answer."""
        late = 0
        while True:
            if execution and execution.job.cancelled:
                # The answer may have come in time, while this thread was waiting for the GIL.
                late += 1
                if execution.stopped or late > _MOST_LATE_MESSAGES or not self._pipe.poll():
                    raise _Interrupted
            match self._receive():
                case ("answer", answer):
                    return answer
                case message:
                    self._handle(message, execution)

    def _receive(self) -> Any:
        """The next message, or `None` after a moment without one."""
        self._tell_of_stopping()
        try:
            message = self._pipe.recv() if self._pipe.poll(_POLL) else None
        except (EOFError, OSError):
            raise ChildDied from None
        # What the job has forked may keep the pipe open after the child's death.
        if message is None and not self.alive:
            raise ChildDied
        return message

    def _handle(self, message: Any, execution: Execution | None) -> None:
        match message:
            case ("started",) if execution:
                self.lifespans.update(execution.spec.lifespans)
                if execution.timeout:
                    execution.job.start_clock(execution.timeout)
            case ("size", size):
                self.fresh_size = size
            case ("update", update) if execution:
                execution.job.relay(update)
            case ("emit", key, value) if job := self._job(key, execution):
                job.emit(value)
            case ("flush", key):
                job = self._job(key, execution) or RunningJob()
                self._send("reply", *_call(job.flush_output))
            case ("log", record):
                record.handle()
            case ("call", of_worker, method, args, kwargs):
                store = self._store if of_worker else self._registry.store
                self._send("reply", *_call(getattr(store, method), *args, **kwargs))

    def _send(self, *message: object) -> None:
        try:
            self._pipe.send(message)
        except OSError:
            raise ChildDied from None

    def _dump_stacks(self) -> str:
        """Where the child is, even if that is deep in C with the GIL held."""
        system.ask_for_stacks(self._process)
        deadline, text = time.monotonic() + 0.3, b""
        while time.monotonic() < deadline and b"<module>" not in text:
            time.sleep(0.005)
            text = system.read_stacks(self._stacks)
        dump = readable_dump(text.decode(errors="replace"))
        # The main thread comes last. Its frames below the job's own are Treadle's.
        frames = dump.strip().rpartition("\n\n")[2].splitlines()[1:]
        own = str(Path(__file__).parents[2])
        while frames and (own in frames[-1] or "<string>" in frames[-1]):
            frames.pop()
        return "\n".join(["Stopped here (most recent call last):", *reversed(frames), ""])

    def kill(self) -> None:
        """End the child and all that it started."""
        self._process.kill_all()

    def ask_to_leave(self) -> None:
        with suppress(ChildDied):
            self._send("leave")

    def close(self) -> None:
        self.ask_to_leave()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT)
        self.kill()
        self._files.close()


class _Interrupted(Exception):
    """The attempt was stopped, or its time is up."""


def _call(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> tuple[bool, object]:
    try:
        return True, function(*args, **kwargs)
    except TreadleError as error:
        return False, error
    except Exception as error:
        return False, TreadleError(f"{type(error).__name__}: {error}")
