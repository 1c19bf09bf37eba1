"""How long every dashboard page and list command takes on a large store.

    python -m benchmarks.pages [--stores sqlite,postgres,redis] [--jobs N] [--items N]

Pages are fetched over loopback. Commands run in this process, so start-up is left out, but each
opens the store again. The exit status is 1 if a median is over the target.
"""

import argparse
import asyncio
import io
import logging
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial

import httpx

from tests.dashboard.hosting import hosted
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import App, Concurrency, State, cli, each
from treadle.dashboard import create_dashboard
from treadle.model.exchanges import ClaimOutcome, Scope, Verdict
from treadle.model.failures import describe, dump_error
from treadle.model.ids import new_id
from treadle.model.records import NewJob
from treadle.model.time import DAY

TARGET_MS = 300
REPEATS = 5
BATCH = 2000
TIMEOUT = 1800
NAMES = [f"shop.job_{n}" for n in range(20)]
QUEUES = ["default", "mail", "media", "billing"]

app = App("memory://")


@app.job(name="square")
async def square(n: int) -> int:
    if n < 0:
        raise ValueError("a negative number")
    return n * n


@app.job(name="hold", concurrency=Concurrency(4))
async def hold(n: int) -> None:
    await asyncio.Event().wait()


@app.job(name="idle", queue="unserved")
async def idle(n: int) -> None: ...


@app.workflow(name="finished")
def finished_run(items: int) -> list[int]:
    """Its last item fails, which is the hardest one to find."""
    return each(square, [*range(items - 1), -1])


@app.workflow(name="unfinished")
def unfinished_run(items: int) -> None:
    each(hold, range(items))


@app.workflow(name="wide")
def wide_run(steps: int) -> None:
    for n in range(steps):
        idle.step(n)


def fill(jobs):
    """Finish jobs as a worker would, without running them. One in a hundred fails."""
    store, scope = app.store, Scope(frozenset(NAMES))
    error = dump_error(describe(ConnectionError("the service did not answer")))
    store.heartbeat("filler", "{}", DAY)
    for start in range(0, jobs, BATCH):
        batch = [
            NewJob(new_id(), NAMES[n % len(NAMES)], QUEUES[n % len(QUEUES)], 0, f'{{"order":{n}}}')
            for n in range(start, min(jobs, start + BATCH))
        ]
        store.enqueue(batch)
        doomed, outcomes = {job.id for job in batch[::100]}, []
        while claims := store.exchange("filler", scope, BATCH, outcomes).claims:
            outcomes = [
                ClaimOutcome(claim.id, claim.token, Verdict.FAILED, error=error)
                if claim.id in doomed
                else ClaimOutcome(claim.id, claim.token, Verdict.SUCCEEDED, "null")
                for claim in claims
            ]
    store.retire("filler", crashed=False)
    assert sum(c.jobs for c in store.counts() if c.state in ("succeeded", "failed")) == jobs


def stage(items):
    """Start the runs, and return the ids to look at."""
    job = app.jobs.list(limit=1).items[0]
    finished = finished_run.enqueue(items)
    eventually(lambda: finished.status().state.finished, TIMEOUT)
    unfinished, wide = unfinished_run.enqueue(items), wide_run.enqueue(items)
    eventually(lambda: app.queue().stats()[State.QUEUED] == items - 4, TIMEOUT)
    eventually(lambda: app.queue("unserved").stats()[State.QUEUED] == items, TIMEOUT)
    for n in range(100):
        app.schedules.create("0 0 29 2 *", square.bind(n), name=f"schedule-{n}")
    return {
        "JOB": job.id,
        "FINISHED_RUN": finished.id,
        "FINISHED_EACH": finished.status().steps["square"].id,
        "UNFINISHED_RUN": unfinished.id,
        "UNFINISHED_EACH": unfinished.status().steps["hold"].id,
        "QUEUED_ITEM": unfinished.status().steps[f"hold[{items - 1}]"].id,
        "RUN_OF_DIRECT_STEPS": wide.id,
    }


def pages(ids):
    filters = ["state=succeeded", "state=failed", "state=queued", "state=expired", "steps=hide"]
    filters += [f"name={NAMES[0]}", "queue=mail", f"state=failed&name={NAMES[0]}"]
    yield from ["/", "/?period=24h", "/schedules", "/limits", "/jobs"]
    yield from ["/failures", "/names", "/schedule?name=schedule-1", "/bulk/redrive?queue=default"]
    yield from (f"/jobs?{query}" for query in filters)
    yield from (f"/jobs/{{{name}}}" for name in ids)
    yield "/jobs/{FINISHED_EACH}?state=failed"
    yield "/jobs/{FINISHED_EACH}?state=succeeded&page=999999"


def commands(ids):
    filters = ["", "--state succeeded", "--state failed", "--state queued", f"--name {NAMES[0]}"]
    filters += [f"--state failed --name {NAMES[0]}"]
    yield from (f"jobs list {flags}".strip() for flags in filters)
    yield from (f"{command} {{{name}}}" for command in ("jobs show", "why") for name in ids)
    yield from ["queues", "workers", "schedules list"]


def fetch(client, path):
    client.get(path).raise_for_status()


def run(command, url):
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        status = cli.main([*command.split(), "--url", url])
    assert status == 0 and output.getvalue(), f"treadle {command}: {errors.getvalue()}"


def timed(label, call):
    """Print a line of the table, and return whether it meets the target."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - began))
    median = statistics.median(times)
    label = label.replace("{", "").replace("}", "")
    print(f"{label:<58}{median:>10.0f}{max(times):>10.0f}{'  OVER' * (median > TARGET_MS)}")
    return median <= TARGET_MS


def measure(url, jobs, items):
    app.connect(url)
    fill(jobs)
    dashboard = create_dashboard(app, authorize=lambda _: True)
    with app, app.worker(256, QUEUES, lease=600, grace=0), hosted(dashboard) as site:
        ids = stage(items)
        print(f"{'':<58}{'median ms':>10}{'worst ms':>10}")
        with httpx.Client(base_url=site, timeout=60, trust_env=False) as client:
            met = [timed(page, partial(fetch, client, page.format(**ids))) for page in pages(ids)]
        for command in commands(ids):
            met.append(timed(f"treadle {command}", partial(run, command.format(**ids), url)))
    print(f"{sum(met)} of {len(met)} within {TARGET_MS} ms\n")
    return all(met)


@contextmanager
def store_url(kind):
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/treadle.db"
    else:
        with {"postgres": PostgresServer, "redis": RedisServer}[kind]() as server:
            yield server.url


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--stores", nargs="+", default=["sqlite,postgres,redis"])
    parser.add_argument("--jobs", type=int, default=1_000_000, help="finished jobs")
    parser.add_argument("--items", type=int, help="in each run (default: a tenth of --jobs)")
    options = parser.parse_args()
    kinds, items = ",".join(options.stores).split(","), options.items or options.jobs // 10
    if not {*kinds} <= {"sqlite", "postgres", "redis"}:
        parser.error("--stores takes sqlite, postgres and redis")
    if options.jobs < 1 or items < 10:
        parser.error("it takes at least 1 job and 10 items")
    logging.disable()
    met = []
    for kind in kinds:
        print(f"{kind}: {options.jobs:,} finished jobs, and three runs of {items:,}", flush=True)
        with store_url(kind) as url:
            met.append(measure(url, options.jobs, items))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
