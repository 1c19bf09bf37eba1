"""Limits and keys with several real processes."""

import subprocess

from tests.support.chores import most_at_once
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
