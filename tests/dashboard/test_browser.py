import re
import threading

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.dashboard.reading import ended
from treadle import App, current, each
from treadle.dashboard import create_dashboard

pytestmark = pytest.mark.stores("sqlite")
expect.set_options(timeout=30_000)


@pytest.fixture
def site(app, url, namespace, host):
    """The dashboard of an app that has the store and none of the code, under a prefix."""
    with App(url, namespace) as bare:
        dashboard = create_dashboard(bare, authorize=lambda _: True)
        yield f"{host(Starlette(routes=[Mount('/ops', dashboard)])).base_url}/ops"


@pytest.fixture
def page(browser):
    """It fails the test on a script error or a breach of the content security policy."""
    with browser.new_context(viewport={"width": 1100, "height": 600}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        yield page
        assert problems == []


def test_a_failed_run_is_opened_redriven_and_seen_to_succeed(app, site, page):
    mended, go_on = threading.Event(), threading.Event()

    @app.job
    def parse(n: int) -> int:
        if n == 2 and not mended.is_set():
            raise ValueError("bad row")
        assert n != 2 or go_on.wait(60)
        return n

    @app.job
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    @app.workflow(name="nightly")
    def nightly() -> int:
        return total.step(each(parse, [1, 2, 3]))

    with app.worker():
        run = ended(nightly.enqueue())
        page.goto(site)
        page.get_by_role("link", name="nightly").click()
        expect(page.locator("#state")).to_have_text("failed")
        expect(page.locator(".node.failed")).to_contain_text("1 of 3 failed")
        expect(page.locator("#error")).to_contain_text("bad row")

        mended.set()
        page.get_by_role("button", name="Redrive").click()
        expect(page.locator(".node.running")).to_contain_text("2 of 3 done")
        go_on.set()
        expect(page.locator("#state")).to_have_text("succeeded")
        expect(page.locator(".node.succeeded")).to_have_count(2)
        expect(page.locator("#result pre")).to_have_text("6")
        expect(page.locator("#error")).to_have_count(0)
    assert run.result() == 6


def test_updates_leave_typed_text_focus_and_scroll_alone(app, site, page):
    work = app.job(lambda n: None, name="work")
    handles = app.enqueue_many(work.bind(n) for n in range(50))
    page.goto(f"{site}/jobs")
    name = page.get_by_label("Name")
    name.press_sequentially("half ty")
    page.evaluate("scrollTo(0, 900)")
    row = page.locator(f"#job-{handles[30].id}")
    seen_at = row.bounding_box()["y"]

    app.enqueue_many(work.bind(n) for n in range(3))
    expect(page.locator("#tab-queued")).to_have_text("queued 53")
    expect(name).to_be_focused()
    expect(name).to_have_value("half ty")
    assert row.bounding_box()["y"] == pytest.approx(seen_at, abs=2)

    row.get_by_role("link").focus()
    newest = app.enqueue_many(work.bind(n) for n in range(50))
    expect(page.locator("#tab-queued")).to_have_text("queued 103")
    expect(row.get_by_role("link")).to_be_focused()
    shown = page.locator("tbody tr").evaluate_all("rows => rows.map(row => row.id)")
    assert shown == [f"job-{handle.id}" for handle in [*reversed(newest), handles[30]]]


def test_updates_leave_details_selection_and_inner_scroll_alone(app, site, page):
    @app.job
    def fails_once(rows: list[int]) -> None:
        current().log.info("trying")
        if not app.jobs.get(current().id).status().history[:-1]:
            raise ValueError("not yet")

    with app.worker():
        handle = ended(fails_once.enqueue(list(range(200))))
        page.goto(f"{site}/jobs/{handle.id}")
        page.locator("summary").click()
        page.locator(".crumbs code").click()
        page.locator("#arguments pre").evaluate("pre => pre.scrollTop = 300")
        handle.redrive()
        expect(page.locator("#state")).to_have_text("succeeded")

    expect(page.locator("details pre")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == handle.id
    assert page.locator("#arguments pre").evaluate("pre => pre.scrollTop") == 300


def test_updates_can_be_paused(app, site, page):
    page.clock.install()
    page.goto(f"{site}/jobs")
    page.get_by_role("button", name="Live").click()
    app.job(lambda: None, name="work").enqueue()
    asked = []
    page.on("request", lambda request: request.resource_type == "fetch" and asked.append(request))
    page.clock.run_for(30_000)
    expect(page.locator("#tab-queued")).to_have_text("queued 0")
    assert asked == []

    page.get_by_role("button", name="Live").click()
    expect(page.locator("#tab-queued")).to_have_text("queued 1")


def test_a_job_is_cancelled_by_keyboard_after_a_question(app, site, page):
    handle = app.job(lambda: None, name="work").enqueue()
    page.goto(f"{site}/jobs/{handle.id}")
    page.get_by_role("button", name="Cancel", exact=True).press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    assert handle.status().state == "queued"
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#state")).to_have_text("cancelled")


def test_a_page_outlives_an_outage_of_the_store(app, url, namespace, host, page, tmp_path):
    app.job(lambda: None, name="work").enqueue()
    with App() as watcher:
        absent = f"sqlite:///{tmp_path}/absent.db"
        watcher.connect(absent, create=False)
        page.goto(f"{host(create_dashboard(watcher, authorize=lambda _: True)).base_url}/jobs")
        expect(page.get_by_role("heading")).to_have_text("The store is unreachable")

        watcher.connect(url, namespace)
        expect(page.locator("#tab-queued")).to_have_text("queued 1")

        watcher.connect(absent, create=False)
        expect(page.get_by_role("status")).to_have_text(re.compile("absent.db.*out of date"))
        expect(page.locator("#tab-queued")).to_have_text("queued 1")


def test_long_names_fit_a_narrow_screen(app, site, page):
    long = "unbroken_" * 20
    work = app.job(lambda text: 1 / 0, name=long, queue=long)

    @app.workflow
    def flow() -> None:
        work.step(long)

    app.schedules.create("@yearly", work.bind(long))
    page.set_viewport_size({"width": 360, "height": 700})
    with app.worker(queues=[long, "default"]):
        run = ended(flow.enqueue())
        [step] = run.status().steps.values()
        for path in ("/", "/jobs", "/schedules", "/limits", f"/jobs/{run.id}", f"/jobs/{step.id}"):
            page.goto(site + path)
            too_wide = page.locator("html, .card").evaluate_all(
                "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.id || e.tagName)"
            )
            assert too_wide == [], path
