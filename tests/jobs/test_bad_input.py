import asyncio
import subprocess
import sys
from datetime import datetime

import pytest
from pydantic import Field

from treadle import App, Concurrency, Debounce, JobNotFound, Retry, Snooze, Throttle, UsageError

FIELD = Field(5, gt=0)


def send(tenant: str, count: int = 1) -> None: ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrys": 3}, "Did you mean 'retry'"),
        ({"retry": "3"}, "retry='3'"),
        ({"retry": True}, "retry=True"),
        ({"timeout": 0}, "more than zero"),
        ({"timeout": "5s"}, "seconds or a timedelta"),
        ({"priority": "urgent"}, "high, normal, low"),
        ({"queue": " "}, "not a name"),
        ({"name": "a\0b"}, "NUL"),
        ({"executor": "async"}, "async def"),
        ({"executor": "fork"}, "thread, process"),
        ({"on_fail": lambda a, b: None}, "must take the event"),
        ({"concurrency": 0}, "1 or more"),
        ({"concurrency": Concurrency(1, by="tennant")}, "Did you mean 'tenant'"),
        ({"concurrency": Concurrency(1, by=lambda a, b, c: a)}, "tenant, count"),
        ({"throttle": 100}, r"Throttle\(100, per=60\)"),
        ({"debounce": Debounce(1, by=("tenant", "nope"))}, "'nope' names no parameter"),
    ],
    ids=lambda _: "",
)
def test_a_bad_option_is_refused_where_it_is_defined(memory_app, options, message):
    with pytest.raises(UsageError, match=message):
        memory_app.job(send, **options)
    assert not memory_app._registry.jobs


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda job: job.enqueue(), "tenant"),
        (lambda job: job.enqueue("a", 1, 2), "too many"),
        (lambda job: job.enqueue("a", tenant="b"), "multiple values"),
        (lambda job: job.enqueue("a", cuont=2), "Did you mean 'count'"),
        (lambda job: job.using(at=datetime(2030, 1, 1)), "naive"),
        (lambda job: job.using(delay=-1), "zero or more"),
        (lambda job: job.using(delay=1, at=datetime.now().astimezone()), "keep one"),
        (lambda job: job.using(idempotency_key=""), "not a key"),
        (lambda job: job.using(optional=True).enqueue("a"), "only means something on a step"),
        (lambda job: job.using(optional="false"), "optional='false'.*True or False"),
        (lambda job: job.using(ends_run="no"), "ends_run='no'.*True or False"),
        (lambda _: App("memory://").workflow(send, fail_fast="0"), "fail_fast='0'.*True or False"),
        (lambda job: job.using(connection=object()).enqueue("a"), "PostgreSQL"),
        (lambda job: job.step("a"), "inside an @app.workflow"),
        (lambda _: Retry(attempts=0), "attempts=0"),
        (lambda _: Retry(on="ValueError"), "not an error class"),
        (lambda _: Retry(on=asyncio.sleep), "cannot await sleep"),
        (lambda _: App("memory://").job(lambda n=FIELD: n), r"Annotated\[type, Field"),
        (lambda _: Retry(jitter=2), "0 to 1"),
        (lambda _: Snooze(float("nan")), "not a duration"),
        (lambda _: Throttle(1, per=0), "per=0"),
        (lambda _: Debounce(5, max_wait=1), "shorter"),
    ],
    ids=lambda _: "",
)
def test_a_bad_call_stores_nothing(memory_app, misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(memory_app.job(send))
    assert not memory_app.jobs.list().items


def test_names_and_shared_limits_cannot_clash(memory_app):
    memory_app.job(send, concurrency=Concurrency(2, name="api"))
    with pytest.raises(UsageError, match="two jobs are named"):
        memory_app.job(send)
    with pytest.raises(UsageError, match=r"2 at once .* 3 at once"):
        memory_app.job(send, name="other", concurrency=Concurrency(3, name="api"))


def test_a_failing_key_function_refuses_that_enqueue(memory_app):
    job = memory_app.job(send, concurrency=Concurrency(1, by=lambda count: 1 // count))
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        job.enqueue("a", 0)
    assert not memory_app.jobs.list().items


@pytest.mark.parametrize(
    "url", ["", "treadle.db", "sqlite://treadle.db", "sqlite:///", "mysql://u:hunter2@host/db", 5]
)
def test_a_bad_url_lists_the_good_ones_and_hides_its_password(url):
    with pytest.raises(UsageError, match=r"sqlite:///relative\.db") as raised:
        App(url)
    assert "hunter2" not in str(raised.value)


def test_a_url_may_come_from_the_environment_as_typed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_URL", " SQLite:///jobs.db\n")
    assert App().store.location == str(tmp_path / "jobs.db")


def test_a_missing_extra_gives_the_install_command():
    code = "import sys, treadle; sys.modules['redis'] = None; treadle.App('redis://127.0.0.1')"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "UsageError" in ended.stderr
    assert "pip install 'PATH_TO_TREADLE[redis]'" in ended.stderr


@pytest.mark.parametrize("job_id", ["abc123", "", "' OR 1=1", "\0", None])
def test_an_unknown_id_is_not_found(app, job_id):
    with pytest.raises(JobNotFound):
        app.jobs.get(job_id)
