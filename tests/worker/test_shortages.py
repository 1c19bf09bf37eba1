"""A worker at a real limit on its threads, processes or files."""

import pytest

from tests.support.chores import marks
from tests.support.suspects import hold_in_child
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("sqlite")

# The first line of input sets the limit, and the second lifts it.
LIMITED = """
import contextlib, os, sys, threading
from tests.support import chores, suspects

def threads():
    if sys.platform == "win32":  # It takes no size of stack that it cannot give.
        start, threading.Thread.start = threading.Thread.start, refuse
        return lambda: setattr(threading.Thread, "start", start)
    threading.stack_size(2**50)
    return lambda: threading.stack_size(0)

def refuse(thread):
    raise RuntimeError("can't start new thread")

def files():
    if sys.platform == "win32":  # Its limit is fixed, and low enough to reach.
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(2))
        return lambda: [*map(os.close, taken)]
    import resource
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)

with chores.app.worker(lease=2) as worker:
    sys.stdin.readline()
    lift = globals()[sys.argv[1]]()
    print(flush=True)
    sys.stdin.readline()
    lift()
    sys.stdin.readline()
"""


class Limited:
    def __init__(self, processes, what):
        self.process = processes.python("-c", LIMITED, what, stdin=-1, stdout=-1)

    def limit(self):
        self.lift()
        assert self.process.stdout.readline() == "\n"

    def lift(self):
        print(file=self.process.stdin, flush=True)


def outcomes(handle):
    return {attempt.outcome for attempt in handle.status().history}


def test_with_no_child_a_job_that_was_given_a_timeout_waits_in_the_store(
    chores, processes, tmp_path
):
    worker = Limited(processes, "files")
    hold_in_child.enqueue(tmp_path)
    eventually(lambda: marks(tmp_path / "started"), 60)
    worker.limit()
    handle = chores.square.using(timeout=60).enqueue(3)
    eventually(lambda: handle.status().state == "scheduled")
    (tmp_path / "go").touch()
    assert handle.result(30) == 9


def test_with_no_thread_jobs_are_handed_back_and_health_says_so(chores, processes):
    worker = Limited(processes, "threads")
    worker.limit()
    handle = chores.square.enqueue(3)
    eventually(lambda: "released" in outcomes(handle))
    assert chores.nothing.enqueue(1).result(30) is None
    eventually(lambda: "cannot start a thread" in str(handle.why()))
    health = processes.treadle("health", stdout=-1)
    assert ("cannot start a thread" in health.stdout.read(), health.wait()) == (True, 1)
    worker.lift()
    assert handle.result(30) == 9
    eventually(lambda: chores.app.workers()[0].healthy)


def test_with_few_threads_every_job_runs_on_those(chores, processes, tmp_path):
    worker = Limited(processes, "threads")
    assert chores.square.enqueue(2).result(30) == 4
    worker.limit()
    long = chores.hold.enqueue(tmp_path)
    handles = chores.app.enqueue_many(chores.once.bind(tmp_path, n) for n in range(100))
    eventually(lambda: "released" in outcomes(handles[0]))
    assert chores.app.workers()[0].healthy
    (tmp_path / "go").touch()
    assert [handle.result(30) for handle in handles] == list(range(100))
    assert (outcomes(long), len(marks(tmp_path / "ran"))) == ({"succeeded"}, 100)


def test_a_child_that_cannot_start_is_no_crash(chores, processes, tmp_path):
    worker = Limited(processes, "files")
    first = hold_in_child.enqueue(tmp_path)
    eventually(lambda: marks(tmp_path / "started"), 60)
    worker.limit()
    second = hold_in_child.enqueue(tmp_path)
    eventually(lambda: outcomes(second) - {"running"})
    (tmp_path / "go").touch()
    assert second.result(30) == first.result(30)
    assert outcomes(second) == {"released", "succeeded"}
