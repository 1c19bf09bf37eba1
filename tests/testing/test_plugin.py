import subprocess
import sys

import pytest

TASKS = """
import treadle
app = treadle.App()

@app.job
def double(n: int) -> int:
    return 2 * n
"""
TESTS = """
import pytest
from tasks import double

@pytest.mark.parametrize("n", [1, 2])
def test_each_has_an_empty_store(harness, n):
    double.using(delay=3600).enqueue(n)
    harness.advance(3600)
    assert [status.result for status in harness.enqueued(double)] == [2 * n]
"""
FIXTURE = """
import pytest, tasks

@pytest.fixture
def treadle_app():
    return tasks.app
"""


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("pytest.ini", "[pytest]\ntreadle_app = tasks:app", "2 passed"),
        ("conftest.py", FIXTURE, "2 passed"),
        ("pytest.ini", "[pytest]", "define a `treadle_app` fixture"),
    ],
    ids=["setting", "fixture", "neither"],
)
def test_the_harness_fixture_finds_the_projects_app(tmp_path, file, text, expected):
    for name, content in {"tasks.py": TASKS, "test_tasks.py": TESTS, file: text}.items():
        (tmp_path / name).write_text(content)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert expected in done.stdout
    assert not (tmp_path / "treadle.db").exists()
