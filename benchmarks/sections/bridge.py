"""Serving a BullMQ queue, beside the worker of BullMQ's own Python package."""

import asyncio
import time
from contextlib import closing

from bullmq import Queue

from benchmarks.arena import Arena
from benchmarks.contestants import pause
from benchmarks.contestants.values import order
from benchmarks.entrants import BULLMQ, TREADLE
from tests.support.redis import RedisServer


def bridge(venue):
    """One worker drains 10,000 jobs from a BullMQ queue, until BullMQ shows them all
    completed. Treadle also validates each one, and records it in the store of the column. BullMQ
    has a Redis of its own. The window is 100 by default."""
    jobs = venue.scaled(10_000)
    ours = [TREADLE.tuned(window=None), TREADLE.tuned("Treadle, window of 1,000", window=1000)]
    for entrant in venue.turns([*ours, BULLMQ]):
        server = RedisServer(durable=True, appendfsync=venue.options.appendfsync)
        with server, venue.arena() as store, closing(Arena(server.url, store.folder, None)) as own:
            asyncio.run(_fill(server.url, jobs))
            arena = own if entrant is BULLMQ else store
            worker = arena.worker(entrant.tuned(serves=server.url))
            while server.run("ZCARD", "bull:bench:completed") < jobs:
                arena.check()
                time.sleep(4 * pause(worker.began))
            yield entrant.label, "jobs/s", jobs / (time.monotonic() - worker.began)


async def _fill(url, jobs):
    queue = Queue("bench", {"connection": url})
    await queue.addBulk([{"name": "echo0", "data": order(n)} for n in range(jobs)])
    await queue.close()
