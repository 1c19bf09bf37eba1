"""Resizing, pausing and resuming one limit, all through the storm."""

import time
from functools import partial
from typing import NamedTuple

from chaos.background import Background
from chaos.jobs import app
from chaos.persisting import persist

_SIZES = [0, 1, 1, 2, 3, 5]
_BEAT = 0.2


class Spell(NamedTuple):
    """From when a change was acknowledged until the next was sent. A size of 0 is a pause."""

    since: float
    until: float
    size: int


class Steerer(Background):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.spells: list[Spell] = []

    def _run(self) -> None:
        while not self._stopping.is_set():
            persist(partial(_steer, size := self._chance.choice(_SIZES)))
            since = time.time()
            self._stopping.wait(_BEAT)
            self.spells.append(Spell(since, time.time(), size))
        persist(partial(_steer, max(_SIZES)))


def _steer(size: int) -> None:
    if size:
        app.limits.set("steered", concurrency=size)
        app.limits.resume("steered")
    else:
        app.limits.pause("steered")
