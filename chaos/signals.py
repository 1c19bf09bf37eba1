"""Runs that wait for a signal, and the sends that answer them, all through the storm."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from chaos.background import Background
from chaos.jobs import answer, answering, app, asking
from chaos.persisting import persist
from treadle import Handle, State, Status, UsageError
from treadle.signals.stored import SIGNAL, Channel, Send

KEYS = 4
"""They are few, so that sends and steps race. The send `n` has the key `n % KEYS`."""
_BEAT = 0.05
_ORDERS = [
    *[()] * 6,
    ("cancel",),
    ("cancel", "redrive"),
    ("cancel", "restart"),
    ("cancel", "restart", "cancel", "redrive"),
]


@dataclass
class Sends:
    """What became of the sends, each of which is its number."""

    sent: int = 0
    """Those below this number were all sent, with as many tries as that took."""
    taken: list[tuple[int, int]] = field(default_factory=list)
    """The key that a step waited for, and what it took."""
    kept: list[int] = field(default_factory=list)
    unfinished: list[int] = field(default_factory=list)
    """The key of each run that is still unfinished."""


class Signaller(Background):
    """On each beat it starts a run and makes a send, so no key has more runs than sends."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.sent = 0

    def _run(self) -> None:
        chance, runs = self._chance, deque[Handle[int | None]]()
        while not self._stopping.wait(_BEAT):
            n, key = self.sent, self.sent % KEYS
            ask = asking.using(idempotency_key=str(n)).enqueue
            timeout = chance.choice([None, None, None, 0, KEYS * _BEAT])
            # A job that sends can be killed between storing its send and pairing it.
            send = chance.choice([partial(answer.send, idempotency_key=n), answering.enqueue])
            runs.append(persist(partial(ask, key, timeout)))
            persist(partial(send, key, n))
            self.sent += 1
            if len(runs) > chance.randrange(12):
                self._meddle(runs.popleft())

    def _meddle(self, run: Handle[int | None]) -> None:
        for order in self._chance.choice(_ORDERS):
            with suppress(UsageError):  # It has succeeded.
                persist(
                    run.cancel if order == "cancel" else partial(run.redrive, order == "restart")
                )
            time.sleep(self._chance.uniform(0, 0.01))


def read_sends(sent: int, runs: Iterable[Status]) -> Sends:
    lists = [Channel("answer", str(key)).sends for key in range(KEYS)]
    kept = app.store.listed_documents(SIGNAL, lists, 2 * sent + 1)
    sends = Sends(sent, kept=[int(Send.load(record).value) for record in kept])
    for run in runs:
        key, step = run.arguments["key"], run.steps.get("answer")
        if not run.state.finished:
            sends.unfinished.append(key)
        # A run that was cancelled half way through a restart has given its send back.
        gave_back = run.state is State.CANCELLED and step and not step.arguments
        if step and step.state is State.SUCCEEDED and not gave_back:
            sends.taken.append((key, step.result))
    return sends
