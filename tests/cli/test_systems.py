"""Paths, text and signals, which each operating system spells its own way."""

import json
import shutil
from subprocess import PIPE

import pytest

from tests.support.processes import ON_WINDOWS, ROOT
from treadle import App, UsageError
from treadle.support.system import STOP_SIGNALS

pytestmark = pytest.mark.stores("sqlite")
on_windows = pytest.mark.skipif(not ON_WINDOWS, reason="it needs Windows' paths")

TASKS = """
import asyncio, pathlib, signal, time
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
def read(files: list[pathlib.Path]) -> None: ...

@app.job(timeout=1)
def zögern() -> None:
    time.sleep(600)

@app.job
def stop_worker(number: int) -> None:
    signal.raise_signal(number)
"""


@pytest.fixture
def tasks(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS, "utf-8")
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


@on_windows
def test_a_jobs_name_does_not_depend_on_the_letter_case_of_its_target(processes, app, tmp_path):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").touch()
    (package / "Tasks.py").write_text(TASKS, "utf-8")
    target = str(package / "Tasks.py").upper()
    assert processes.treadle("enqueue", f"{target}:say_in_child", "--text", "hi").wait(60) == 0
    assert processes.worker("--burst", target=target.lower(), lease=60).wait(120) == 0
    assert [(job.name, job.result) for job in app.jobs.list()] == [
        ("shop.Tasks.say_in_child", "hi")
    ]


@on_windows
def test_a_path_whose_backslash_became_an_escape_is_refused(processes, tasks):
    with pytest.raises(UsageError, match="raw string"):
        App("sqlite:///C:\treadle.db")
    process = processes.treadle("enqueue", f"{tasks}:read", "--files", r"['C:\temp\new.txt']")
    assert process.wait(60) == 2
    assert "write each backslash twice" in process.log.read_text("utf-8")


@pytest.mark.parametrize("folder", ["Müller 日本 🧵/x64/x86", "xfer"])
def test_a_timeout_names_its_place_in_any_alphabet(processes, app, tmp_path, folder):
    (file := tmp_path / folder / "tasks.py").parent.mkdir(parents=True)
    file.write_text(TASKS, "utf-8")
    assert processes.treadle("run", f"{file}:zögern").wait(120) == 1
    [job] = app.jobs.list()
    assert f'File "{file}"' in job.error.traceback and "in zögern" in job.error.traceback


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
