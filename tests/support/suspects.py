"""Jobs that kill their process, and jobs that only happen to be there."""

import asyncio
import os
import time
from pathlib import Path

import psutil

from tests.support import gil
from tests.support.chores import app, hold_until_go, mark, marks
from tests.support.processes import kill
from tests.support.waiting import eventually
from treadle import Snooze, current, each

set_up_by_the_worker = []


@app.job
async def wait_on_loop(folder: Path) -> int:
    current().progress(1, 2)
    mark(folder / "started", os.getpid())
    while not (folder / "go").exists():
        await asyncio.sleep(0.02)
    return os.getpid()


@app.job
def kill_in_company(folder: Path, company: int) -> None:
    eventually(lambda: len(marks(folder / "started")) >= company, 60)
    mark(folder / "killed", os.getpid())
    kill()


@app.job(timeout=100)
def hold_in_child(folder: Path) -> int:
    return hold_until_go(folder)


@app.job(timeout=100)
def kill_own_child(folder: Path) -> None:
    mark(folder / "killed", os.getpid())
    os._exit(1)


@app.job
def hold_the_gil(folder: Path) -> None:
    mark(folder / "started", os.getpid())
    gil.holding(gil.sleeping(100))()


@app.job
def snooze_once(folder: Path) -> list[int]:
    mark(folder / "ran", os.getpid())
    if len(marks(folder / "ran")) == 1:
        raise Snooze(0)
    return [int(pid) for [pid] in marks(folder / "ran")]


@app.job
def read_setup() -> str:
    return set_up_by_the_worker[0]


@app.job
def double(n: int) -> int:
    return 2 * n


@app.job
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.workflow
def doubled_total(width: int) -> int:
    return total.step(each(double, range(width)))


def unimportable_jobs():
    @app.job
    def local_killer(folder: Path) -> None:
        mark(folder / "killed", os.getpid())
        kill()

    @app.job
    def local_hold(folder: Path) -> int:
        return hold_until_go(folder)

    return local_killer, local_hold


local_killer, local_hold = unimportable_jobs()


@app.job(executor="process")
def kill_worker_from_child(folder: Path) -> None:
    """As running out of memory does, where that kills a whole container."""
    mark(folder / "killed", os.getpid())
    kill(psutil.Process().ppid())
    time.sleep(100)
