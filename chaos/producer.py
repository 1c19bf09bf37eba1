"""Enqueueing a seeded mix of jobs, and remembering which of them the store acknowledged."""

import random
import time
from itertools import count
from typing import Any

from chaos import jobs
from treadle import Call, StoreUnavailable

_KEYS = 8
_PATIENCE = 60


class Producer:
    """Every call has a number of its own. A refused batch is sent again under new numbers."""

    def __init__(self, seed: int) -> None:
        self.sent = 0
        """Acknowledged jobs, with the steps that they will have."""
        self.acknowledged: set[str] = set()
        self.in_doubt: list[list[int]] = []
        """The numbers of each batch whose enqueue raised: it may have been stored, but whole."""
        self._chance = random.Random(seed)
        self._numbers = count()

    def send_until(self, total: int) -> None:
        while self.sent < total:
            wanted = min(self._chance.choice([1, 10, 50, 100]), total - self.sent)
            self._send(self._chance.random(), wanted)
            self.sent += wanted
            time.sleep(0.01)

    def _send(self, seed: float, wanted: int) -> None:
        give_up = time.monotonic() + _PATIENCE
        while True:
            batch = self._batch(random.Random(seed), wanted)
            try:
                handles = jobs.app.enqueue_many(batch.values())
            except StoreUnavailable:
                self.in_doubt.append(list(batch))
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.1)
            else:
                self.acknowledged.update(handle.id for handle in handles)
                return

    def _batch(self, chance: random.Random, wanted: int) -> dict[int, Call[Any]]:
        batch: dict[int, Call[Any]] = {}
        while wanted:
            n, key, draw = next(self._numbers), chance.randrange(_KEYS), chance.random()
            if draw < 0.05 and wanted >= jobs.JOBS_IN_A_RUN:
                batch[n] = jobs.run.bind(n, key)
                wanted -= jobs.JOBS_IN_A_RUN - 1
            elif draw < 0.3:
                batch[n] = jobs.keyed.bind(n, key)
            elif draw < 0.4:
                batch[n] = jobs.plain.using(delay=chance.uniform(0, 2)).bind(n)
            else:  # The slow ones see to it that a fault finds every worker in mid-job.
                batch[n] = jobs.plain.bind(n, float(draw > 0.96), stumbles=draw < 0.43)
            wanted -= 1
        return batch
