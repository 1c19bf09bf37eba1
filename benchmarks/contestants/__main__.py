"""A contestant's worker, or its client. All that is timed in a client is timed by this code."""

import asyncio
import importlib
import inspect
import json
import logging
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contestants import pause, say
from benchmarks.contestants.values import LINKS, order

name, role = sys.argv[1:]
queue = importlib.import_module(f"benchmarks.contestants.{name}")


async def call(function, *arguments):
    value = function(*arguments)
    return await value if inspect.isawaitable(value) else value


async def until(question, *arguments):
    began = time.monotonic()
    while not await call(question, *arguments):
        await asyncio.sleep(pause(began))


async def have_given(handles, expected):
    results = await call(queue.results, handles)
    assert all(result == expected for result in results if result), results
    return all(results)


class Client:
    """What the suite can ask for."""

    async def singly(self, count):
        for n in range(count):
            await call(queue.enqueue, n)

    async def concurrently(self, callers, count):
        async def caller():
            for n in range(count):
                await queue.aenqueue(n)

        await asyncio.gather(*(caller() for _ in range(callers)))

    async def from_threads(self, threads, count):
        def caller(_):
            for n in range(count):
                queue.enqueue(n)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(caller, range(threads)))

    async def in_bulk(self, count):
        if hasattr(queue, "enqueue_many"):
            await call(queue.enqueue_many, count)
        else:
            await self.singly(count)

    async def pings(self, count):
        gaps = random.Random(0)  # Uneven, so that no poll falls in step with them.
        for n in range(count):
            await asyncio.sleep(gaps.uniform(0.01, 0.03))
            await call(queue.ping, n, order(n, time.monotonic()))

    async def settle(self, count):
        await until(queue.done, count)

    async def diamonds(self, count):
        handles = await call(queue.diamonds, count)
        await until(have_given, handles[-1:], 3)
        await until(have_given, handles, 3)

    async def chains(self, count):
        for _ in range(count):
            await until(have_given, [await call(queue.chain)], LINKS)

    async def decisions(self, count):
        handles = await call(queue.decisions, count)
        await until(have_given, handles[-1:], 10)
        await until(have_given, handles, 10)

    async def loop(self, turns):
        await until(have_given, [await call(queue.loop, turns)], turns)

    async def share(self, way, steps):
        await until(have_given, [await call(queue.share, way, steps)], steps)

    async def fan(self, items):
        await until(have_given, [await call(queue.fan, items)], sum(range(1, items + 1)))


async def serve():
    client = Client()
    await call(queue.prepare)
    say("connected")
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        began = time.monotonic()
        await getattr(client, method)(*arguments)
        say([began, time.monotonic()])


if name != "treadle":  # Its command sets the level, and would leave a handler of ours in place.
    logging.basicConfig(level=logging.WARNING)
main = serve() if role == "client" else queue.work()
if inspect.iscoroutine(main):
    getattr(queue, "uvloop", asyncio).run(main)
