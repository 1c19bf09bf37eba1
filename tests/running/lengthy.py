"""Long jobs that a child process, or a real worker, can import."""

import asyncio
import os
from pathlib import Path

from tests.support.processes import kill
from tests.support.waiting import eventually
from treadle import App, JobCancelled, Retry, Snooze, current

app = App()


def three_starts():
    job = current()
    done = job.restore(list[int], [])
    job.emit(f"after {done}")
    job.checkpoint([*done, job.execution])
    if job.execution == 1:
        raise Snooze(0)
    if job.execution == 2:
        raise ConnectionError
    for n in range(2000):
        job.emit(n)
    return job.restore(list[int])


@app.job(retry=Retry(attempts=2, delay=0))
def on_thread() -> list[int]:
    return three_starts()


@app.job(retry=Retry(attempts=2, delay=0), executor="process")
def in_child() -> list[int]:
    return three_starts()


@app.job(retry=Retry(attempts=2, delay=0))
async def on_loop() -> list[int]:
    job = current()
    before = await job.arestore(list[int], [])
    await job.acheckpoint(before)
    return three_starts()


@app.job
def until_stopping() -> str:
    job = current()
    if not (saved := job.restore(str)):
        job.emit(job.stopping)
        eventually(lambda: job.stopping, 100)
        job.checkpoint(f"cancelled: {job.cancelled}")
        raise Snooze(0)
    return f"{saved}, attempt {job.attempt}, execution {job.execution}"


@app.job(executor="process")
def dies_twice() -> int:
    job = current()
    for n in range(300):
        job.emit(n)
    if job.execution < 3:
        kill()
    return job.attempt


@app.job(executor="process")
def dies_after_each_page(pages: int) -> int:
    job = current()
    if (page := job.restore(int, 0)) < pages:
        job.checkpoint(page + 1)
        kill()
    return job.execution


@app.job(executor="process")
def dies_in_the_same_place() -> None:
    current().checkpoint("starting")
    current().checkpoint({"done": set("abcdefgh")})
    kill()


@app.job(executor="process")
def emits_until_killed(folder: Path) -> None:
    with (folder / "emitted").open("wb", buffering=0) as tally:
        while True:
            current().emit(0)
            tally.write(b".")


@app.job
def kills_its_worker() -> int:
    job = current()
    for n in range(job.restore(int, 0), 6):
        for part in range(100):
            job.emit(100 * n + part)
        job.checkpoint(n + 1)
        if n == 2:
            kill()
    return job.execution


@app.job
def outlives_its_claim(folder: Path) -> str | None:
    job = current()
    if job.execution == 1:
        job.checkpoint("in time")
        (folder / "started").touch()
        eventually((folder / "go").exists, 100)
        job.emit("too late")
        try:
            job.checkpoint("too late")
        except JobCancelled as error:
            (folder / "refused").write_text(str(error))
        return None
    job.emit("second")
    (folder / "go").touch()
    eventually((folder / "refused").exists, 100)
    return job.restore(str)


@app.job
async def saves_when_handed_back() -> str:
    job = current()
    if saved := await job.arestore(str):
        return saved
    try:
        job.emit("started")
        await asyncio.Event().wait()
    finally:
        await job.acheckpoint("unwinding")


@app.job
def suspect() -> list[int]:
    job = current()
    job.emit(os.getpid())
    job.checkpoint([*job.restore(list[int], []), job.execution])
    if job.execution == 3:
        eventually(lambda: job.stopping, 100)
        raise Snooze(0)
    return job.restore(list[int], [])
