"""Jobs for tests with real worker processes. They tell what they do in files."""

import asyncio
import contextvars
import os
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

from tests.support import gil
from tests.support.processes import ON_WINDOWS, kill
from tests.support.waiting import eventually
from treadle import App, Concurrency, Debounce, Retry, current, each
from treadle.support.system import try_lock

app = App()
_turn = threading.Lock() if ON_WINDOWS else nullcontext()


def mark(file, *words):
    # On Windows two appends can land on each other, so threads and processes take turns.
    with _turn, file.open("a") as stream:
        if ON_WINDOWS:
            eventually(lambda: try_lock(stream.fileno()))
        stream.write(" ".join(map(str, words)) + "\n")


def marks(file):
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


@app.job
def square(n: int) -> int:
    return n * n


@app.job
async def nothing(n: int) -> None: ...


@app.job
def once(folder: Path, n: int) -> int:
    mark(folder / "ran", n, os.getpid())
    return n


def hold_until_go(folder):
    mark(folder / "started", os.getpid())
    eventually(lambda: (folder / "go").exists() or current().cancelled, 100)
    mark(folder / "stopped", os.getpid(), current().cancelled)
    return os.getpid()


@app.job
def hold(folder: Path) -> int:
    return hold_until_go(folder)


@app.job(concurrency=1)
def hold_slot(folder: Path) -> int:
    return hold_until_go(folder)


@app.job
async def block_loop(folder: Path) -> int:
    return hold_until_go(folder)


@app.job
def ignore_everything(folder: Path) -> None:
    mark(folder / "started", os.getpid())
    eventually((folder / "go").exists, 100)


@app.job
def poison(folder: Path) -> None:
    mark(folder / "poisoned", os.getpid())
    kill()


@app.job
def bystander(folder: Path) -> str:
    eventually(lambda: len(marks(folder / "poisoned")) >= 2)
    return "survived"


@app.job(concurrency=Concurrency(3, by="key"))
def crowd(folder: Path, key: str) -> None:
    """The first three wait for each other, so the limit is sure to be reached."""
    mark(folder / key, "in")
    eventually(lambda: len(marks(folder / key)) >= 3)
    mark(folder / key, "out")


@app.job
async def guarded(folder: Path) -> None:
    async with current().limit("printer", 2):
        mark(folder / "printer", "in")
        await asyncio.to_thread(eventually, lambda: len(marks(folder / "printer")) >= 2)
        mark(folder / "printer", "out")


def most_at_once(file):
    inside = most = 0
    for [word] in marks(file):
        inside += 1 if word == "in" else -1
        most = max(most, inside)
    return most


@app.job(debounce=Debounce(3600, by=()))
def refresh(n: int) -> None: ...


@app.job(timeout=60)
def hang(folder: Path, how: str) -> None:
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    helpers = [subprocess.Popen(command, start_new_session=own) for own in (False, True)]
    mark(folder / "pids", os.getpid(), *(helper.pid for helper in helpers))
    if how == "in C":
        gil.holding(gil.sleeping(600))()
    time.sleep(600)


@app.job(executor="process")
def hold_in_child(folder: Path) -> int:
    return hold_until_go(folder)


class Odd(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@app.job(executor="process")
def misbehave_in_child(how: str) -> str:
    if how == "raise":
        raise Odd("odd")
    sys.stdout.close()
    return how


@app.job(timeout=2)
def finish_during_hold(folder: Path) -> None:
    mark(folder / "started", os.getpid())
    eventually(lambda: marks(folder / "holding"))


@app.job
def hold_gil_for(folder: Path, seconds: int) -> None:
    eventually(lambda: marks(folder / "started"), 60)
    # The mark comes well into the hold, when the worker's last look at its child has found nothing.
    gil.holding(gil.sleeping(0.3), gil.marking(folder / "holding"), gil.sleeping(seconds))()


@app.job
def fork(folder: Path) -> None:
    """Holds, with a copy of its process beside it, as `multiprocessing` makes."""
    if not (pid := os.fork()):
        try:
            eventually((folder / "go").exists, 100)
        finally:
            os._exit(0)
    mark(folder / "forked", pid)
    hold_until_go(folder)


@app.job(executor="process", retry=Retry(delay=0, on=lambda error: isinstance(error, KeyError)))
def await_in_child(n: int) -> int:
    """The job itself may not wait, but code outside its context may, as on a thread."""
    return contextvars.Context().run(square.using(delay=0.1).enqueue(n).result, 30)


@app.job(executor="process", retry=Retry(delay=0, on=lambda error: isinstance(error, KeyError)))
def in_child(n: int) -> tuple[int, str]:
    context = current()
    context.log.info("attempt", n=context.attempt)
    if context.attempt == 1:
        raise KeyError
    with context.limit("children", 1):
        context.progress(1, 1)
        return os.getpid(), square.enqueue(n).id


@app.job(executor="process")
def meet_in_children(folder: Path, parties: int) -> int:
    mark(folder / "met", os.getpid())
    eventually(lambda: len(marks(folder / "met")) >= parties)
    return os.getpid()


@app.job(executor="process")
def crash_child() -> None:
    os._exit(3)


@app.job
def join(folder: Path, numbers: list[int]) -> int:
    mark(folder / "joined", len(marks(folder / "ran")))
    return sum(numbers)


@app.job
def item(n: int, folder: Path) -> int:
    return once(folder, n)


@app.workflow
def fan(folder: Path, width: int) -> int:
    return join.step(folder, [*(once.step(folder, n) for n in range(width))])


@app.workflow
def fragile_layout(folder: Path) -> int:
    numbers = each(item, range(20), folder)
    if not marks(folder / "poisoned"):
        poison._spec.function(folder)
    return join.step(folder, numbers)


@app.workflow
def poisoned_run(folder: Path) -> None:
    crash_child.step()


said = app.signal("said", str)


@app.workflow
def hear(key: str) -> str:
    return said.step(key)


@app.job(executor="process")
def tell(key: str, text: str) -> None:
    said.send(key, text)


@app.job
def rows_of(count: int) -> list[list[int]]:
    return [[n] for n in range(count)]


@app.job(executor="process")
def spoil(n: int, values: list) -> int:
    values.append(n)
    return len(values) - 1


@app.workflow
def spoil_in_children(count: int) -> list[list[int]]:
    rows = rows_of.step(1000)
    shared = each(spoil, range(count), values=rows[:count])
    return [shared, [spoil.step(n, rows[0]) for n in range(count)]]
