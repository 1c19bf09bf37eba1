"""A list leaves large documents in the store, and still gives them when they are asked for."""

import tracemalloc

import pytest

from treadle import JobNotFound, each
from treadle.client import abridging

TEXT = "needle " * 30_000


@pytest.fixture
def echo(app):
    @app.job
    def echo(text: str, n: int = 0) -> str:
        return text

    return echo


@pytest.mark.parametrize("filters", [{}, {"text": "needle"}])
def test_a_page_holds_no_large_value_even_after_each_was_read(app, echo, filters):
    handles = app.enqueue_many(echo.bind(TEXT, n) for n in range(20))
    with app.worker():
        for handle in handles:
            handle.result(60)
    tracemalloc.start()
    try:
        page = app.jobs.list(**filters)
        for n, job in zip(range(19, -1, -1), page, strict=True):
            assert (job.arguments, job.result) == ({"text": TEXT, "n": n}, TEXT)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 10 * len(TEXT)


def test_only_what_was_left_out_goes_with_a_job_that_is_cleaned_up(app, echo):
    for text in ("short", TEXT):
        echo.enqueue(text).cancel()
    large, small = app.jobs.list()
    assert app.jobs.cleanup(0) == 2
    assert (small.arguments, large.state, large.result) == ({"text": "short"}, "cancelled", None)
    with pytest.raises(JobNotFound, match="list the jobs again"):
        _ = large.arguments


def test_a_run_whose_documents_were_left_out_reads_as_a_whole_one(app, echo, monkeypatch):
    @app.workflow
    def flow(text: str) -> list[str]:
        return each(echo, [echo.step(text), "b"], n=3)

    def read(job):
        return job.arguments, job.result, {name: read(step) for name, step in job.steps.items()}

    with app.worker():
        flow.enqueue("a").result(60)
    whole = list(map(read, app.jobs.list()))
    monkeypatch.setattr(abridging, "_PAGE_BYTES", 0)
    monkeypatch.setattr(abridging, "_ALWAYS_READ", 0)
    assert list(map(read, app.jobs.list())) == whole
    assert len(whole) == 5
