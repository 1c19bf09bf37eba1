"""Triggers for tests with real worker processes. They tell what they do in `$FOLDER`."""

import os
from pathlib import Path

from tests.support.chores import mark
from tests.support.processes import kill
from treadle import App, Event

app = App()


def tell(file, *words):
    mark(Path(os.environ["FOLDER"]) / file, *words)


def die_the_first_time(event):
    tell("called", event.job_id, event.data["result"])
    if len((Path(os.environ["FOLDER"]) / "called").read_text().splitlines()) == 1:
        kill()


@app.job(name="fail")
def fail(n: int) -> None:
    raise ValueError(n)


@app.job(name="succeed", on_success=lambda event: tell("called", event.data["result"]))
def succeed(n: int) -> int:
    return n


@app.job(name="unlucky", on_success=die_the_first_time)
def unlucky() -> int:
    return 7


@app.job(name="die", executor="process", on_fail=lambda e: tell("lost", e.data["error"].type))
def die() -> None:
    kill()


@app.on("error", name="page")
def page(event: Event) -> str:
    return event.job_id


@app.on("error", name="page_from_child", of=die, executor="process")
def page_from_child(event):
    tell("child", event.data["error"].type, os.getpid())


if os.environ.get("NEWER"):

    @app.on("job.failed", name="audit")
    def audit(event: Event) -> str:
        return event.job_id
