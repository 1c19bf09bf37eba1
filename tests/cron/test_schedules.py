"""Schedules on each store, with a clock that the test moves and the scheduler called directly."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.stores import kit
from treadle import App, Concurrency, Debounce, UsageError, current, each
from treadle.model.documents import DocumentChange
from treadle.model.exchanges import Scope
from treadle.model.time import SECOND, instant, moment
from treadle.stores import open_store
from treadle.testing import Harness
from treadle.worker.scheduler import Scheduler

START = datetime(2040, 1, 1, 0, 0, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)


def at(hour):
    return START.replace(second=0) + HOUR * hour


class World:
    def __init__(self, url, namespace):
        self.now = START
        self.store = open_store(url, namespace, clock=lambda: instant(self.now, "now"))

    def code(self, cron=None, job=(), **options):
        """An app that declares the schedule, or with no `cron` does not."""
        app = App("memory://")
        app._registry.store = self.store
        app.report = app.job(
            lambda label="": None, name="report", debounce=Debounce(9999), **dict(job)
        )
        if cron:
            app.schedule(cron, app.report.bind(), **options)
        return app

    def start(self, app):
        scheduler = Scheduler(app._registry, "worker", app._declared)
        scheduler.declare()
        self.run(scheduler)
        return scheduler

    def run(self, *schedulers, until=None):
        """Time passes, and the schedulers wake when they ask to."""
        while True:
            looks = [scheduler.fire(10**6 * SECOND) for scheduler in schedulers]
            look = min(filter(None, looks), default=None)
            if look is None or look > instant(until or self.now, "until"):
                self.now = until or self.now
                return
            self.now = max(self.now, moment(look))

    def ticks(self):
        return sorted(job.scheduled_for for job in self.code().jobs.list(limit=5000))


@pytest.fixture
def world(url, namespace):
    world = World(url, namespace)
    yield world
    world.store.close()


def test_several_workers_fire_each_tick_once(world):
    app = world.code("0 * * * *")
    assert app.schedules.get("report").next_run == at(1)
    world.run(world.start(app), world.start(app), until=at(3))
    assert world.ticks() == [at(1), at(2), at(3)]
    [schedule] = world.code().schedules.list()
    assert (schedule.last_run, schedule.next_run) == (at(3), at(4))


@pytest.mark.parametrize(
    ("catch_up", "hours"), [("latest", [24]), ("all", range(1, 25)), ("None", [])]
)
def test_catching_up_after_a_day(world, catch_up, hours):
    app = world.code("0 * * * *", catch_up=catch_up)
    world.start(app)
    world.now = at(24.5)
    skipped = app.events("schedule.skipped")
    world.run(world.start(app), until=at(25))
    assert world.ticks() == [*map(at, hours), at(25)]
    counted = sum(event.data["count"] for event in skipped.poll())
    assert app.schedules.get("report").skipped == counted == 24 - len(hours)


def test_catching_up_keeps_the_last_thousand(world):
    app = world.code("* * * * * *", catch_up="all")
    world.start(app)
    world.now = START + timedelta(days=30)
    world.start(app)
    assert world.ticks() == [world.now - timedelta(seconds=n) for n in reversed(range(1000))]
    assert app.schedules.get("report").skipped == 30 * 86_400 - 1000


def test_a_pause_survives_a_redeploy_and_a_resume_counts_from_now(world):
    world.code("0 * * * *").schedules.pause("report")
    scheduler = world.start(world.code("0 * * * *", catch_up="all"))
    world.run(scheduler, until=at(5.5))
    operator = world.code().schedules
    assert (operator.get("report").paused, operator.get("report").next_run) == (True, None)
    operator.resume("report")
    world.run(scheduler, until=at(6))
    assert world.ticks() == [at(6)]


def test_the_newest_definition_wins_and_counts_from_now(world):
    old = world.start(world.code("0 9 * * *"))
    world.now = at(8)
    world.run(old, world.start(world.code("0 7,10 * * *")), until=at(12))
    assert world.ticks() == [at(10)]


def test_a_schedule_deleted_from_the_code_stops(world):
    declaring = world.code("0 * * * *")
    world.start(declaring)
    world.run(world.start(world.code()), until=at(3))
    assert world.ticks() == []
    with pytest.raises(UsageError, match="declared in code"):
        declaring.schedules.remove("report")
    without_code = App("memory://")
    without_code._registry.store = world.store
    with pytest.raises(UsageError, match="first deploy code without it"):
        without_code.schedules.remove("report")
    world.code().schedules.remove("report")
    assert world.code().schedules.list() == []


def test_overlap_skips_ticks_while_the_last_job_is_unfinished(world):
    app = world.code("0 * * * *", overlap="skip")
    scheduler = world.start(app)
    world.run(scheduler, until=at(3))
    app.jobs.get(app.schedules.get("report").last_job_id).cancel()
    world.run(scheduler, until=at(4))
    assert (world.ticks(), app.schedules.get("report").skipped) == ([at(1), at(4)], 2)


def test_overlap_minds_every_job_of_the_schedule(world):
    app = world.code("0 * * * *", overlap="skip")
    scheduler = world.start(app)
    world.run(scheduler, until=at(1))
    first = app.jobs.get(app.schedules.get("report").last_job_id)
    app.schedules.trigger("report").cancel()
    world.run(scheduler, until=at(2))
    first.cancel()
    world.run(scheduler, until=at(3))
    app.jobs.get(app.schedules.get("report").last_job_id).cancel()
    first.redrive()
    world.run(scheduler, until=at(4))
    assert (len(world.ticks()), app.schedules.get("report").last_run) == (3, at(3))


def test_overlap_waits_for_the_code_of_a_cancelled_job_to_stop(world):
    app = world.code("0 * * * *", overlap="skip")
    scheduler = world.start(app)
    world.run(scheduler, until=at(1))
    world.store.heartbeat("busy", "{}", 10**5 * SECOND)
    [claim] = world.store.exchange("busy", Scope(frozenset(["report"])), 1).claims
    app.jobs.get(claim.id).cancel()
    world.run(scheduler, until=at(2))
    world.store.retire("busy", crashed=False)
    world.run(scheduler, until=at(3))
    assert world.ticks() == [at(1), at(3)]


def test_overlap_waits_for_the_steps_of_a_run_that_timed_out(world):
    app = world.code("0 * * * *", overlap="skip")
    scheduler = world.start(app)
    world.run(scheduler, until=at(1))
    worker = kit.Worker(world.store, names=["report", "work"])
    [run] = worker.claim()
    worker.expand(run, "b", kit.step(), timeout=SECOND)
    step = worker.take("b.0")
    world.run(scheduler, until=at(1) + HOUR / 2)
    worker.report(worker.take(run.id), "failed", error='{"type": "JobTimeout", "message": ""}')
    world.run(scheduler, until=at(2))
    worker.report(step)
    world.run(scheduler, until=at(3))
    assert (app.schedules.get("report").last_run, app.schedules.get("report").skipped) == (at(3), 1)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("given", ["", "false"])
def test_text_that_format_1_stored_for_paused_keeps_its_meaning(world, given):
    app = world.code()
    app.schedules.create("@hourly", app.report.bind("a"), name="old", paused=bool(given))
    [record] = world.store.documents("schedule", None)
    body = json.loads(record.body)
    body["paused"] = body["definition"]["paused"] = given
    world.store.change_documents(
        [DocumentChange("schedule", "old", record.revision, "r", json.dumps(body))]
    )
    assert app.schedules.get("old").paused is bool(given)
    assert app.schedules.resume("old").next_run == at(1)


def test_overlap_minds_the_jobs_from_before_it_was_set(world):
    app = world.code("0 * * * *")
    world.run(world.start(app), until=at(2))
    app.jobs.get(app.schedules.get("report").last_job_id).cancel()
    world.run(world.start(world.code("0 * * * *", overlap="skip")), until=at(3))
    assert world.ticks() == [at(1), at(2)]


TODAY = {"queue": "new", "priority": 3, "concurrency": Concurrency(1, by="label")}


def placing(world, job_id):
    [job] = world.store.get([job_id])
    return job.queue, job.priority, len(job.gates)


@pytest.mark.parametrize("fired_by", ["the code", "a worker without it", "a trigger"])
def test_a_run_time_schedule_follows_the_options_of_its_job(world, fired_by):
    old, new = world.code(job={"queue": "old", "priority": 1}), world.code(job=TODAY)
    scheduler = world.start(new)
    old.schedules.create("@hourly", old.report.bind("a"), name="plain")
    old.schedules.create("@hourly", old.report.using(queue="old").bind("a"), name="chosen")
    if fired_by == "a worker without it":
        world.start(new)
        stranger = App("memory://")
        stranger._registry.store = world.store
        scheduler = world.start(stranger)
    if fired_by == "a trigger":
        new.schedules.trigger("plain"), new.schedules.trigger("chosen")
    else:
        world.run(scheduler, until=at(1))
    found = [placing(world, schedule.last_job_id) for schedule in new.schedules.list()]
    assert found == [("old", 3, 1), ("new", 3, 1)]


def test_a_schedule_whose_key_cannot_be_computed_stops_no_other(world, caplog):
    old = world.code()
    for label in ("1", "x"):
        old.schedules.create("@hourly", old.report.bind(label), name=label)
    new = world.code(job={"concurrency": Concurrency(1, by=lambda label: int(label))})
    world.run(world.start(new), until=at(1))
    assert world.ticks() == [at(1), at(1)]
    assert "the schedule x cannot take today's limits" in caplog.text


def test_a_schedule_of_format_1_still_fires(world):
    app = world.code(job=TODAY)
    job = ["", "report", "mine", 0, "{}", None, "job", 0, None, None, [], None]
    definition = {
        "name": "old", "cron": "0 12 * * ? *", "timezone": "UTC", "overlap": "skip",
        "catch_up": "latest", "paused": None, "job": job,
    }  # fmt: skip
    due, last = instant(at(0.2), "due"), app.report.enqueue()
    body = {
        "definition": definition, "declared_by": None, "paused": False, "next_run": due,
        "last_run": None, "last_job": last.id, "skipped": 0,
    }  # fmt: skip
    world.store.change_documents(
        [DocumentChange("schedule", "old", None, "1", json.dumps(body), due)]
    )
    scheduler = world.start(app)
    world.run(scheduler, until=at(1))
    last.cancel()
    world.run(scheduler, until=at(2))
    schedule = app.schedules.get("old")
    assert (schedule.skipped, schedule.last_run) == (1, at(1.2))
    assert placing(world, schedule.last_job_id) == ("mine", 3, 1)


def test_schedules_made_at_run_time(world):
    app, scheduler = world.code(), world.start(world.code())
    app.schedules.create("0 * * * *", app.report.bind("a"), name="mine")
    world.run(scheduler, until=at(1))
    app.schedules.create("0 */2 * * *", app.report.bind("b"), name="mine", timezone="Etc/GMT-1")
    world.run(scheduler, until=at(3))
    app.schedules.pause("mine")
    assert app.schedules.trigger(" mine ").status().arguments == {"label": "b"}
    assert app.schedules.get("mine").next_run is None
    app.schedules.remove("mine")
    world.run(scheduler, until=at(9))
    assert world.ticks() == [at(1), at(3), at(3)]


def test_names_are_unique_and_an_unknown_one_lists_the_known(world):
    app = world.code("0 * * * *")
    with pytest.raises(UsageError, match="two schedules"):
        app.schedule("@daily", app.report.bind())
    with pytest.raises(UsageError, match=r"no schedule 'digest'.*report"):
        app.schedules.pause("digest")
    with pytest.raises(UsageError, match="bind"):
        app.schedule("@daily", app.report, name="other")


def test_each_tick_is_stamped_as_any_enqueue_is(memory_app):
    numbers, seen = iter("12"), []
    memory_app.stamp(lambda name, queue: {"trace": next(numbers)})

    @memory_app.cron("@hourly")
    def hourly() -> None:
        seen.append((current().metadata["trace"], current().scheduled_for))

    with Harness(memory_app, start=START) as harness:
        harness.advance(2 * HOUR)
    assert seen == [("1", at(1)), ("2", at(2))]


def test_the_steps_of_a_late_tick_are_scheduled_for_the_tick(memory_app):
    seen = {}

    @memory_app.job
    def note(label: str) -> None:
        seen[label] = current().scheduled_for

    @memory_app.workflow
    def inner() -> None:
        each(note, ["nested item"])

    @memory_app.workflow
    def daily() -> None:
        note.step("step")
        inner.using(after=[note.using(delay=HOUR).step("delayed")]).step()
        each(note.using(at=at(27)), ["timed item"])

    memory_app.schedule("@daily", daily.bind())
    with Harness(memory_app, start=START) as harness:
        memory_app.queue().pause()
        harness.advance(at(25) - START)
        memory_app.queue().resume()
        harness.advance(3 * HOUR)
    assert seen == {"step": at(24), "nested item": at(24), "delayed": at(26), "timed item": at(27)}


def test_text_for_paused_is_refused(memory_app):
    call = memory_app.job(name="nothing")(lambda: None).bind()
    with pytest.raises(UsageError, match="paused='false' is not allowed"):
        memory_app.schedules.create("@hourly", call, paused="false")
