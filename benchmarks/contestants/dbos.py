import asyncio
import threading

from dbos import DBOS

from benchmarks.contestants import TUNING, URL, ready
from benchmarks.contestants.values import order

DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "WARNING"})


@DBOS.step()
async def echo(order):
    return order


@DBOS.step()
async def add_up(orders):
    return sum(order["id"] for order in orders)


@DBOS.workflow()
async def diamond():
    first = await echo(order(1))
    return await add_up(await asyncio.gather(*(echo(first) for _ in range(3))))


@DBOS.step()
async def add_one(n):
    return n + 1


@DBOS.workflow()
async def decides():
    n = 0
    for _ in range(10):
        n = await add_one(n)
    return n


def launch(*queues):
    DBOS.listen_queues(queues)
    DBOS.launch()
    DBOS.register_queue(
        "bench", worker_concurrency=TUNING["concurrency"], polling_interval_sec=TUNING["poll"]
    )


async def prepare():
    await asyncio.to_thread(launch, "unused")


async def diamonds(count):
    return [await DBOS.enqueue_workflow_async("bench", diamond) for _ in range(count)]


async def decisions(count):
    return [await DBOS.enqueue_workflow_async("bench", decides) for _ in range(count)]


async def results(handles):
    found = await DBOS.list_workflows_async(workflow_ids=[x.workflow_id for x in handles])
    return [status.output for status in found]


def work():
    launch("bench")
    ready()
    threading.Event().wait()
