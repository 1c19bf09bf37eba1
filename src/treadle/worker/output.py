"""What jobs have emitted that their store does not have yet.

Output rides in the worker's exchanges, so all jobs share a commit. It stays here until an exchange
with it has succeeded, and so does the outcome of its job. If the store refuses a job's output, that
job waits, and the others go on.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from treadle.events.logs import logger
from treadle.model.exchanges import Claim, ClaimOutcome, ProgressUpdate
from treadle.serialization.output import dump_row
from treadle.support.errors import StoreUnavailable

_ROW_BYTES = 64 * 2**10
_EXCHANGE_BYTES = 2**20
_FLUSH_TIMEOUT = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 4.0


class _Backlog:
    """The unstored output of one claim. Sizes count all of the job's output up to some value."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.values: deque[bytes] = deque()
        self.row: ProgressUpdate | None = None
        """The row that is being sent. A retry sends it unchanged, so the store spots a repeat."""
        self.emitted_size = self.stored_size = claim.output_size
        self.outcome: ClaimOutcome | None = None
        self.error: Exception | None = None
        self.due = 0.0
        self.pause = _FIRST_PAUSE

    def next_row(self) -> ProgressUpdate:
        if not self.row:
            values, size = [], 0
            while self.values and size < _ROW_BYTES:
                values.append(self.values.popleft())
                size += len(values[-1])
            body, size = dump_row(self.claim, values), self.stored_size + size
            self.row = ProgressUpdate(self.claim.id, self.claim.token, None, None, (), body, size)
        return self.row


class PendingOutput:
    """Any thread may `add` and `flush`. The dispatcher calls `take`, then `sent` or `failed`."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._changed = threading.Condition()
        self._backlogs: dict[tuple[str, int], _Backlog] = {}
        """One for each claim that has emitted, until its outcome can be reported."""
        self._waiting: dict[_Backlog, None] = {}
        """Those with something to send, in the order of their turns."""

    def add(self, claim: Claim, value: bytes) -> None:
        with self._changed:
            if not (backlog := self._backlogs.get(claim[:2])):
                backlog = self._backlogs[claim[:2]] = _Backlog(claim)
            backlog.values.append(value)
            backlog.emitted_size += len(value)
            if backlog not in self._waiting:
                self._waiting[backlog] = None
                self._wake()

    def flush(self, claim: Claim) -> None:
        with self._changed:
            if not (backlog := self._backlogs.get(claim[:2])):
                return
            size = backlog.emitted_size
            if not self._changed.wait_for(lambda: backlog.stored_size >= size, _FLUSH_TIMEOUT):
                cause = backlog.error or "the store does not answer"
                raise StoreUnavailable(f"the job's output is not stored yet: {cause}")

    @property
    def unsaved(self) -> dict[str, str]:
        """By the id of a job that has ended, the error that keeps its output out of the store."""
        with self._changed:
            return {x.claim.id: str(x.error) for x in self._waiting if x.error and x.outcome}

    def hold_back(self, outcomes: list[ClaimOutcome]) -> list[ClaimOutcome]:
        """Keep the outcomes of the jobs with unstored output, and return the rest."""
        if not self._backlogs:
            return outcomes
        with self._changed:
            for outcome in outcomes:
                if backlog := self._backlogs.get(outcome[:2]):
                    backlog.outcome = outcome
                    if backlog not in self._waiting:
                        del self._backlogs[outcome[:2]]
            return [outcome for outcome in outcomes if outcome[:2] not in self._backlogs]

    def take(self) -> Sequence[ProgressUpdate]:
        """A row of each job in turn, up to a size. A row that has failed goes without others."""
        if not self._waiting:
            return ()
        rows: list[ProgressUpdate] = []
        size, now = 0, time.monotonic()
        with self._changed:
            for backlog in self._waiting:
                if backlog.due <= now and not (backlog.error and rows):
                    rows.append(backlog.next_row())
                    size += rows[-1].output_size - backlog.stored_size
                    if backlog.error or size >= _EXCHANGE_BYTES:
                        break
        return rows

    def sent(self, rows: Iterable[ProgressUpdate]) -> list[ClaimOutcome]:
        """Returns the outcomes that no longer wait."""
        freed = []
        with self._changed:
            for row in rows:
                backlog = self._backlogs[row[:2]]
                backlog.stored_size, backlog.row = row.output_size, None
                backlog.error, backlog.pause = None, _FIRST_PAUSE
                del self._waiting[backlog]
                if backlog.values:
                    self._waiting[backlog] = None
                elif backlog.outcome:
                    freed.append(backlog.outcome)
                    del self._backlogs[row[:2]]
            self._changed.notify_all()
            if freed or self._waiting:
                self._wake()
        return freed

    def failed(self, rows: Iterable[ProgressUpdate], error: Exception) -> None:
        with self._changed:
            for row in rows:
                backlog = self._backlogs[row[:2]]
                if not backlog.error:
                    logger.warning("the output of job %s is not stored yet: %s", row.id, error)
                backlog.error, backlog.due = error, time.monotonic() + backlog.pause
                backlog.pause = min(2 * backlog.pause, _LONGEST_PAUSE)
                self._waiting[backlog] = self._waiting.pop(backlog)

    def abandon(self, claims: Iterable[tuple[str, int]]) -> list[ClaimOutcome]:
        """Give up on those of these revoked claims that have ended, and whose output has failed
        time after time. Returns their outcomes, which the store will discard."""
        freed = []
        with self._changed:
            for key in claims:
                backlog = self._backlogs.get(key)
                if backlog and backlog.outcome and backlog.pause == _LONGEST_PAUSE:
                    freed.append(backlog.outcome)
                    del self._backlogs[key], self._waiting[backlog]
        return freed
