"""`treadle run --pdb`: a terminal for breakpoints, and the debugger at each failure."""

import inspect
import os
import pdb
import signal
import sys
import threading
from bdb import BdbQuit
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from fnmatch import fnmatchcase
from functools import partial
from types import FrameType, TracebackType
from typing import Any

from treadle import Abort, Context, StepFailed
from treadle.cli.output import note
from treadle.jobs.batches import BatchSpec
from treadle.jobs.spec import Spec
from treadle.model.retry import snooze_of
from treadle.runtime.registry import Registry
from treadle.signals.names import is_signal

_NOT_THE_USERS = ("treadle.*", "contextlib")
"""The modules that the debugger passes over."""


class Debugger:
    """Its worker must have one slot, so that only one job at a time can want the terminal."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._terminal_users: list[Spec] = []
        """The jobs that are running, or whose failure is being shown."""
        self._printing = threading.Lock()
        self._prompt: _Prompt | None = None
        self._wanted = True
        """Whether failures open it, as they do until the user quits it once."""

    def if_free(self, printing: Callable[[], None]) -> None:
        """Call it unless a job is running, and so may stop at a breakpoint at any moment."""
        with self._printing:
            if not self._terminal_users:
                printing()

    def __enter__(self) -> None:
        """Enter it after the worker's signal handlers are set, and before the worker starts."""
        registry = self._registry
        with ExitStack() as stack:
            for spec in registry.jobs.values():
                if not (spec.is_remote or is_signal(spec.name)):
                    spec.set_debugged(True)
                    stack.callback(spec.set_debugged, False)
                if isinstance(spec, BatchSpec):
                    spec.on_results = partial(self._show_failed_items, spec)
                    stack.callback(setattr, spec, "on_results", None)
            registry.wrappers.append(self._attempt)
            stack.callback(registry.wrappers.remove, self._attempt)
            if not os.environ.get("PYTHONBREAKPOINT"):
                stack.callback(setattr, sys, "breakpointhook", sys.breakpointhook)
                sys.breakpointhook = self._breakpoint
            if sys.stdin.isatty():
                # `input` edits lines only on this stream, which by now leads to standard error.
                stack.enter_context(redirect_stdout(sys.__stdout__))
                stack.callback(sys.stdout.flush)
            self._interrupt: Any = signal.signal(signal.SIGINT, self._on_ctrl_c)
            stack.callback(signal.signal, signal.SIGINT, self._interrupt)
            self._undo = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _on_ctrl_c(self, *details: object) -> None:
        if self._prompt and self._prompt.is_open:
            note("\nAt this prompt, `c` goes on and `q` quits.")
        else:
            self._interrupt(*details)

    def _breakpoint(self, *, header: str | None = None) -> None:
        self._prompt = _Prompt()
        if header:
            self._prompt.message(header)
        self._prompt.set_trace(sys._getframe(1))

    @contextmanager
    def _terminal_for(self, spec: Spec) -> Iterator[None]:
        with self._printing:
            self._terminal_users.append(spec)
        try:
            yield
        finally:
            self._terminal_users.remove(spec)

    @contextmanager
    def _attempt(self, job: Context) -> Iterator[None]:
        with self._terminal_for(spec := self._registry.specs[job.name]):
            try:
                try:
                    yield
                finally:
                    if isinstance(getattr(sys.gettrace(), "__self__", None), pdb.Pdb):
                        sys.settrace(None)  # Stepping must not go on into the next job.
            except BdbQuit:
                self._wanted = False
                raise Abort("it was quit in the debugger") from None
            except Exception as error:
                self._post_mortem(spec, error)
                raise

    def _show_failed_items(self, spec: Spec, results: Sequence[object]) -> None:
        """A batch may give several items the same exception, which is shown once."""
        with self._terminal_for(spec):
            for error in {id(x): x for x in results if isinstance(x, Exception)}.values():
                self._post_mortem(spec, error)

    def _post_mortem(self, spec: Spec, error: Exception) -> None:
        # A step's failure has been shown already, where it happened.
        if not self._wanted or snooze_of(error) is not None or isinstance(error, StepFailed):
            return
        if not error.__traceback__:
            note(f"{spec.name} returned {error!r} without raising it, so it has no frame to open.")
        if not (traceback := _from_job_down(error.__traceback__, spec)):
            return
        note(f"{spec.name} raised {type(error).__name__}: {error}")
        if traceback.tb_next:
            note("`down` leads to where that was raised.")
        prompt = self._prompt = _PostMortem()
        prompt.reset()
        prompt.interaction(None, traceback)
        self._wanted = not prompt.was_quit


class _Prompt(pdb.Pdb):
    def __init__(self) -> None:
        super().__init__(skip=_NOT_THE_USERS, nosigint=True)
        self.is_open = False

    def interaction(self, *where: Any) -> None:
        self.is_open = True
        try:
            super().interaction(*where)
        finally:
            self.is_open = False

    def user_return(self, frame: FrameType, return_value: Any) -> None:
        """Stepping off the end of a job goes on, and not into the libraries that Treadle calls."""
        super().user_return(frame, return_value)
        caller = frame.f_back.f_globals.get("__name__", "") if frame.f_back else ""
        if caller.startswith("treadle.") and not self.quitting:
            self.set_continue()


class _PostMortem(_Prompt):
    """Opens in the outermost frame of its traceback, where `pdb` takes the innermost."""

    was_quit = False

    def get_stack(self, *where: Any) -> tuple[Any, int]:
        return super().get_stack(*where)[0], 0

    def set_quit(self) -> None:
        self.was_quit = True
        super().set_quit()


def _is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return not any(fnmatchcase(module, pattern) for pattern in _NOT_THE_USERS)


def _from_job_down(traceback: TracebackType | None, spec: Spec) -> TracebackType | None:
    """From the job's own function, past its decorators; failing that, from the user's first."""
    code = getattr(inspect.unwrap(spec.function), "__code__", None)
    users: list[TracebackType] = []
    while traceback:
        if _is_users(traceback.tb_frame):
            users.append(traceback)
        traceback = traceback.tb_next
    return next((x for x in users if x.tb_frame.f_code is code), users[0] if users else None)
