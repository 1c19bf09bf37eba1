import subprocess

import pytest

from tests.cli import approvals
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("sqlite")
TARGET = "tests.cli.approvals"


def test_a_run_shows_what_it_waits_for_and_the_command_sends_it(treadle, processes, app, url):
    running = processes.treadle(
        "run", "--url", url, f"{TARGET}:order", "--n", 7, stdout=subprocess.PIPE
    )
    words = "waits for the signal order-decided with the key '7'"
    eventually(lambda: words in running.log.read_text())
    [run] = app.jobs.list(steps=False)
    assert words in treadle("jobs", "show", run.id).out
    assert "treadle signal TARGET:order-decided 7 VALUE" in treadle("why", run.id).out
    assert (
        "No step waits for that key"
        in treadle("signal", f"{TARGET}:decided", 8, '{"approved": false}').out
    )
    sent = treadle("signal", f"{TARGET}:order-decided", 7, '{"approved": true}', "--json").json()
    assert sent == {"signal": "order-decided", "key": "7", "kept": False, "repeat": False}
    assert running.communicate(timeout=60)[0] == "true\n"
    approvals.app.close()


def test_a_repeat_says_that_nothing_was_sent(treadle):
    command = ("signal", f"{TARGET}:offered", 7, 1, "--idempotency-key", "click")
    assert treadle(*command).out.startswith("Sent the signal")
    assert treadle(*command).out.startswith("Sent nothing")
    assert treadle(*command, "--json").json()["repeat"]
    approvals.app.close()


def test_the_stores_options_may_come_first_when_the_values_follow_two_dashes(treadle):
    assert (
        treadle("signal", "--json", "--", f"{TARGET}:offered", "--key", 1).json()["key"] == "--key"
    )
    approvals.app.close()


def test_bad_input_is_refused(treadle):
    assert "value.approved" in treadle("signal", f"{TARGET}:decided", 7, "{}", status=2).err
    assert "offered" in treadle("signal", f"{TARGET}:ofered", 7, 1, status=2).err
    assert treadle("signal", f"{TARGET}:offered", 7, -5, "--json").json()["kept"]
    approvals.app.close()
