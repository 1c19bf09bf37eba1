"""`@every`, and backfills."""

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from treadle import ScheduleNotFound, UsageError, current
from treadle.cron import upcoming
from treadle.cron.expression import parse
from treadle.testing import Harness

PARIS = ZoneInfo("Europe/Paris")
MARCH = datetime(2024, 3, 1, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def declare(app, cron, job=(), **options):
    @app.job(name="report", **dict(job))
    def report() -> datetime:
        return current().scheduled_for

    app.schedule(cron, report.bind(), **options)
    return report


def ticks(handles):
    return [handle.status().scheduled_for for handle in handles]


@pytest.mark.parametrize(
    ("text", "seconds", "words"),
    [
        ("@every 90s", 90, "Every 1 minute 30 seconds"),
        ("  @EVERY  1 Minute 30 secs ", 90, "Every 1 minute 30 seconds"),
        ("@every 1.5s", 1.5, "Every 1.5 seconds"),
        ("@every 1h", 3600, "Every hour"),
        ("@every 1 day", 86_400, "Every day"),
        ("@every 2w", 14 * 86_400, "Every 14 days"),
    ],
)
def test_an_interval_is_fixed_through_a_change_of_the_clocks(text, seconds, words):
    before_jump = datetime(2024, 3, 31, 1, 59, 58, tzinfo=PARIS)
    runs = upcoming(text, timezone="Europe/Paris", after=before_jump)
    assert {(b - a).total_seconds() for a, b in pairwise(runs)} == {seconds}
    assert 0 < runs[0].timestamp() - before_jump.timestamp() <= seconds
    assert upcoming(text, after=runs[0], count=4) == runs[1:]
    assert parse(text).in_words() == words


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("@every", "not a duration"),
        ("@every -5s", "not a duration"),
        ("@every 1 month", "not a duration"),
        ("@every 1M", "months or minutes"),
        ("@every 0s", "1s or more"),
        ("@every 10ms", "1s or more"),
        ("@every 99999d", "too long"),
        ("every 90s", "'@every 90s'"),
        ("Every 5 minutes", "write it as '@every 5 minutes'"),
        ("every monday", "give five fields"),
    ],
)
def test_a_bad_interval_is_refused(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        upcoming(text)


def test_an_interval_fires(memory_app):
    report = declare(memory_app, "@every 90s")
    with Harness(memory_app, start=MARCH + timedelta(seconds=1)) as harness:
        harness.advance(270)
        fired = [(status.result - MARCH).seconds for status in harness.enqueued(report)]
    assert fired == [90, 180, 270]


def test_a_backfill_runs_each_tick_and_repeats_only_what_has_finished(app):
    declare(app, "@hourly", {"expires_in": 600}, paused=True)
    first = app.schedules.backfill("report", MARCH, MARCH + 2 * HOUR)
    second = app.schedules.backfill("report", MARCH, MARCH + 3 * HOUR)
    assert [handle.id for handle in second[:2]] == [handle.id for handle in first]
    assert [handle.created for handle in second] == [False, False, True]
    with app.worker():
        assert [handle.result(60) for handle in second] == [MARCH + n * HOUR for n in range(3)]
    [again] = app.schedules.backfill("report", MARCH, MARCH + HOUR)
    assert again.created and again.id != first[0].id
    assert app.jobs.count(schedule="report") == 4
    assert app.schedules.get("report").last_run is None


def test_ticks_that_must_not_overlap_take_turns_and_hold_off_the_schedule(app):
    declare(app, "@daily", overlap="skip")
    handles = app.schedules.backfill("report", date(2024, 3, 1), date(2024, 3, 5))
    [limit] = app.limits.list("backfill(report)")
    assert (limit.concurrency, limit.waiting) == (1, 4)
    app.queue().pause()
    with app.worker():
        assert "skips its ticks" in app.schedules.why("report").text
        app.queue().resume()
        assert [handle.result(60) for handle in handles] == [MARCH + n * DAY for n in range(4)]
    statuses = [handle.status() for handle in handles]
    assert all(a.finished_at <= b.started_at for a, b in pairwise(statuses))


def test_dates_and_clock_changes_are_those_of_the_schedules_zone(memory_app):
    declare(memory_app, "30 0,2 * * *", timezone="Europe/Paris")

    def local(day):
        found = ticks(memory_app.schedules.backfill("report", day, day + DAY))
        return [f"{tick.astimezone(PARIS):%d %H:%M%z}" for tick in found]

    assert local(date(2024, 3, 31)) == ["31 00:30+0100", "31 03:00+0200"]
    assert local(date(2024, 10, 27)) == ["27 00:30+0200", "27 02:30+0200"]


def test_ticks_to_come_are_left_to_the_schedule_and_steps_know_their_tick(memory_app):
    @memory_app.job
    def load() -> datetime:
        return current().scheduled_for

    @memory_app.workflow
    def pipeline() -> datetime:
        return load.step()

    memory_app.schedule("@every 1h", pipeline.bind(), name="etl")
    with Harness(memory_app, start=MARCH + 1.5 * HOUR) as harness:
        assert len(memory_app.schedules.backfill("etl", MARCH, MARCH + DAY)) == 2
        harness.advance(HOUR)
        results = [status.result for status in harness.enqueued(pipeline)]
    assert results == [MARCH + n * HOUR for n in range(3)]


def test_a_bad_range_or_name_stores_nothing(memory_app):
    declare(memory_app, "@every 1s")
    backfill = memory_app.schedules.backfill
    for start, end, complaint in [
        (datetime(2024, 3, 1), MARCH, "start=2024-03-01T00:00:00 is naive"),
        (MARCH, "2024-03-02", "end='2024-03-02' is not a datetime"),
        (MARCH, MARCH - DAY, "swap them"),
        (date(2140, 1, 1), date(2140, 1, 2), "still to come"),
        (MARCH, MARCH + 99 * DAY, r"limit of 10,000; backfill up to 2024-03-01T02:46:40"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            backfill("report", start, end)
    with pytest.raises(ScheduleNotFound, match="Did you mean 'report'"):
        backfill("raport", MARCH, MARCH + DAY)
    assert backfill("report", MARCH, MARCH) == []
    assert memory_app.jobs.count(name="report") == 0
