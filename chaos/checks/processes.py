"""Workers and their children live and die when they should, and only a killer is blamed."""

from collections.abc import Iterator
from itertools import pairwise

from chaos.evidence import Evidence, crashed, label, lost, pid_of
from chaos.jobs import KILLERS
from treadle import Status
from treadle.client.status import Attempt


def no_worker_ends_by_itself(seen: Evidence) -> Iterator[str]:
    for pid, status in seen.harm.exits.items():
        yield f"worker {pid} ended by itself, with status {status}"


def no_healthy_worker_is_declared_dead(seen: Evidence) -> Iterator[str]:
    """A child process that dies by itself shows here too, as a crash under its worker's name."""
    deaths = {
        (pid_of(attempt.worker), attempt.finished_at.timestamp())
        for job in seen.jobs.values()
        for attempt in job.history
        if crashed(attempt) and not _shared_a_child_with_a_killer(seen, job, attempt)
    }
    for pid, time in deaths:
        if not seen.harm.explains(pid, time):
            yield f"worker {pid} was declared dead at {time}, though neither killed nor frozen"


def _shared_a_child_with_a_killer(seen: Evidence, job: Status, attempt: Attempt) -> bool:
    """Only the killer itself may have, and jobs that earlier crashes had made suspects."""
    times = attempt.started_at.timestamp(), attempt.finished_at.timestamp()
    is_suspect = any(map(crashed, job.history[: job.history.index(attempt)]))
    return (job.name in KILLERS or is_suspect) and seen.harm.killed_a_child(
        pid_of(attempt.worker), *times
    )


def a_job_that_holds_the_gil_runs_once(seen: Evidence) -> Iterator[str]:
    """Unless its worker was killed or frozen as well, or a job killed the child that it was in."""
    for job in seen.named("hog"):
        for first, second in pairwise(sorted(seen.executions[job.id], key=lambda x: x.began)):
            if seen.cut_off_at(first) > second.began:
                yield f"{label(job)} ran as {first.name}, unharmed, and again as {second.name}"


def killers_and_only_killers_end_in_worker_lost(seen: Evidence) -> Iterator[str]:
    for job in seen.jobs.values():
        if job.name in KILLERS and not lost(job):
            yield f"{label(job)} kills its process, but is {job.state}: {job.error}"
        elif job.name not in KILLERS and lost(job):
            yield f"{label(job)} is innocent, but ended in WorkerLost"


def a_kill_after_sigterm_counts_against_no_job(seen: Evidence) -> Iterator[str]:
    for job in seen.jobs.values():
        for attempt in filter(crashed, job.history):
            pid, ended = pid_of(attempt.worker), attempt.finished_at.timestamp()
            own_doing = _shared_a_child_with_a_killer(seen, job, attempt)
            if pid in seen.harm.terminated and ended >= seen.harm.kills[pid] and not own_doing:
                yield f"{label(job)} counts the end of worker {pid} as a crash"


def no_child_process_outlives_its_worker(seen: Evidence) -> Iterator[str]:
    for pid in seen.harm.outlived:
        yield f"a child of worker {pid}, or a process that one started, outlived it"
