"""Which ticks a backfill takes, and the jobs that it makes of them. Nothing here does I/O."""

from datetime import date, datetime, time
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from treadle.cron.schedule import Definition
from treadle.jobs.keys import digest, key
from treadle.model.records import Gate, NewJob, Unique, Uniqueness
from treadle.model.time import Micros, instant, moment
from treadle.serialization.codec import MAX_WRITE
from treadle.support.errors import UsageError

MOST_BACKFILLED = 10_000


def backfill_jobs(schedule: Definition, start: date, end: date, now: Micros) -> list[NewJob]:
    """Oldest first."""
    ticks = _ticks(schedule, start, end, now)
    if len(ticks) * len(schedule.job.payload) > MAX_WRITE:
        raise UsageError(
            f"these {len(ticks):,} ticks of {schedule.name} come to over {MAX_WRITE >> 20} MiB, "
            "the limit for one write; backfill a shorter range at a time"
        )
    return [_job(schedule, tick, now) for tick in ticks]


def _ticks(schedule: Definition, start: date, end: date, now: Micros) -> list[Micros]:
    timing = schedule.parsed
    first, stop = _instant(start, "start", timing.zone), _instant(end, "end", timing.zone)
    if stop < first:
        raise UsageError(f"end={end.isoformat()} is before start={start.isoformat()}; swap them")
    if first > now:
        raise UsageError(
            f"start={start.isoformat()} is still to come, and the schedule will fire those ticks "
            "itself; give a time in the past"
        )
    # A tick that is still to come would run twice, as the schedule fires it too.
    wanted = takewhile(lambda tick: tick < stop and tick <= now, timing.ticks_after(first - 1))
    ticks = list(islice(wanted, MOST_BACKFILLED + 1))
    if len(ticks) > MOST_BACKFILLED:
        raise UsageError(
            f"{schedule.name} has more ticks in that range than the limit of {MOST_BACKFILLED:,}; "
            f"backfill up to {moment(ticks[-1]).astimezone(timing.zone).isoformat()}, and then go "
            "on from there"
        )
    return ticks


def _instant(value: date, what: str, zone: ZoneInfo) -> Micros:
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time(), zone)
    return instant(value, what)


def _job(schedule: Definition, tick: Micros, now: Micros) -> NewJob:
    job, name = schedule.job_for(tick), schedule.name
    # Skipping ticks would defeat a backfill, so those that must not overlap take turns instead.
    turns = [Gate(key("concurrency", f"backfill({name})"), 1)] * (schedule.overlap == "skip")
    return job._replace(
        gates=[*job.gates, *turns],
        # A store counts the expiry from the tick, which may be months ago.
        expires_in=None if job.expires_in is None else job.expires_in + now - tick,
        unique=Unique(f"backfill:{digest(name)}:{tick}", Uniqueness.IDEMPOTENT, 0),
    )
