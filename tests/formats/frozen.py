"""Opening the frozen stores, and finishing their work wherever it now is."""

import gzip
import json
from decimal import Decimal
from unittest.mock import patch

from tests.formats import data_set, features
from tests.formats.data_set import FOLDER, INVOICE, LATER, app, double, file, pipeline
from treadle import State

FROZEN = sorted(FOLDER.glob("v*"))


def thaw(folder, kind, url):
    """Returns the ids of the jobs, by what they show."""
    data_set.restore(kind, url, gzip.decompress((folder / f"{kind}.gz").read_bytes()))
    return json.loads((folder / "ids.json").read_text())[kind]


def finish(url, namespace, ids, *, has_events):
    app.connect(url, namespace)
    with app:
        jobs = {label: app.jobs.get(job_id) for label, job_id in ids.items()}
        _look_at_format_1(jobs)
        if "undelivered" in ids:
            features.app.connect(url, namespace)
            with features.app:
                features.finish(ids, has_events=has_events)
        with patch.object(data_set, "broken", set()):
            _finish_format_1(jobs, ids)


def _look_at_format_1(jobs):
    assert {job.state for job in app.jobs.list()} == set(State)
    for label in ("succeeded", "failed", "scheduled", "queued", "cancelled", "expired", "running"):
        assert jobs[label].status().state == label
    failed, retrying = jobs["failed"].status(), jobs["retrying"].status()
    assert (failed.error.type, failed.logs, failed.progress.total) == (
        "KeyError",
        ["doubling n=3"],
        1,
    )
    assert [attempt.error.type for attempt in retrying.history] == ["KeyError"]
    assert jobs["scheduled"].status().scheduled_for == LATER
    assert file.using(idempotency_key="k").enqueue(INVOICE).result(0) == INVOICE
    assert data_set.refresh.enqueue(2) == jobs["debounced"]
    assert (app.queue("held").paused, app.queue("held").concurrency) == (True, 5)


def _finish_format_1(jobs, ids):
    events = app.events("workflow.succeeded")
    jobs["retrying"].cancel()
    for label in ("failed", "retrying", "cancelled", "failed run"):
        jobs[label].redrive()
    app.queue("held").resume()
    app.drain()
    with app.worker():
        labels = ("failed", "retrying", "scheduled", "cancelled", "debounced")
        assert [jobs[label].result(30) for label in labels] == [6, 6, 8, 12, 2]
        assert [file.get(ids[label]).result(30) for label in ("queued", "running")] == [INVOICE] * 2
        runs = [pipeline.get(ids[label]) for label in ("half-finished run", "failed run")]
        assert [run.result(30).amount for run in runs] == [Decimal(8), Decimal(12)]
        assert double.get(app.schedules.trigger("daily").id).result(30) == 10
        assert {next(events).job_id for _ in runs} == {run.id for run in runs}
    assert len(runs[1].status().steps["double[0]"].history) == 1
