"""The workload. Each execution writes down when it began and ended, apart from the store.

A job returns the name of its execution, so a result shows which of them the store believed.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path

from treadle import App, Concurrency, Retry, current, each

TRACES = "CHAOS_TRACES"
"""The environment variable that names the folder of traces."""
LIMIT = 2
ITEMS = 6
JOBS_IN_A_RUN = ITEMS + 4

app = App(retention=None)
_numbers = count()


@cache
def _trace() -> int:
    return os.open(
        Path(os.environ[TRACES], str(os.getpid())), os.O_CREAT | os.O_WRONLY | os.O_APPEND
    )


@contextmanager
def execution() -> Iterator[str]:
    name = f"{os.getpid()}-{next(_numbers)}"

    def write() -> None:
        os.write(_trace(), f"{name} {current().id} {time.time()}\n".encode())

    write()
    try:
        yield name
    finally:
        write()


@app.job(name="plain", retry=Retry(attempts=2, delay=0.1))
async def plain(n: int, seconds: float = 0, stumbles: bool = False) -> str:
    with execution() as name:
        await asyncio.sleep(seconds)
        if stumbles and current().attempt == 1:
            raise ConnectionError("a first attempt that is meant to fail")
        return name


@app.job(name="keyed", concurrency=Concurrency(LIMIT, by="key"))
def keyed(n: int, key: int) -> str:
    with execution() as name:
        time.sleep(0.01)
        return name


@app.job(name="part")
def part(position: int) -> str:
    with execution() as name:
        time.sleep(0.002 * position)
        return name


@app.job(name="join")
def join(parts: list[str], first: str) -> list[str]:
    with execution() as name:
        return [name, first, *parts]


@app.workflow(name="run")
def run(n: int, key: int) -> list[str]:
    parts = each(part, range(ITEMS))
    first = plain.step(n)
    return join.using(after=[keyed.step(n, key)]).step(parts, first)


@app.job(name="tick")
def tick(schedule: int) -> str:
    with execution() as name:
        return name


SCHEDULES = [f"tick-{number}" for number in range(3)]
for number, schedule in enumerate(SCHEDULES):
    app.schedule("* * * * * *", tick.bind(number), name=schedule, catch_up="all")
