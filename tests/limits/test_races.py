"""Limits and keys with several real processes."""

import subprocess
import time
from itertools import groupby

import pytest

from tests.limits import steered
from tests.support.chores import marks, most_at_once
from tests.support.processes import kill
from tests.support.waiting import eventually


def test_a_limit_is_reached_and_never_exceeded(chores, processes, tmp_path):
    for _ in range(3):
        processes.worker("--concurrency", 4, lease=60)
    eventually(lambda: len(chores.app.workers()) == 3, 60)
    chores.app.enqueue_many(chores.crowd.bind(tmp_path, key) for key in "ab" * 60)
    chores.app.enqueue_many(chores.guarded.bind(tmp_path) for _ in range(30))
    chores.app.queue().wait_idle(100)
    assert chores.app.queue().stats()["succeeded"] == 150
    assert [most_at_once(tmp_path / key) for key in ("a", "b", "printer")] == [3, 3, 2]


@pytest.fixture
def racing(url, namespace, processes):
    """The app of `steered`, with three workers."""
    steered.app.connect(url, namespace)
    with steered.app as app:
        for _ in range(3):
            processes.worker("--concurrency", 4, target=steered.__name__, lease=60)
        eventually(lambda: len(app.workers()) == 3, 60)
        yield app


def let_workers_claim(app):
    """They have looked for jobs many times when this returns."""
    for _ in range(10):
        steered.sentinel.enqueue().result(60)


def test_no_job_starts_against_a_limit_that_was_changed_paused_or_tripped(racing):
    app, handles, spells = racing, [], []
    for size in (2, 0, 6, 1, 0, 3):
        handles += app.enqueue_many(steered.crowd.bind() for _ in range(25))
        if size:
            app.limits.set("crowd", concurrency=size)
            app.limits.resume("crowd")
        else:
            app.limits.pause("crowd")
        since = time.time()
        handles[-12].result(60) if size else let_workers_claim(app)
        spells.append((since, time.time(), size))
    app.queue().wait_idle(60)
    runs = [(x.started_at.timestamp(), *x.result) for x in (one.status() for one in handles)]
    for since, until, size in spells:
        for claimed, began, _ in (run for run in runs if since < run[0] < until):
            # Those that were claimed no later, and had not ended when it began, held slots.
            assert sum(other <= claimed and began < ended for other, _, ended in runs) <= size

    def starts(handles):
        return sum(len(handle.status().history) for handle in handles)

    jobs = (steered.refused, steered.hung, steered.down)
    refused, hung, down = (app.enqueue_many(job.bind() for _ in range(20)) for job in jobs)
    stopped = [("down", "breaker", 0), ("hung", "breaker", 0), ("refused", "snoozed", 0)]
    app.limits.reset("crowd")
    eventually(lambda: [(x.name, x.reason, x.running) for x in app.limits.list()] == stopped, 60)
    failures = starts(down)
    let_workers_claim(app)
    assert (starts(refused), starts(hung), starts(down)) == (1, 1, failures)


def test_an_ordered_key_never_reorders(racing, tmp_path):
    app, calls = racing, [(key, n) for n in range(30) for key in "ab"]
    handles = {
        call: steered.post.using(priority=call[1] % 3, queue=f"q{call[1] % 2}").enqueue(
            tmp_path, *call
        )
        for call in calls
    }
    eventually(lambda: ["10"] in marks(tmp_path / "a"), 60)
    for n in (11, 20):
        handles["a", n].cancel()
    handles["a", 11].redrive()
    [victim] = [x for x in app.workers() if x.id == handles["a", 10].status().history[-1].worker]
    kill(victim.pid)
    app.store.retire(victim.id, crashed=True)  # As its supervisor would.
    handles["a", 11].result(60)
    handles["b", 29].result(60)
    starts = {key: [int(n) for [n] in marks(tmp_path / key)] for key in "ab"}
    assert starts["a"].count(10) == 2
    assert [n for n, _ in groupby(starts["a"])] == [*range(11), *range(12, 20), *range(21, 30), 11]
    assert [n for n, _ in groupby(starts["b"])] == list(range(30))


PRODUCER = """
from tests.support.chores import refresh, square
print(flush=True)
input()
for n in range(20):
    print(square.using(idempotency_key=n).enqueue(n).created, refresh.enqueue(n).created)
"""


def test_many_producers_with_one_key_make_one_job(chores, processes):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    producers = [processes.python("-c", PRODUCER, **pipes) for _ in range(4)]
    for producer in producers:
        producer.stdout.readline()
    for producer in producers:
        print(file=producer.stdin, flush=True)
    created = "".join(producer.stdout.read() for producer in producers).split()
    assert (len(created), created.count("True")) == (160, 21)
    assert len(chores.app.jobs.list().items) == 21
