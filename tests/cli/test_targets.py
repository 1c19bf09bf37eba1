"""`TARGET` as `module:factory()`, and `--version`."""

import os
import re

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.stores("sqlite")

MODULE = "tests.cli.factories"


def test_it_prints_its_version(treadle):
    assert re.fullmatch(r"treadle \d+\.\d+\.\S+\n", treadle("--version", store=False).out)


def test_each_command_calls_the_factory(treadle):
    target = f"{MODULE}:create_app()"
    assert "answered" in treadle("graph", f"{target}:ask", store=False).out
    treadle("signal", f"{target}:answered", "key", "7")
    assert treadle("run", f"{target}:ask").out == "7\n"


def test_a_child_calls_it_with_the_same_arguments(treadle):
    target = f"{MODULE}:create_app(greeting='dear: (x)'):greet"
    text, pid = treadle("run", target, "--name", "Ada", "--json").json()
    assert text == "dear: (x) Ada" and pid != os.getpid()


def test_so_does_a_supervised_worker_of_a_path(processes, app, tmp_path):
    (tmp_path / "made.py").write_text((ROOT / "tests/cli/factories.py").read_text())
    target = f"{tmp_path / 'made.py'}:create_app('hi')"
    assert processes.treadle("enqueue", f"{target}:greet", "--name", "Ada").wait(60) == 0
    assert processes.worker("--processes", 1, "--burst", target=target, lease=60).wait(120) == 0
    [job] = app.jobs.list(name="made.greet")
    assert job.result[0] == "hi Ada"


@pytest.mark.parametrize(
    ("command", "ending", "complaint"),
    [
        ("worker", "", f"write '{MODULE}:create_app()'"),
        ("worker", ":broken", f"write '{MODULE}:broken()'"),
        ("worker", ":create_ap()", "Did you mean 'create_app'"),
        ("worker", ":forgetful()", "gave NoneType; have it return the App"),
        ("worker", ":broken()", "factories.py:33: KeyError: 'DATABASE_URL'"),
        ("worker", ":create_app(os.name)", "not a call with plain values"),
        ("worker", ".create_app()", f"write '{MODULE}:create_app()'"),
        ("run", ".create_app():greet", f"write '{MODULE}:create_app():greet'"),
        ("run", ":create_app:greet", f"write '{MODULE}:create_app():greet'"),
        ("run", ":greet", f"write '{MODULE}:create_app():greet'"),
        ("run", ":create_app()", f"say which job, as {MODULE}:create_app():JOB"),
        ("run", ":create_app():gret", f"Did you mean '{MODULE}.greet'"),
    ],
)
def test_a_wrong_target_is_refused_with_the_remedy(treadle, command, ending, complaint):
    assert complaint in treadle(command, MODULE + ending, status=2).err
