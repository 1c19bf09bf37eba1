"""Enqueueing a seeded load of jobs, and writing down what the store answered."""

import math
import random
import time
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from pydantic_core import from_json, to_json

from chaos.jobs import app, weight
from chaos.mix import Card, deal, every_debounce_key
from chaos.parts import JOBS_IN_A_PART, MIXED, QUICK, part_of
from chaos.persisting import persist

PRODUCERS = 2
"""They race, with batches that name the same unique keys in different orders."""
_BEAT = 0.04
"""Seconds. They send the mix on the same beat, or their transactions would seldom overlap."""


@dataclass(slots=True)
class Enqueue:
    """One call. If its batch raised it is in doubt: it has no job, but may have been stored."""

    n: int
    name: str
    unique_key: int | None
    """Its debounce key or its idempotency key."""
    sent: float
    answered: float = math.inf
    job_id: str | None = None
    created: bool = False


class Producer:
    """Every call has a number of its own. A refused batch is sent again under new numbers."""

    def __init__(self, seed: int, number: int, folder: Path) -> None:
        self._folder = folder
        self._file = f"enqueues-{number}"
        self._created = 0
        self._mixed = 0
        self._chance = random.Random(f"{seed} {number}")
        self._cards = deal(random.Random(self._chance.random()))
        self._numbers = count(number, PRODUCERS + 1)  # One more sends the jobs that are faults.

    def send_until(self, total: float, mixed: float) -> None:
        """Until the mix has made `mixed` jobs, with the steps to come, and all calls `total`.

        Steps do not count towards the total, since a run that is cancelled early has none.
        """
        for _ in range(3):  # The producers are called together, so these are likely to collide.
            self.send(every_debounce_key(self._chance))
        while self._mixed < mixed:
            wanted = min(self._chance.choice([1, 10, 50, 100]), mixed - self._mixed)
            cards = []
            while wanted > 0:
                cards.append(next(self._cards))
                wanted -= weight(cards[-1].name)
            self._mixed += sum(weight(call.name) for call in self.send(cards) if call.created)
        while self._created < total:
            name = QUICK[self._created * PRODUCERS // JOBS_IN_A_PART % len(QUICK)]
            wanted = min(self._chance.choice([1, 10, 100, 1000]), math.ceil(total - self._created))
            self.send([Card(name, {}, 0)] * wanted)

    def send(self, cards: list[Card]) -> list[Enqueue]:
        return persist(partial(self._try_sending, cards))

    def _try_sending(self, cards: list[Card]) -> list[Enqueue]:
        part = part_of(cards[0].name)
        numbered = {next(self._numbers): card for card in cards}
        calls = [card.bind(n) for n, card in numbered.items()]
        if part == MIXED:
            time.sleep(-time.time() % _BEAT)
        sent = time.time()
        batch = [Enqueue(n, card.name, card.unique_key(n), sent) for n, card in numbered.items()]
        try:
            handles, answered = app.enqueue_many(calls), time.time()
            for call, handle in zip(batch, handles, strict=True):
                call.answered, call.job_id, call.created = answered, handle.id, handle.created
        finally:
            with (self._folder / part / self._file).open("ab") as file:
                file.write(to_json(batch) + b"\n")
        self._created += sum(call.created for call in batch)
        return batch


def read_batches(part: Path) -> list[list[Enqueue]]:
    lines = (line for file in part.glob("enqueues-*") for line in file.read_bytes().splitlines())
    return [[Enqueue(**call) for call in from_json(line)] for line in lines]
