import asyncio
from datetime import date

import pytest
from pydantic import SecretStr

from tests.dashboard.reading import ended, read
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import App, Concurrency, Retry, current, each
from treadle.dashboard import create_dashboard

on_one_store = pytest.mark.stores("sqlite")


def test_an_empty_store_says_how_to_begin(client):
    overview = read(client, "/")
    assert "job.enqueue(...)" in overview["queues"]
    assert "treadle worker TARGET" in overview["workers"]
    assert "No jobs yet" in read(client, "/jobs")["jobs"]
    assert "@app.cron" in read(client, "/schedules")["schedules"]
    assert "No limit is in use" in read(client, "/limits")["limits"]


def test_the_overview_shows_backlog_failures_and_workers(app, client):
    @app.job(name="divide")
    def divide(by: int) -> float:
        return 1 / by

    oldest = divide.using(queue="night").enqueue(1)
    divide.using(queue="night", priority=5).enqueue(2)
    with app.worker(4, queues=["default"]) as worker:
        _, _, failed = (ended(divide.enqueue(by)) for by in (1, 2, 0))
        page = read(client, "/")

    assert page["queue-night"].startswith("night 2 ")
    assert f"/jobs/{oldest.id}" in page.values("href")
    assert "Queued 2 oldest has waited" in page["totals"]
    assert "no live worker serves the queue 'night'" in page["alerts"]
    assert "3 finished in the last hour" in page["charts"]
    assert "1 failed or expired in the last hour" in page["charts"]
    assert worker.id in page["workers"]
    assert page.jobs == [failed.id]
    assert "ZeroDivisionError" in page["failed"]


@on_one_store
def test_a_backlog_that_is_being_worked_on_raises_no_alert(app, client):
    @app.job
    async def hold() -> None:
        await asyncio.Event().wait()

    first, _ = hold.enqueue(), hold.enqueue()
    with app.worker(1, grace=0):
        eventually(lambda: first.status().state == "running")
        assert "is queued, but" not in read(client, "/")["main"]


def test_jobs_are_filtered_and_paged_newest_first(app, client):
    mail = app.job(lambda n: None, name="mail", queue="post")
    other = app.job(lambda: None, name="other")
    ids = [handle.id for handle in app.enqueue_many(mail.bind(n) for n in range(60))]
    cancelled = other.enqueue()
    cancelled.cancel()

    first = read(client, "/jobs", name="mail", state="", queue="")
    [older] = [href for href in first.values("href") if "cursor=" in href]
    assert first.jobs + read(client, older).jobs == ids[::-1]
    assert first["tab-queued"] == "queued 60"
    assert read(client, "/jobs", queue=" default ").jobs == [cancelled.id]
    assert read(client, "/jobs", state=" Canceled").jobs == [cancelled.id]
    assert "Did you mean 'mail'?" in read(client, "/jobs", name="Mail")["jobs"]


def test_a_job_shows_its_values_attempts_logs_and_progress(app, client):
    @app.job(retry=Retry(attempts=2, delay=0))
    def flaky(city: str) -> dict[str, int]:
        current().log.warning("looking up", city=city)
        if current().attempt == 1:
            raise OSError("the line is down")
        current().progress(3, 4, "districts")
        return {"people": 330_000}

    with app.worker():
        page = read(client, f"/jobs/{ended(flaky.enqueue('Λευκωσία')).id}")

    assert page["state"] == "succeeded"
    assert '"city": "Λευκωσία"' in page["arguments"]
    assert '"people": 330000' in page["result"]
    assert 'raise OSError("the line is down")' in page["attempts"]
    assert page["logs"].count("warning looking up city=Λευκωσία") == 2
    assert "districts · 3 of 4" in page["progress"]


@on_one_store
def test_a_job_shows_its_checkpoint_and_output(app, client):
    @app.job
    def load() -> None:
        current().emit({"city": "Köln"})
        current().checkpoint({"row": 7, "key": SecretStr("hunter2")})

    with app.worker():
        page = read(client, f"/jobs/{ended(load.enqueue()).id}")
    assert '"row": 7, "key": "**********"' in page["checkpoint"]
    assert '{"city": "Köln"}' in page["output"]


def test_an_id_is_found_however_it_was_pasted(app, client):
    id = app.job(lambda: None, name="work").enqueue().id
    pasted = (f" {id.upper()}\n", f"https://ops.example/jobs/{id}?page=2", f"<Handle {id}>", id[:8])
    for text in pasted:
        assert client.get("/find", params={"text": text}).headers["location"] == f"/jobs/{id}"


def test_schedules_show_their_next_and_last_runs(app, client):
    digest = app.job(lambda: None, name="digest")
    app.schedules.create("0 9 29 2 *", digest.bind(), name="leap", timezone="Europe/Nicosia")
    app.schedules.create("@daily", digest.bind(), name="daily", paused=True)
    app.schedules.trigger("daily")

    page = read(client, "/schedules")
    assert "-02-29 09:00:00 EET never" in page["schedule-leap"]
    assert "paused until it is resumed queued" in page["schedule-daily"]
    assert "no live worker" in page["unattended"]
    assert "schedule-daily" not in read(client, "/schedules", search="LEAP")


@on_one_store
def test_a_schedules_page_says_its_interval_and_the_tick_of_each_backfilled_job(app, client):
    poll = app.job(lambda: None, name="poll")
    app.schedules.create("@every 12h", poll.bind(), timezone="Asia/Tokyo")
    first, second = app.schedules.backfill("poll", date(2024, 3, 1), date(2024, 3, 2))

    assert "@every 12h" in read(client, "/schedules")["schedule-poll"]
    page = read(client, "/schedule", name="poll")
    assert "Every 12 hours" in page["facts"]
    assert "2024-03-01 09:00:00 JST" in page[f"job-{first.id}"]
    assert "2024-03-01 21:00:00 JST" in page[f"job-{second.id}"]


@on_one_store
def test_secrets_are_masked_even_where_the_code_is_known(app, client):
    @app.job(concurrency=Concurrency(1, by="key"))
    async def use(n: int, key: SecretStr) -> SecretStr:
        current().log.info("using", key=key)
        if n:
            await asyncio.Event().wait()
        return key

    @app.workflow
    def flow(key: SecretStr) -> None:
        used = each(use, [0, 1], key=key)
        use.using(after=[used]).step(0, key)

    run = flow.enqueue(SecretStr("hunter2"))
    with app.worker(grace=0):
        eventually(lambda: app.queue().stats()["succeeded"] and app.queue().stats()["running"])
        paths = ["/", "/jobs", "/limits", *(f"/jobs/{job.id}" for job in app.jobs.list())]
        pages = {path: read(client, path) for path in paths}

    assert '"key": "**********"' in pages[f"/jobs/{run.id}"]["arguments"]
    assert '"**********"' in pages[f"/jobs/{run.status().steps['use[0]'].id}"]["result"]
    assert [path for path, page in pages.items() if "hunter2" in page.html] == []


@on_one_store
def test_large_values_are_clipped(app, client):
    @app.job
    def echo(text: str) -> list[int]:
        return list(range(len(text) // 10))

    with app.worker():
        handle = ended(echo.enqueue("x" * 2_000_000))

    page = read(client, f"/jobs/{handle.id}")
    assert page["arguments"].endswith("clipped after 20,000 characters")
    assert page["result"].endswith("clipped after 20,000 characters")
    assert len(page.html) < 60_000
    assert len(read(client, "/jobs").html) < 20_000


def test_wrong_addresses_get_a_message(app, client):
    app.job(lambda: None, name="work").enqueue()
    for path, status, message in [
        ("/jobs/abc123", 404, "There is no job 'abc123'"),
        ("/jobs/%00%ff", 404, "There is no job"),
        (f"/jobs/{'9' * 5000}", 404, "There is no job"),
        ("/jobs?state=broken", 400, "state='broken' is unknown; use one of: waiting,"),
        ("/jobs?cursor=%00nonsense", 400, "cursor"),
        ("/jobs?name=a%00b", 400, "cannot be stored"),
        ("/jobs?steps=maybe", 400, "use one of: show, hide"),
        ("/?period=week", 400, "use one of: 1h, 6h, 24h"),
        ("/limits?page=-1", 400, "give a whole number"),
        ("/nowhere", 404, "no page at this address"),
        ("/static/missing.css", 404, "no page at this address"),
    ]:
        assert message in read(client, path, status)["problem"], path


def test_an_unreachable_store_gets_a_clear_page(host, tmp_path):
    with App() as app:
        app.connect(f"sqlite:///{tmp_path}/absent.db", create=False)
        client = host(create_dashboard(app, authorize=lambda _: True))
        for path in ("/", "/jobs", "/jobs/abc", "/schedules", "/limits"):
            page = read(client, path, 503)
            assert "The store is unreachable" in page["trouble"]
            assert "absent.db" in page["problem"]


@pytest.mark.stores("redis")
def test_the_pages_come_back_with_their_server_and_never_show_its_password(kind, host):
    with RedisServer(durable=True, requirepass="hunter2") as server, App(server.url) as app:
        client = host(create_dashboard(app, authorize=lambda _: True))
        pages = [read(client, "/")]
        server.stop()
        pages.append(read(client, "/", 503))
        server.start()
        pages.append(read(client, "/"))
    assert all(str(server.port) in page.html and "hunter2" not in page.html for page in pages)
