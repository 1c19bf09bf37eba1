from datetime import datetime

from tests.support.chores import marks
from tests.support.waiting import eventually


def test_one_job_a_tick_while_workers_are_killed_and_jobs_deleted(processes, app, tmp_path):
    file = tmp_path / "ticks"
    processes.environment["TICKS"] = str(file)
    workers = [processes.worker(target="tests.cron.ticking", lease=1) for _ in range(3)]
    eventually(lambda: len(app.workers()) == 3, 60)
    for event, worker in zip(app.events("schedule.fired"), workers[:2], strict=False):
        worker.kill()
        last = event.data["scheduled_for"]

    def jobs():
        return {(float(time), job_id) for time, job_id in marks(file)}

    def unbroken():
        times = sorted({time for time, _ in jobs()})
        beyond = times and times[-1] >= datetime.fromisoformat(last).timestamp() + 3
        return beyond and times[-1] - times[0] == len(times) - 1

    eventually(unbroken, 60)
    found = jobs()
    assert len({time for time, _ in found}) == len(found)
    assert all(time.is_integer() for time, _ in found)
