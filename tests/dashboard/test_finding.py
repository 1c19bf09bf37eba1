"""Finding jobs on the pages, and acting on many."""

import time
from urllib.parse import quote

import pytest

from tests.dashboard.reading import Page, ended, read
from tests.support.waiting import eventually
from treadle import Retry

on_one_store = pytest.mark.stores("sqlite")


def confirm(client, path):
    """Open a question, and answer it with its one button."""
    question = read(client, path)
    [action] = [action for action in question.values("action") if "/bulk/" in action]
    return question, lambda: Page(client.post(action, follow_redirects=True))


def link_of(page, id):
    return next(given["href"] for _, given in page.elements if given.get("id") == id)


def test_a_row_has_the_id_the_arguments_the_error_and_the_end(app, client):
    @app.job(name="export")
    def export(notes: str, customer: str) -> None:
        raise OSError("no space")

    with app.worker():
        wanted, _ = (ended(export.enqueue("x" * 5000, name)) for name in ("Müller GmbH", "100%_"))
    page = read(client, "/jobs", text=" MÜLLER g")
    assert page.jobs == [wanted.id]
    assert wanted.id in page[f"job-{wanted.id}"]
    assert 'customer="Müller GmbH" OSError: no space' in page[f"job-{wanted.id}"]
    assert wanted.status().finished_at.isoformat() in page.values("datetime")

    assert read(client, "/jobs", argument="customer=Müller GmbH", since="1H").jobs == [wanted.id]
    assert len(read(client, "/jobs", text="%_", error="OSError").jobs) == 1
    for text in ("' OR 1=1 --", ".*", "[a-z]", "\\"):
        assert "No jobs match" in read(client, "/jobs", text=text)["jobs"]


@on_one_store
def test_the_start_of_several_ids_lists_them(app, client):
    work = app.job(lambda: None, name="work")
    handles = [work.enqueue(), work.enqueue()]
    start = handles[0].id[:5]
    page = Page(client.get("/find", params={"text": start.upper()}, follow_redirects=True))
    assert set(page.jobs) == {handle.id for handle in handles if handle.id.startswith(start)}


def test_a_group_of_failures_is_redriven_without_its_subclasses(app, client):
    @app.job(name="export")
    def export(n: int) -> None:
        raise ConnectionError("no answer") if n else OSError("no space")

    hook = app.job(lambda: 1 / 0, name="hook", retry=Retry(delay=3600))
    with app.worker():
        plain, *_ = (ended(export.enqueue(n)) for n in range(4))
        retrying = hook.enqueue()
        eventually(lambda: retrying.status().error)

    page = read(client, "/failures")
    assert "no answer 3 0" in page[f"group-{quote('export ConnectionError')}"]
    question, answer = confirm(client, link_of(page, f"redrive-{quote('export OSError')}"))
    assert "Redrive 1 job?" in question["question"]
    assert question.jobs == [plain.id]
    assert answer()["done"] == "Redrove 1 job."
    assert [job.id for job in app.jobs.list("queued")] == [plain.id]

    _, answer = confirm(client, link_of(page, f"cancel-{quote('hook ZeroDivisionError')}"))
    assert answer()["done"] == "Cancelled 1 job."
    assert retrying.status().state == "cancelled"


def test_a_list_is_cancelled_as_it_was_counted(app, client):
    work = app.job(lambda tenant: None, name="work")
    for tenant in ("acme", "acme", "bolt"):
        work.enqueue(tenant)
    assert "cancel" not in read(client, "/jobs")
    page = read(client, "/jobs", text="acme")
    assert "redrive" not in page
    question, answer = confirm(client, link_of(page, "cancel"))
    assert "Cancel 2 jobs?" in question["question"]

    late = work.enqueue("acme")
    after = answer()
    assert (after["done"], len(after.jobs)) == ("Cancelled 2 jobs.", 3)
    assert late.status().state == "queued"
    assert app.queue().stats()["cancelled"] == 2


@on_one_store
def test_a_job_enqueued_in_the_same_tick_as_the_question_is_left_alone(app, client, monkeypatch):
    work = app.job(lambda: None, name="work")
    counted = work.enqueue()
    link = link_of(read(client, "/jobs", name="work"), "cancel")
    with monkeypatch.context() as patch:
        tick = time.time_ns()
        patch.setattr(time, "time_ns", lambda: tick)
        _, answer = confirm(client, link)
        late = work.enqueue()
    assert answer()["done"] == "Cancelled 1 job."
    assert (counted.status().state, late.status().state) == ("cancelled", "queued")


@on_one_store
def test_bad_filters_and_unconfirmed_actions_are_refused(app, client):
    handle = app.job(lambda: None, name="work").enqueue()
    for path, message in [
        ("/jobs?argument=tenant", "write PATH=VALUE"),
        ("/failures?since=soon", "use one of: 1h, 24h, 7d"),
        ("/jobs?key=acme", "belongs to a limit"),
        ("/bulk/cancel", "With no filter"),
        ("/bulk/redrive?state=queued", "cannot be redriven"),
    ]:
        assert message in read(client, path, 400)["problem"], path
    for query, message in [
        ({"name": "work"}, "must be confirmed"),
        ({"until": "2999-01-01T00:00+00:00"}, "With no filter"),
    ]:
        assert message in Page(client.post("/bulk/cancel", data=query), 409)["problem"]
    assert handle.status().state == "queued"


@on_one_store
def test_the_list_of_a_paused_queue_says_so(app, client):
    app.job(lambda: None, name="work", queue="mail").enqueue()
    app.queue("mail").pause()
    assert "The queue mail is paused" in read(client, "/jobs", queue="mail")["paused"]
    assert "paused" not in read(client, "/jobs", queue="default")


def test_a_schedule_has_a_page_with_its_own_runs(app, client):
    digest = app.job(lambda: None, name="digest")
    for name in ("a/b", "other"):
        app.schedules.create("0 9 29 2 *", digest.bind(), name=name, timezone="Asia/Tokyo")
    first, _, second = (app.schedules.trigger(name) for name in ("a/b", "other", "a/b"))
    digest.enqueue()

    assert "/schedule?name=a%2Fb" in read(client, "/schedules").values("href")
    page = read(client, "/schedule", name="a/b")
    assert page.jobs == [second.id, first.id]
    assert "-02-29 09:00:00 JST" in page["facts"]
    assert "Did you mean 'other'?" in read(client, "/schedule", 404, name="othr")["problem"]


def test_a_search_for_a_class_of_error_points_to_its_filter(client):
    assert "Give an error's class as a filter" in read(client, "/jobs", text="OSError")["jobs"]
