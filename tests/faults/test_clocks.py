"""Time is the server's. SQLite has none, and all its workers share one machine's clock."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.chores import marks
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("postgres", "redis")


@pytest.mark.parametrize("minutes", [-10, 10])
def test_a_workers_wrong_clock_changes_nothing(chores, processes, tmp_path, minutes):
    app, began = chores.app, datetime.now(UTC)
    # With so long a lease, only a judge that goes by its own clock could find this worker dead.
    app.store.heartbeat("neighbour", "{}", 240 * 10**6)
    far = chores.square.using(delay=240).enqueue(1)
    fresh = chores.square.using(expires_in=240).enqueue(2)
    stale = chores.square.using(at=began - timedelta(seconds=2), expires_in=1).enqueue(3)
    soon = chores.square.using(delay=1).enqueue(4)
    held = chores.hold.enqueue(tmp_path)
    app.schedules.create("* * * * * *", chores.nothing.bind(0), name="beat")
    arguments = ("worker", "tests.support.chores", "--lease", 30)
    worker = processes.python("-m", "tests.faults.skewed", minutes * 60, *arguments)

    assert (fresh.result(60), soon.result(60)) == (4, 16)
    eventually(lambda: marks(tmp_path / "started"))

    def skewed():
        [record] = [found for found in app.store.workers() if found.id != "neighbour"]
        return record

    first_seen = skewed().seen_at
    eventually(lambda: skewed().seen_at > first_seen + 1_500_000)  # By now it has judged.
    assert 0 < skewed().expires_at - app.store.now() <= 30 * 10**6
    assert len(app.store.workers()) == 2
    (tmp_path / "go").touch()
    assert held.result(30) == worker.pid

    assert (far.status().state, stale.status().state) == ("scheduled", "expired")
    assert soon.status().started_at >= soon.status().enqueued_at + timedelta(seconds=1)
    ticks = [job.scheduled_for for job in app.jobs.list(name=chores.nothing.name)]
    times = [*ticks, held.status().started_at, held.status().finished_at]
    assert ticks
    assert all(began <= time <= datetime.now(UTC) for time in times)
    logged = datetime.fromisoformat(json.loads(worker.log.read_text().splitlines()[0])["time"])
    assert abs(logged - began - timedelta(minutes=minutes)) < timedelta(minutes=2)
