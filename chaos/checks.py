"""The promises. Each check yields a line for every breach of one."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import accumulate, pairwise

from chaos.evidence import Evidence, Execution
from chaos.jobs import ITEMS, LIMIT, SCHEDULES
from treadle import State, Status


def no_acknowledged_job_is_lost(seen: Evidence) -> Iterator[str]:
    for job_id in seen.acknowledged - seen.jobs.keys():
        yield f"{job_id} is not in the store"
    for job in seen.jobs.values():
        if job.state.finished and job.state is not State.SUCCEEDED:
            yield f"{job.name} {job.id} is {job.state}: {job.error}"
        elif job.state is State.SUCCEEDED and job.name != "run" and not _believed(seen, job):
            yield f"{job.name} {job.id} has a result that none of its executions gave"


def no_job_is_stored_twice_or_in_half_a_batch(seen: Evidence) -> Iterator[str]:
    calls = (job for job in seen.jobs.values() if not job.step and job.name != "tick")
    stored = Counter(job.arguments["n"] for job in calls)
    yield from (f"call {n} made {jobs} jobs" for n, jobs in stored.items() if jobs > 1)
    for batch in seen.in_doubt:
        if len({n in stored for n in batch}) > 1:
            yield f"only some of calls {batch[0]} to {batch[-1]} were stored"


def no_result_is_recorded_twice(seen: Evidence) -> Iterator[str]:
    for job in _succeeded(seen):
        if (times := seen.successes[job.id]) != 1:
            yield f"a subscriber heard {times} times that {job.name} {job.id} had succeeded"
        believed = _believed(seen, job)
        if believed and believed.pid != _pid(job.history[-1].worker):
            yield f"{job.name} {job.id} has the result of {believed.name}, which had lost its claim"


def no_join_runs_early(seen: Evidence) -> Iterator[str]:
    runs: defaultdict[str | None, dict[str | None, Status]] = defaultdict(dict)
    for job in seen.jobs.values():
        runs[job.run_id][job.step] = job
    for run in (job for job in _succeeded(seen) if job.name == "run"):
        steps = runs[run.id]
        join = steps.pop("join")
        ready = max(
            s.finished_at.timestamp() if s.finished_at else math.inf for s in steps.values()
        )
        if any(execution.began < ready for execution in seen.executions[join.id]):
            yield f"the join of {run.id} began before its steps had ended"
        inputs = [steps[name].result for name in ("plain", *(f"part[{i}]" for i in range(ITEMS)))]
        if run.result != join.result or join.result[1:] != inputs:
            yield f"the result of {run.id} is not made of those of its steps"


def nothing_hangs(seen: Evidence) -> Iterator[str]:
    if seen.stalled:
        yield "jobs stopped ending"
    for job in seen.jobs.values():
        if not job.state.finished:
            yield f"{job.name} {job.id} is still {job.state}"


def each_tick_makes_one_job(seen: Evidence) -> Iterator[str]:
    jobs = [job for job in seen.jobs.values() if job.name == "tick"]
    for number, name in enumerate(SCHEDULES):
        ticks = sorted(job.scheduled_for for job in jobs if job.arguments["schedule"] == number)
        if not ticks:
            yield f"{name} never fired"
        for tick, following in pairwise(ticks):
            if following - tick != timedelta(seconds=1):
                yield f"{name} fired for {tick:%X} and next for {following:%X}"


def no_job_starts_before_it_is_due(seen: Evidence) -> Iterator[str]:
    for job in _succeeded(seen):
        believed = _believed(seen, job)
        if believed and believed.began < job.scheduled_for.timestamp():
            yield f"{job.name} {job.id} began before {job.scheduled_for}"


def no_limit_is_exceeded(seen: Evidence) -> Iterator[str]:
    for key, most in most_at_once(seen).items():
        if most > LIMIT:
            yield f"{most} jobs of key {key} ran at once, and the limit is {LIMIT}"


def no_healthy_worker_dies_or_is_declared_dead(seen: Evidence) -> Iterator[str]:
    yield from (f"worker {pid} ended by itself" for pid in seen.harm.exits)
    deaths = {death for job in seen.jobs.values() for death in _deaths(job)}
    for pid, time in deaths:
        if not seen.harm.explains(pid, time):
            yield f"worker {pid} was declared dead at {time}, though neither killed nor frozen"


CHECKS = (
    no_acknowledged_job_is_lost,
    no_job_is_stored_twice_or_in_half_a_batch,
    no_result_is_recorded_twice,
    no_join_runs_early,
    nothing_hangs,
    each_tick_makes_one_job,
    no_job_starts_before_it_is_due,
    no_limit_is_exceeded,
    no_healthy_worker_dies_or_is_declared_dead,
)


def most_at_once(seen: Evidence) -> dict[int, int]:
    """By key. An execution counts until it ends, or its worker is killed or loses its lease."""
    changes: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
    for job in (job for job in seen.jobs.values() if job.name == "keyed"):
        for execution in seen.executions[job.id]:
            ends = [execution.ended, seen.harm.kills.get(execution.pid, math.inf)]
            if execution is not _believed(seen, job):
                ends += [time for pid, time in _deaths(job) if pid == execution.pid]
            if execution.began < min(ends):
                changes[job.arguments["key"]] += [(execution.began, 1), (min(ends), -1)]
    return {key: max(accumulate(by for _, by in sorted(its))) for key, its in changes.items()}


def _succeeded(seen: Evidence) -> Iterator[Status]:
    return (job for job in seen.jobs.values() if job.state is State.SUCCEEDED)


def _believed(seen: Evidence, job: Status) -> Execution | None:
    """The execution whose result the store holds."""
    name = job.result[0] if isinstance(job.result, list) else job.result
    return next((found for found in seen.executions[job.id] if found.name == name), None)


def _deaths(job: Status) -> list[tuple[int, float]]:
    """The workers that the store took the job from, and when."""
    crashes = (attempt for attempt in job.history if attempt.outcome == "crashed")
    return [(_pid(crash.worker), crash.finished_at.timestamp()) for crash in crashes]


def _pid(worker: str) -> int:
    return int(worker.split("-")[-2])
