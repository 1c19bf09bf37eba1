"""`max_memory`."""

import pytest

from tests.support.processes import is_alive
from tests.support.waiting import eventually
from treadle import UsageError
from treadle.worker.memory import size_in_bytes

TARGET = "tests.resources.modelled"


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("512MB", 512 * 10**6),
        (" 512 m ", 512 * 10**6),
        ("512Mi", 512 * 2**20),
        ("1.5 GiB", 3 * 2**29),
        ("2g", 2 * 10**9),
        ("900000kB", 9 * 10**8),
        ("300000000", 3 * 10**8),
        (3e8, 3 * 10**8),
        (2**30, 2**30),
    ],
)
def test_sizes_are_read_as_people_type_them(size, expected):
    assert size_in_bytes(size, "max_memory") == expected


@pytest.mark.parametrize("size", ["512", 512, "1,5GB", "lots", "0MB", "-1GB", "50%", 0, -1, True])
def test_an_unclear_size_is_refused(memory_app, size):
    with pytest.raises(UsageError, match=f"max_memory {size!r} .*MB"):
        memory_app.worker(max_memory=size)


def test_a_child_past_the_limit_is_replaced_between_jobs(modelled):
    with modelled.app.worker(max_memory="200MB"):
        first, same, second = (modelled.leak.enqueue(size).result(60) for size in (1, 200, 1))
        assert first == same != second
        assert not is_alive(first)


def test_with_too_low_a_limit_and_no_supervisor_jobs_run_and_the_log_says_why(modelled, caplog):
    with modelled.app.worker(max_memory="1MB") as worker:
        assert len({modelled.leak.enqueue(0).result(60) for _ in range(2)}) == 2
        assert not worker.stopping
    assert caplog.text.count("raise the limit") == 1
    assert caplog.text.count("--processes 1") == 1


@pytest.mark.stores("sqlite")
def test_a_supervised_worker_finishes_its_jobs_past_the_grace_and_is_replaced(
    modelled, processes, url, namespace, tmp_path
):
    app, done = modelled.app, tmp_path / "done"
    app.connect(url, namespace)
    options = ["--processes", 1, "--max-memory", "200MB", "--grace", 0]
    supervisor = processes.worker(*options, target=TARGET, lease=60)
    long = modelled.leak_here.enqueue(200, done)
    eventually(lambda: any(worker.paused for worker in app.workers()), 60)
    later = modelled.leak_here.enqueue(0)
    done.touch()
    assert long.result(60) != later.result(60)
    assert len(long.status().history) == 1
    assert "ended with status" not in supervisor.log.read_text()


@pytest.mark.stores("sqlite")
def test_a_worker_that_starts_past_the_limit_is_replaced_only_once_it_has_worked(
    modelled, processes, url, namespace
):
    modelled.app.connect(url, namespace)
    handles = [modelled.leak_here.enqueue(0) for _ in range(2)]
    options = ["--processes", 1, "--max-memory", "1MB", "--burst", "--concurrency", 1]
    supervisor = processes.worker(*options, target=TARGET, lease=60)
    assert supervisor.wait(120) == 0
    assert len({handle.result(0) for handle in handles}) == 2
    assert "raise the limit" in supervisor.log.read_text()


@pytest.mark.stores("sqlite")
def test_the_command_takes_a_small_size_that_has_a_unit(processes):
    assert processes.treadle("worker", TARGET, "--burst", "--max-memory", "500KB").wait(60) == 0
