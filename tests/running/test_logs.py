"""Under `treadle worker`, the user's handlers and Sentry hear of everything, once."""

import json
import logging

import pytest

from tests.running import noisy
from tests.support.waiting import eventually
from treadle import current, ensure

pytestmark = pytest.mark.stores("sqlite")
FAILING = {"loop": noisy.on_loop, "thread": noisy.on_thread, "child": noisy.in_child}


@pytest.fixture(autouse=True)
def connected(request):
    if "url" in request.fixturenames:
        noisy.app.connect(request.getfixturevalue("url"), request.getfixturevalue("namespace"))
    with noisy.app:
        yield


@pytest.fixture
def work(processes, tmp_path):
    """Run a worker until it is idle. Returns what the listener heard, and what was printed."""

    def work(listener):
        heard = tmp_path / "heard"
        heard.touch()
        processes.environment |= {"LISTENER": listener, "HEARD": str(heard)}
        worker = processes.worker("--burst", target=noisy.__name__, lease=60)
        assert worker.wait(100) == 0, worker.log.read_text()
        return [json.loads(line) for line in heard.read_text().splitlines()], worker.log.read_text()

    return work


@pytest.mark.parametrize("listener", ["treadle", "root"])
def test_handlers_get_each_record_once(work, listener):
    ids = {card: job.enqueue().id for card, job in FAILING.items()}
    heard, printed = work(listener)
    for card, job_id in ids.items():
        started, plain, own, failed = (x["text"] for x in heard if x["job_id"] == job_id)
        assert started.startswith("job.started")
        assert (plain, own) == (f"charging {card}", f"about to break card={card}")
        assert "in charge\n    raise Declined(" in failed
        assert f"KeyError: '{card}'" in failed
        assert failed.endswith(f"noisy.Declined: declined {card}")
        assert sum(x["text"] == plain for x in heard) == 1
        assert printed.count(own) == 1


def test_plain_lines_carry_the_jobs_id_in_the_workers_own_output(work):
    ids = {f"charging {card}": job.enqueue().id for card, job in FAILING.items()}
    lines = [json.loads(line) for line in work("nobody")[1].splitlines()]
    found = [(x["message"], x["job_id"]) for x in lines if x.get("logger") == "shop"]
    assert sorted(found) == sorted(ids.items())


def test_sentry_with_its_default_settings_gets_each_failure_once(work):
    jobs = (*FAILING.values(), noisy.outer, noisy.hang)
    for job in jobs:
        job.enqueue()
    events, _ = work("default sentry")
    assert len({event["extra"]["job_id"] for event in events}) == len(events) == len(jobs)
    errors = [event["exception"]["values"][-1] for event in events]
    assert all(error["stacktrace"]["frames"][-1]["abs_path"] == noisy.__file__ for error in errors)


def test_sentry_gets_each_failure_once_with_its_stack(work):
    for job in (*FAILING.values(), noisy.outer, noisy.hang, noisy.complain, noisy.bad_each):
        job.enqueue()
    events, _ = work("sentry")
    assert len(events) == 7, [event["logentry"] for event in events]
    assert sum(event["logentry"]["formatted"] == "out of stock" for event in events) == 1
    raised = {x["exception"]["values"][-1]["value"]: x for x in events if "exception" in x}

    def top(event):
        error = event["exception"]["values"][-1]
        frame = error["stacktrace"]["frames"][-1]
        return error["type"], frame["function"], frame["context_line"].split()[0]

    for card in (*FAILING, "step"):
        event = raised[f"declined {card}"]
        assert top(event) == ("Declined", "charge", "raise")
        assert set(event.get("tags", ())) == {card} - {"child"}
    timeout = raised["the attempt ran past its timeout of 0.5 s"]
    assert top(timeout) == ("JobTimeout", "hang", "time.sleep(600)")


def test_prints_are_seen_at_once(processes, tmp_path):
    processes.environment.pop("PYTHONUNBUFFERED", None)
    handles = [noisy.talk.enqueue(), noisy.hang.enqueue()]
    with (tmp_path / "out").open("w") as out:
        processes.treadle("worker", noisy.__name__, stdout=out)
    eventually(lambda: all(handle.status().finished_at for handle in handles), 60)
    assert sorted((tmp_path / "out").read_text().splitlines()) == ["about to hang", "all done"]


def test_records_carry_the_real_exception(memory_app, caplog):
    error = KeyError("sku")

    def fail():
        raise error

    @memory_app.job
    def careful() -> None:
        logging.getLogger("shop").warning("mine", extra={"job_id": "theirs"})
        try:
            fail()
        except KeyError:
            current().log.exception("skipped")

    careful.run()
    ensure(fail, retry=None)
    assert caplog.records[0].job_id == "theirs"
    assert [record.exc_info[1] for record in caplog.records[1:]] == [error, error]


@pytest.mark.parametrize("message", ["%d sent", "100% sent to %s", "sent", "%s of %s"])
def test_a_line_whose_arguments_do_not_fit_is_kept_and_fails_no_job(app, message):
    @app.job
    def send() -> int:
        current().log.info(message, "ada")
        return 1

    handle = send.enqueue()
    with app.worker():
        assert handle.result(30) == 1
    assert handle.status().logs == [f"{message} % ('ada',)"]
