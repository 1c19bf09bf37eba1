"""An app whose hooks write to a file, so that a child process leaves a trail too."""

import os
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from treadle import App, current

app = App("memory://")
layers = ContextVar("layers", default=())


def note(text):
    with Path(os.environ["TRAIL"]).open("a") as trail:
        trail.write(f"{os.getpid()} {text}\n")


@contextmanager
def layer(name):
    note(f"open {name}")
    token = layers.set((*layers.get(), name))
    try:
        yield
    except Exception as error:
        note(f"{name} saw {error}")
        raise
    finally:
        layers.reset(token)
        note(f"close {name}")


@app.lifespan
def pool():
    with layer("pool"):
        yield


@app.lifespan
async def client():
    with layer("client"):
        yield


@app.around
def outer(job):
    with layer("outer"):
        yield


@app.around
async def inner(job):
    with layer("inner"):
        yield


@app.stamp
def origin(name, queue):
    return {"origin": f"{name.rpartition('.')[2]} on {queue}"}


def work(fails):
    note(f"work within {' and '.join(layers.get())}, from {current().metadata['origin']}")
    if fails:
        raise ValueError("trouble")


@app.job
def on_thread(fails: bool) -> None:
    work(fails)


@app.job
async def on_loop(fails: bool) -> None:
    work(fails)


@app.job(executor="process")
def in_child(fails: bool) -> None:
    work(fails)
