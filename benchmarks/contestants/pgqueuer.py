import json

import asyncpg
import uvloop  # noqa: F401 - the loop that this module runs on
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmarks.contestants import TUNING, URL, pong, ready_at_first
from benchmarks.contestants.values import NAMES, plain_value, revive


async def prepare():
    global queries
    queries = Queries(AsyncpgDriver(await asyncpg.connect(URL)))
    await queries.install()  # Its default tables are the durable ones.


def payload(n):
    return json.dumps(plain_value(n)).encode()


async def enqueue(n):
    await queries.enqueue(f"echo{n % NAMES}", payload(n))


async def enqueue_many(count):
    names = [f"echo{n % NAMES}" for n in range(count)]
    await queries.enqueue(names, [payload(n) for n in range(count)], [0] * count)


async def ping(n, order):
    await queries.enqueue(f"pinged{n % NAMES}", json.dumps(order).encode())


async def done(count):
    return not await queries.driver.fetch("SELECT 1 FROM pgqueuer LIMIT 1")


async def work():
    if TUNING["pool"]:
        driver = AsyncpgPoolDriver(await asyncpg.create_pool(URL, min_size=4, max_size=4))
    else:
        driver = AsyncpgDriver(await asyncpg.connect(URL))
    manager = QueueManager(Queries(driver))
    ready_at_first(manager, "fetch_jobs")

    async def echo(job):
        revive(json.loads(job.payload))

    async def pinged(job):
        pong(json.loads(job.payload)["total"])

    for n in range(NAMES):
        manager.entrypoint(f"echo{n}")(echo)
        manager.entrypoint(f"pinged{n}")(pinged)
    await manager.run(batch_size=TUNING["batch"])
