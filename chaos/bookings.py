"""Runs that resolve, catch, wait and undo, and the clerks who answer, cancel and redrive them."""

import random
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from chaos.acts import Act, read_acts
from chaos.jobs import OF_BOOKINGS, app, booking, confirmed, hasty_booking
from chaos.persisting import persist
from treadle import Event, Handle, Retry, State, StoreUnavailable, UsageError

_CLERKS = 4
_BEAT = 0.04
_BREAK = 0.3
_BEFORE_THE_SIGNAL = 8
"""How many steps a booking starts before it waits for its signal."""


class Card(NamedTuple):
    """How one booking goes."""

    moves: str
    """What its clerk does, in order."""
    ending: str
    """Its last state or, if it fails, its error's type."""
    breaks: bool = False
    hasty: bool = False
    timed: bool = False
    retries: int = 0
    cancels_late: bool = False
    """Whether a cancel waits until all the steps before the signal have started."""


_DECK = [
    Card("cancel redrive approve", "succeeded", cancels_late=True),
    Card("cancel", "cancelled", cancels_late=True),
    Card("", "LookupError", breaks=True, hasty=True),
    Card("redrive", "JobTimeout", timed=True),
    Card("decline redrive", "Abort"),
    Card("", "LookupError", breaks=True, retries=1),
    Card("approve", "succeeded", hasty=True),
    Card("cancel restart approve", "succeeded"),
    Card("approve cancel redrive", "succeeded"),
    Card("cancel redrive cancel redrive decline", "Abort", hasty=True),
    Card("cancel redrive", "LookupError", breaks=True, hasty=True),
    Card("cancel restart", "JobTimeout", timed=True),
]


class Heard(NamedTuple):
    job_id: str
    what: str
    """The end of the event's type, such as `started`; or `redriven`."""
    at: float


@dataclass
class Booking:
    id: str
    card: Card
    events: list[Heard]
    """Of the run, and of all its steps."""
    restarts: int = 0
    """How many were asked for."""
    in_doubt: bool = False
    """Whether an order raised, and so may have taken effect at any later time."""
    acts: list[Act] = field(default_factory=list)
    ending: str = ""

    def heard(self, job_id: str, what: str) -> int:
        return sum(event[:2] == (job_id, what) for event in self.events)

    @property
    def steps(self) -> dict[str, Act]:
        """The first execution of each, by its id."""
        acts = sorted(self.acts, key=lambda act: -act.at)
        return {act.job_id: act for act in acts if not act.what.startswith("undo:")}

    @property
    def undos(self) -> dict[str, list[Act]]:
        """Their executions, by the id of the step that they undo."""
        undos = defaultdict(list)
        for act in self.acts:
            if act.what.startswith("undo:"):
                undos[act.about].append(act)
        return dict(undos)


class Clerks:
    """Each plays one card after another. Even in a short storm they get through the deck."""

    def __init__(self, seed: int) -> None:
        self.bookings: list[Booking] = []
        self._seed = seed
        self._events: defaultdict[str, list[Heard]] = defaultdict(list)
        self._started: defaultdict[str, set[str]] = defaultdict(set)
        """The ids of each run's steps that have started."""
        self._numbers = count()
        self._stopping, self._closed = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(_CLERKS)

    def start(self) -> None:
        self._tasks = [self._threads.submit(self._work) for _ in range(_CLERKS)]

    def stop(self) -> list[Future[None]]:
        self._stopping.set()
        return self._tasks

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown()

    def hear(self, event: Event) -> None:
        if event.name in OF_BOOKINGS and event.job_id:
            what = "redriven" if event.data.get("reason") == "redriven" else event.type
            run_id, at = event.run_id or event.job_id, event.time.timestamp()
            self._events[run_id].append(Heard(event.job_id, what.rpartition(".")[2], at))
            if (event.type, event.name) == ("job.started", "book"):
                self._started[run_id].add(event.job_id)

    def _work(self) -> None:
        for n in self._numbers:
            if self._closed.is_set() or (self._stopping.is_set() and n >= len(_DECK)):
                return
            self._play(n, _DECK[n % len(_DECK)], random.Random(f"{self._seed} {n}"))
            self._stopping.wait(_BREAK)

    def _play(self, n: int, card: Card, chance: random.Random) -> None:
        workflow = (hasty_booking if card.hasty else booking).using(
            idempotency_key=str(n),
            timeout=chance.uniform(0.1, 1) if card.timed else None,
            retry=Retry(attempts=1 + card.retries, delay=0),
        )
        run = persist(partial(workflow.enqueue, n, card.breaks))
        self.bookings.append(played := Booking(run.id, card, self._events[run.id]))
        for move in card.moves.split():
            if move == "cancel":
                most = _BEFORE_THE_SIGNAL + card.moves.startswith("approve")
                self._wait_for_starts(run, most if card.cancels_late else chance.randint(0, most))
                self._order(played, run.cancel)
            elif move in ("redrive", "restart"):
                self._wait(partial(_has_ended, run))
                self._order(played, partial(run.redrive, move == "restart"), move == "restart")
            else:
                persist(partial(confirmed.send, n, move == "approve", idempotency_key=n))
        self._wait(partial(_has_ended, run))

    def _order(self, played: Booking, give: Callable[[], object], restarts: bool = False) -> None:
        def attempt() -> None:
            played.restarts += restarts
            try:
                with suppress(UsageError):  # It has succeeded, or an earlier try took effect.
                    give()
            except StoreUnavailable:
                played.in_doubt = True
                raise

        persist(attempt)

    def _wait_for_starts(self, run: Handle[str], starts: int) -> None:
        self._wait(lambda: len(self._started[run.id]) >= starts or _has_ended(run))

    def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._closed.wait(_BEAT):
                raise CancelledError


def _has_ended(run: Handle[str]) -> bool:
    return persist(run.status).state.finished


def read_bookings(bookings: list[Booking], folder: Path) -> list[Booking]:
    """Add what the steps wrote down, and how each run ended."""
    by_id = {one.id: one for one in bookings}
    for act in read_acts(folder):
        by_id[act.run_id].acts.append(act)
    for one in bookings:
        run = app.jobs.get(one.id).status()
        one.ending = run.error.type if run.error and run.state is State.FAILED else run.state
    return bookings
