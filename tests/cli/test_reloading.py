"""`treadle worker --reload`."""

import os

import pytest

from tests.support.processes import is_alive
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("sqlite")

TASKS = """
import os
from treadle import App
from words import WORD

app = App()

@app.job(name="word")
def word() -> tuple[str, int]:
    return WORD, os.getpid()
"""


def test_it_outlives_syntax_errors_and_restarts_only_for_code(processes, app, tmp_path):
    """The store and the log are in the folder that it watches."""

    @app.job(name="word")
    def word() -> tuple[str, int]: ...

    def edit(text):
        # Every version has one time, so Python would take the first one's bytecode for all.
        (draft := tmp_path / "draft").write_text(text)
        os.utime(draft, (1e9, 1e9))
        draft.replace(tmp_path / "words.py")

    def logged(text):
        return reloader.log.read_text().count(text)

    (tmp_path / "tasks.py").write_text(TASKS)
    (tmp_path / ".venv").mkdir()
    edit("WORD = (")
    reloader = processes.treadle("worker", "tasks", "--reload", cwd=tmp_path)
    eventually(lambda: logged("a change starts it again"), 60)
    assert logged("SyntaxError") and logged("words.py")

    edit("WORD = 'one'")
    text, first = word.enqueue().result(60)
    assert text == "one"
    for name in ("notes.txt", ".venv/library.py"):
        (tmp_path / name).touch()
    edit("WORD = 'two'")
    eventually(lambda: not is_alive(first), 60)
    text, second = word.enqueue().result(60)
    assert text == "two"
    assert logged("words.py has changed") == logged("has changed")

    reloader.terminate()
    assert reloader.wait(60) == 0
    assert not is_alive(second) and app.workers() == []


def test_options_that_cannot_work_are_refused_before_any_watching(treadle):
    assert "keep one" in treadle("worker", "tasks", "--reload", "--burst", status=2).err
    assert "nowhere" in treadle("worker", "tasks", "--reload-dir", "nowhere", status=2).err
    assert "'soon'" in treadle("worker", "tasks", "--reload", "--grace", "soon", status=2).err
    assert "treadle worker myapp" in treadle("worker", status=2).err
