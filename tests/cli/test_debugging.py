"""`treadle run --pdb`, through a real pipe and a real terminal."""

import json
import signal
from contextlib import closing
from subprocess import PIPE

import pytest

from tests.support.terminal import Terminal
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("sqlite")


def debug(processes, job, *arguments, **options):
    options = {"stdin": PIPE, "stdout": PIPE} | options
    return processes.treadle("run", f"tests.cli.buggy:{job}", "--pdb", *arguments, **options)


def test_steps_stop_at_breakpoints_in_turn_here_and_past_their_timeouts(processes):
    process = debug(processes, "pauses", "--json")
    commands = ["p f'<{doubled}>'", "c"]
    for position, command in enumerate(commands):
        eventually(lambda seen=position: process.log.read_text().count("(Pdb)") > seen, 60)
        assert process.log.read_text().endswith("(Pdb) "), "something wrote over the prompt"
        print(command, file=process.stdin, flush=True)
    out, _ = process.communicate(
        "\n".join(["p f'<{doubled}>'", "r", "n", "!total += 100", "c\n"]), 60
    )
    assert json.loads(out) == [106, process.pid]
    log = process.log.read_text()
    assert "'<2>'" in log and "'<4>'" in log


def test_a_failure_opens_the_debugger_once_in_the_jobs_frame(processes):
    process = debug(processes, "parses")
    process.communicate("p stripped.upper()\ndown\np 'below ' + s\nc\n", 60)
    log = process.log.read_text()
    assert process.returncode == 1
    assert "'NONSENSE'" in log and "'below nonsense'" in log
    assert log.count("raised JSONDecodeError") == 1


def test_each_exception_that_a_batch_returns_opens_it_once_where_it_was_caught(processes):
    process = debug(processes, "counts")
    process.communicate("p text.upper()\nc\n", 60)
    log = process.log.read_text()
    assert process.returncode == 1
    assert "'TWO'" in log and log.count("raised ValueError") == 1
    assert "returned LookupError('empty') without raising it" in log


def test_quitting_at_a_breakpoint_fails_the_job_without_a_retry(processes, app):
    process = debug(processes, "pause", "--number", 1)
    process.communicate("q\n", 60)
    [job] = app.jobs.list()
    assert (process.returncode, job.attempts) == (1, 1)
    assert "quit in the debugger" in job.error.message


def test_at_a_terminal_the_worker_stays_alive_and_ctrl_c_leaves_the_prompt_open(processes, app):
    command = ("run", "tests.cli.buggy:apause", "--pdb", "--numbers", "[20, 1]")
    with closing(Terminal(processes, *command)) as terminal:
        process = terminal.process
        eventually(lambda: "(Pdb)" in terminal.screen(), 60)
        [first] = app.store.workers()
        eventually(lambda: app.store.workers()[0].expires_at > first.expires_at, 60)
        process.send_signal(signal.SIGINT)
        eventually(lambda: "`q` quits" in terminal.screen(), 60)
        terminal.type("!total *= 2\nc\n")
        assert json.loads(process.communicate(timeout=60)[0]) == [42, process.pid]
        assert "\x1b[?25l" not in terminal.screen(), "a live display hides the cursor"
        assert "blocked the event loop" not in terminal.screen()
