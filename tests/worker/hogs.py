"""Jobs that keep the GIL to themselves."""

import os
import time
from pathlib import Path

from tests.support import gil
from tests.support.chores import mark
from treadle import App

app = App()


@app.job
def hold_gil(folder: Path) -> None:
    """It returns when the test makes the file `release`."""
    hold = gil.holding(gil.marking(folder / "started"), gil.awaiting(folder / "release"))
    time.sleep(0.02)  # It gets the GIL back wherever another thread happens to give it up.
    hold()


@app.job
async def hold_gil_on_loop(folder: Path) -> None:
    hold_gil(folder)


@app.job
def crunch(folder: Path, n: int) -> None:
    """Like a loop over a slow `sorted()`, but without using a core."""
    mark(folder / "started", n)
    while not (folder / "go").exists():
        gil.holding(gil.sleeping(0.4))()


@app.job
def fork_and_linger(folder: Path) -> None:
    if os.fork() == 0:
        mark(folder / "forked", os.getpid())
        time.sleep(60)
        os._exit(0)


@app.job
def on_thread() -> None: ...


@app.job
async def on_loop() -> None: ...
