import asyncpg
import uvloop  # noqa: F401 - the loop that this module runs on
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmarks.contestants import TUNING, URL, pong, ready_at_first


async def prepare():
    global queries
    queries = Queries(AsyncpgDriver(await asyncpg.connect(URL)))
    await queries.install()  # Its default tables are the durable ones.


async def enqueue(n):
    await queries.enqueue("echo", b"%d" % n)


async def enqueue_many(count):
    await queries.enqueue(["echo"] * count, [b"%d" % n for n in range(count)], [0] * count)


async def ping(sent):
    await queries.enqueue("timed", b"%f" % sent)


async def done(count):
    return not await queries.driver.fetch("SELECT 1 FROM pgqueuer LIMIT 1")


async def work():
    if TUNING["pool"]:
        driver = AsyncpgPoolDriver(await asyncpg.create_pool(URL, min_size=4, max_size=4))
    else:
        driver = AsyncpgDriver(await asyncpg.connect(URL))
    manager = QueueManager(Queries(driver))
    ready_at_first(manager, "fetch_jobs")

    @manager.entrypoint("echo")
    async def echo(job):
        int(job.payload)

    @manager.entrypoint("timed")
    async def timed(job):
        pong(float(job.payload))

    await manager.run(batch_size=TUNING["batch"])
