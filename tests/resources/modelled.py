"""Jobs for child processes. Their lifespan is in `models`, which this module does not import."""

import os
from pathlib import Path

from tests.support.waiting import eventually
from treadle import App, current

app = App(os.environ.get("TREADLE_URL", "memory://"))
loaded = []
hoard = []


def note(text):
    with Path(os.environ["TRAIL"]).open("a") as trail:
        trail.write(f"{text} {os.getpid()}\n")


@app.job(timeout=60)
def embed() -> int:
    assert loaded == ["model"]
    return os.getpid()


@app.job(executor="process")
def other() -> int:
    return os.getpid()


@app.job(executor="process")
def leak(megabytes: int) -> int:
    hoard.append(b"x" * megabytes * 10**6)
    return os.getpid()


@app.job
def leak_here(megabytes: int, until: Path | None = None) -> int:
    hoard.append(b"x" * megabytes * 10**6)
    if until:
        eventually(lambda: current().stopping and until.exists(), 120)
    return os.getpid()
