"""Paths, text and signals, which each operating system spells its own way."""

import json
import shutil
from subprocess import PIPE

import pytest

from tests.support.processes import ROOT
from treadle import App
from treadle.support.system import STOP_SIGNALS

pytestmark = pytest.mark.stores("sqlite")

TASKS = """
import asyncio, signal
from treadle import App

app, loops = App(), []

class Chosen(asyncio.SelectorEventLoop): ...

asyncio.new_event_loop = Chosen  # Policies do the same, but newer Pythons drop them.

@app.lifespan
async def note_loop():
    loops.append(type(asyncio.get_running_loop()).__name__)
    yield

@app.job(executor="process")
def loop_of_child() -> list[str]:
    return loops

@app.job
def say(text: str) -> str:
    print(text)
    return text

@app.job(executor="process")
def say_in_child(text: str) -> str:
    return say(text)

@app.job
def stop_worker(number: int) -> None:
    signal.raise_signal(number)
"""


@pytest.fixture
def tasks(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    return tmp_path / "tasks.py"


def test_a_target_is_an_absolute_path_with_either_slash(treadle, tmp_path):
    (folder := tmp_path / "my project").mkdir()
    shutil.copy(ROOT / "tests/cli/shop.py", file := folder / "far_shop.py")
    for path in (str(file), file.as_posix()):
        treadle("enqueue", f"{path}:basket", "--items", 1)
        treadle("worker", path, "--burst")
        treadle("worker", f"{path}:app", "--burst")
    assert (
        treadle("jobs", "count", "--name", "far_shop.basket", "--state", "succeeded").out == "2\n"
    )


def test_a_url_has_an_absolute_path_with_either_slash(tmp_path):
    file = tmp_path / "my jobs.db"
    for path in (file, file.as_posix(), "/" + file.as_posix().lstrip("/")):
        assert App(f"sqlite:///{path}").store.location == str(file)


@pytest.mark.parametrize("job", ["say", "say_in_child"])
def test_any_text_goes_through_a_pipe(processes, tasks, job):
    text = "Grüße 日本 🧵"
    process = processes.treadle("run", f"{tasks}:{job}", "--text", text, stdout=PIPE, text=False)
    assert process.communicate(timeout=60)[0].decode().splitlines() == [text]
    assert text in process.log.read_text("utf-8")


def test_a_child_uses_the_kind_of_loop_that_the_app_chose(processes, tasks):
    process = processes.treadle("run", f"{tasks}:loop_of_child", "--json", stdout=PIPE)
    assert json.loads(process.communicate(timeout=60)[0]) == ["Chosen"]


def test_the_last_of_the_stop_signals_stops_a_worker_cleanly(processes, app, tasks):
    """That is Ctrl-Break on Windows, which Wine cannot send from another process."""
    stop_worker = app.job(lambda number: None, name="tasks.stop_worker")
    handle = stop_worker.enqueue(int(STOP_SIGNALS[-1]))
    assert processes.worker(target=tasks, lease=60).wait(60) == 0
    assert handle.status().state == "succeeded"
