"""What a worker has yet to tell its store, and what it does when the store will not take that.

An exchange can fail because the store is away, or because of one thing in it: a large result
under a short `statement_timeout`, say. The error does not tell which, as both can show as a lost
connection. So each failure is followed by an empty exchange. While those fail too it is an outage,
and nothing is given up. Otherwise the largest outcome is set aside to be tried alone, between the
exchanges that keep other jobs going, and the rest go in smaller reports.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treadle.events.logs import logger
from treadle.model.exchanges import ClaimOutcome, ProgressUpdate, Verdict
from treadle.model.failures import describe, dump_error
from treadle.support.errors import StoreFull, StoreUnavailable

GIVE_UP_AFTER = 20.0
"""Seconds for which a store that works must refuse an outcome, before its job is failed."""
_LEAST_REFUSALS = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_MOST_BYTES = 32 * 2**20


@dataclass(eq=False)
class _SetAside:
    outcome: ClaimOutcome
    failure: ClaimOutcome | None = None
    """What reports that the store would not take `outcome`."""
    error: Exception | None = None
    """From the last time that it was sent alone."""
    probing: bool = False
    """Whether to send an empty update for the job next. The store must lock the job's row for that.
    So if the update succeeds, neither an outage nor a lock kept the outcome out."""
    refusals: int = 0
    """Failed tries in a row, each followed by a probe that succeeded."""
    refused_since: float = 0
    due: float = 0
    pause: float = _FIRST_PAUSE


class Report(NamedTuple):
    """What goes in one exchange."""

    outcomes: Sequence[ClaimOutcome] = ()
    updates: Sequence[ProgressUpdate] = ()
    claims: bool = False
    """Whether it is an ordinary exchange, which may also claim jobs."""
    aside: _SetAside | None = None


_EMPTY = Report()


class Outbox:
    """After `take`, call either `sent` or `failed`."""

    def __init__(self) -> None:
        self.outcomes: list[ClaimOutcome] = []
        self.updates: list[ProgressUpdate] = []
        self._aside: list[_SetAside] = []
        self._most = math.inf
        """Outcomes in one report. A failure halves it, and a success doubles it."""
        self._update_failures = 0
        self._last_failed = False
        self._just_retried = False

    @property
    def unsaved(self) -> dict[str, str]:
        """By job id, the error that keeps each outcome out of the store. Safe from any thread."""
        return {x.outcome.id: str(x.error) for x in list(self._aside) if x.error}

    def take(self) -> Report:
        if self._last_failed:
            return _EMPTY
        if self._update_failures:
            return Report(updates=self.updates)
        retry = self._retry() if self._aside and not self._just_retried else None
        self._just_retried = bool(retry)
        return retry or Report(self._first_outcomes(), self.updates, claims=True)

    def sent(self, report: Report) -> None:
        self._last_failed = False
        if not report.aside:
            del self.outcomes[: len(report.outcomes)]
            if report.updates:
                self.updates, self._update_failures = [], 0
            if report.outcomes:
                self._most = self._most * 2 if self.outcomes else math.inf
        elif report.outcomes:
            self._aside.remove(report.aside)
        else:
            self._count_refusal(report.aside)

    def failed(self, report: Report, error: Exception) -> None:
        self._last_failed = True
        if report is _EMPTY:
            for aside in self._aside:
                aside.refusals = 0
        elif report.aside:
            self._failed_alone(report, report.aside, error)
        else:
            if report.outcomes:
                largest = max(report.outcomes, key=lambda outcome: outcome.rough_size)
                self.outcomes.remove(largest)
                self._aside.append(_SetAside(largest))
                self._most = max(1, len(report.outcomes) // 2)
            self._update_failures += bool(report.updates)
            if self._update_failures > _LEAST_REFUSALS:
                logger.warning("some progress and log lines of jobs are not stored: %s", error)
                self.updates, self._update_failures = [], 0

    def _first_outcomes(self) -> list[ClaimOutcome]:
        """Up to a size that every store takes in one write."""
        size = 0
        for count, outcome in enumerate(self.outcomes):
            size += outcome.rough_size
            if count and (size > _MOST_BYTES or count >= self._most):
                return self.outcomes[:count]
        return self.outcomes[:]

    # Outcomes that were set aside

    def _retry(self) -> Report | None:
        aside = min(self._aside, key=lambda aside: aside.due)
        if aside.due > time.monotonic():
            return None
        if aside.probing:
            probe = ProgressUpdate(aside.outcome.id, aside.outcome.token, None, None)
            return Report(updates=[probe], aside=aside)
        return Report([aside.failure or aside.outcome], aside=aside)

    def _failed_alone(self, report: Report, aside: _SetAside, error: Exception) -> None:
        if not aside.error:
            logger.warning("the outcome of job %s is not stored yet: %s", aside.outcome.id, error)
        # A full store may take the outcome as soon as somebody makes room.
        aside.probing = not (isinstance(error, StoreFull) or aside.failure)
        aside.error, aside.failure = error, None
        if not (report.outcomes and aside.probing):
            aside.refusals = 0
            _wait(aside)

    def _count_refusal(self, aside: _SetAside) -> None:
        if not aside.refusals:
            aside.refused_since = time.monotonic()
        aside.probing, aside.refusals = False, aside.refusals + 1
        refused_for = time.monotonic() - aside.refused_since
        if aside.refusals >= _LEAST_REFUSALS and refused_for >= GIVE_UP_AFTER:
            aside.failure = _failure(aside.outcome, aside.error)
        else:
            _wait(aside)


def _wait(aside: _SetAside) -> None:
    aside.due = time.monotonic() + aside.pause
    aside.pause = min(2 * aside.pause, _LONGEST_PAUSE)


def _failure(outcome: ClaimOutcome, cause: Exception | None) -> ClaimOutcome:
    error = StoreUnavailable(
        f"the store takes other writes, but not this job's outcome ({outcome.verdict}, about "
        f"{outcome.rough_size:,} characters), so make that smaller or raise the store's limit: "
        f"{cause}"
    )
    document = dump_error(describe(error, ""))
    return ClaimOutcome(outcome.id, outcome.token, Verdict.FAILED, error=document)
