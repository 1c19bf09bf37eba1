"""Showing a job and its steps while they run."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple

from pydantic_core import from_json
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from treadle import Progress, State, StoreUnavailable
from treadle.cli.output import cell, note
from treadle.client.why import explain
from treadle.model.ids import step_id
from treadle.model.records import Record
from treadle.model.states import FINISHED, shown_state
from treadle.model.time import SECOND, moment, spoken
from treadle.signals.receipts import review_due
from treadle.signals.steps import awaited
from treadle.stores import Store
from treadle.worker.signals import Flag
from treadle.workflows.plans import Plan

_MOST_STEPS = 40
_PLAIN_PROGRESS_EVERY = 2.0
_EXPLAIN_AFTER = 5.0


class _Line(NamedTuple):
    name: str
    state: State
    completed: float = 0
    total: float | None = None
    detail: str = ""

    @property
    def tally(self) -> str:
        return f"{self.completed:,.0f}/{self.total:,.0f}" if self.total else ""


def follow(
    store: Store,
    job_id: str,
    stopping: Flag,
    if_free: Callable[[Callable[[], None]], None] | None = None,
) -> bool:
    """Show the job until it has finished or `stopping` is set. Returns whether it finished.

    A debugger gives `if_free`, which runs a printing function only while no job needs the terminal.
    There are then plain lines in place of the live display.
    """
    on_terminal = sys.stderr.isatty() and not if_free
    live = Live(console=Console(stderr=True), auto_refresh=False)
    watcher, printer = _Watcher(store, job_id), _Printer()
    pause = 0.005
    with live if on_terminal else nullcontext():
        while not stopping.wait(pause):
            with suppress(StoreUnavailable):
                lines = watcher.look()
                if on_terminal:
                    live.update(_table(lines), refresh=True)
                elif if_free:
                    if_free(partial(printer.print, lines))
                else:
                    printer.print(lines)
                if lines[0].state.finished:
                    return True
            pause = min(pause * 2, 0.1)
    return False


class _Watcher:
    """A step that has finished is not read again."""

    def __init__(self, store: Store, job_id: str) -> None:
        self._store = store
        self._id = job_id
        self._finished: dict[str, _Line] = {}
        self._last: tuple[object, float] = (None, 0.0)

    def look(self) -> list[_Line]:
        [job] = self._store.get([self._id])
        plan = Plan.of_run(job)
        ids = [step_id(job.expansion_id or "", at) for at in plan.sample(job.size, _MOST_STEPS)]
        review_due(self._store)  # The worker of `treadle run` has no scheduler to do this.
        unfinished = self._store.get([step for step in ids if step not in self._finished])
        lines = self._finished | {step.id: _line(self._store, step) for step in unfinished}
        self._finished = {step: line for step, line in lines.items() if line.state.finished}
        steps = [lines[step] for step in ids if step in lines]
        head = _line(self._store, job)
        if (head, steps) != self._last[0]:
            self._last = ((head, steps), time.monotonic())
        elif job.state not in FINISHED and (
            plan.held or time.monotonic() - self._last[1] > _EXPLAIN_AFTER
        ):
            why = explain(self._store, job)
            head = head._replace(detail=str(why) if why.stuck else head.detail)
        return [head, *steps]


def _line(store: Store, job: Record) -> _Line:
    state = State.RUNNING if job.pending and job.state == State.WAITING else shown_state(job.state)
    line = _Line(job.step or job.name, state)
    if job.size:
        line = line._replace(completed=job.size - job.pending, total=job.size)
    elif job.progress:
        progress = Progress(**from_json(job.progress))
        line = _Line(line.name, state, progress.completed, progress.total, progress.message or "")
    if state is State.SCHEDULED:
        until = f"until {moment(job.run_at).astimezone():%H:%M:%S}"
        line = line._replace(detail=awaited(store, job) or until)
    if job.finished_at and job.started_at:
        line = line._replace(detail=spoken((job.finished_at - job.started_at) / SECOND))
    return line


def _table(lines: Sequence[_Line]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for position, line in enumerate(lines):
        bar = ProgressBar(line.total, line.completed, width=24) if line.total else ""
        name = cell(f"  {line.name}" if position else line.name)
        grid.add_row(name, cell(line.state), bar, line.tally, cell(line.detail))
    return grid


class _Printer:
    """A line when a step's state changes, and now and then for its progress."""

    def __init__(self) -> None:
        self._printed: dict[str, tuple[_Line, float]] = {}

    def print(self, lines: Sequence[_Line]) -> None:
        head, *steps = lines
        for line in [*steps, head] if head.state.finished else lines:
            last, at = self._printed.get(line.name, (_Line("", State.WAITING), time.monotonic()))
            stale = last != line and time.monotonic() - at > _PLAIN_PROGRESS_EVERY
            if last.state != line.state or stale:
                self._printed[line.name] = (line, time.monotonic())
                note(" ".join(filter(None, [f"{line.name}:", line.state, line.tally, line.detail])))
