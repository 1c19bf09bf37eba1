"""Reading what a job, or the steps of a run, have emitted."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from treadle.model.queries import OutputRow
from treadle.model.records import Ending, Record
from treadle.model.states import Kind, State
from treadle.model.time import SECOND
from treadle.runtime.waiting import Wait
from treadle.serialization.output import load_row
from treadle.stores import Store
from treadle.stores.contract import OUTPUT_MARK
from treadle.support.errors import UsageError

_PAGE = 1000
_LINGER = 5 * SECOND
"""How long after a cancel a stream waits for the job's code to stop."""
_TAG = 8
"""A cursor starts with this much of the end of its job's id, so that another's is refused."""


@dataclass(frozen=True, slots=True)
class Output:
    """One value from `current().emit(...)`, as `handle.stream()` gives it."""

    value: Any
    step: str | None
    """The path of the step that emitted it, such as `inner/job`, or `None` for a top-level job."""
    execution: int
    """The `current().execution` that emitted it. When this rises, the job has started again."""
    cursor: str
    """Pass it as `after=` to go on from the next value."""


class _Rows:
    """A job's part of its root's output: its own, and that of the steps below it."""

    def __init__(self, store: Store, job: Record) -> None:
        self._store = store
        self._id, self._root = job.id, job.root or job.id
        self._step_id = job.id if job.root and job.kind == Kind.JOB else None
        self._paths: dict[str | None, str | None] = {None: None, self._root: None, job.id: ""}
        """By the id of a run, what its steps' paths begin with. `None` if it is not in this job."""
        if not job.root:
            self._paths[None] = ""  # A restart has deleted the run, but its output is kept.

    def read(self, after: int, limit: int, *, last: bool = False) -> list[OutputRow]:
        return self._store.output(self._root, after, limit, step_id=self._step_id, last=last)

    def outputs(self, row: OutputRow) -> list[Output]:
        execution, parent, values = load_row(row.body)
        if (path := "" if row.job == self._id else self._path_of(parent)) is None:
            return []
        prefix = f"{self._id[-_TAG:]}-{row.position}-"
        return [
            Output(value, row.step and path + row.step, execution, f"{prefix}{count}")
            for count, value in enumerate(values, 1)
        ]

    def _path_of(self, run_id: str | None) -> str | None:
        runs: list[Record] = []
        while run_id not in self._paths:
            if found := self._store.get([str(run_id)]):
                runs += found
                run_id = found[0].parent
            else:
                self._paths[run_id] = self._paths[None]
        path = self._paths[run_id]
        for run in reversed(runs):
            # An item's name already begins with that of its `each`.
            if path is not None and run.kind != Kind.EACH:
                path += f"{run.step}/"
            self._paths[run.id] = path
        return path


def last_outputs(store: Store, job: Record, most: int) -> list[Output]:
    """The latest values of a job, oldest first. A nested run's are sought among its root's last."""
    rows = _Rows(store, job)
    found: list[Output] = []
    for row in rows.read(0, most, last=True):
        found[:0] = rows.outputs(row)[-most:]
    return found[-most:]


class Stream:
    """One reading of a job's output. `ended` looks once for the job's ending."""

    def __init__(
        self,
        store: Store,
        job_id: str,
        after: str | None,
        record: Callable[[], Record],
        ended: Callable[[], Ending | None],
    ) -> None:
        self._store, self._record, self._ended = store, record, ended
        self._rows: _Rows | None = None
        self._start = _parse_cursor(after, job_id)
        self._position = max(self._start[0] - 1, 0)
        self.hints = [job_id, job_id + OUTPUT_MARK]
        """The hints to wait for. Output is hinted by its root, which is known after one look."""

    def look(self) -> list[Output] | Ending | None:
        """The next values; or the job's ending, once there can be no more; or else nothing yet."""
        if not self._rows:
            job = self._record()
            self._rows = _Rows(self._store, job)
            if job.root:
                self.hints = [job.id, job.root + OUTPUT_MARK]
                return []  # The next wait has the right hints.
        if found := self._next_outputs(self._rows):
            return found
        if not (ending := self._ended()) or self._is_stopping(ending):
            return None
        # Values may have been stored between the last read and the ending. The ending is not kept
        # for later, since the job may be redriven while the caller handles those.
        if found := self._next_outputs(self._rows):
            return found
        self._record()  # Raises if there were no more values only because the job was deleted.
        return ending

    def _is_stopping(self, ending: Ending) -> bool:
        """A cancel ends a job at once, while its last values are still on their way."""
        if ending.state == State.SUCCEEDED:
            return False
        job = self._record()
        lately = self._store.now() < (job.finished_at or 0) + _LINGER
        return lately and (job.claimed or job.pending > 0)

    def _next_outputs(self, rows: _Rows) -> list[Output]:
        first, given = self._start
        found: list[Output] = []
        while not found and (page := rows.read(self._position, _PAGE)):
            for row in page:
                found += rows.outputs(row)[given if row.position == first else 0 :]
            self._position = page[-1].position
        return found


Waiting = Callable[[], Wait[list[Output] | Ending]]


def follow(wait: Waiting, conclude: Callable[[Ending], object]) -> Iterator[Output]:
    while isinstance(found := wait().block("stream"), list):
        yield from found
    conclude(found)


async def afollow(wait: Waiting, conclude: Callable[[Ending], object]) -> AsyncIterator[Output]:
    while isinstance(found := await wait().suspend(), list):
        for output in found:
            yield output
    conclude(found)


def _parse_cursor(after: object, job_id: str) -> tuple[int, int]:
    """The position of a row, and how many of its values have been given."""
    text = after.strip().lower() if isinstance(after, str) else after
    if text is None or text == "":  # An absent Last-Event-ID header is often read as "".
        return 0, 0
    shape = rf"{re.escape(job_id[-_TAG:])}-([0-9]{{1,14}})-([0-9]{{1,9}})"
    if not (isinstance(text, str) and (parts := re.fullmatch(shape, text))):
        raise UsageError(
            f"after={after!r} is not a cursor of the stream of job {job_id}; give the `cursor` of "
            "one of its outputs, or None for all of them"
        )
    return int(parts[1]), int(parts[2])
