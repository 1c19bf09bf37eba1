"""Checked by mypy and pyright. Each must object to the lines marked `wrong`, and to no other."""

from pathlib import Path
from typing import assert_type

from pydantic import BaseModel

from treadle import (
    App,
    Breaker,
    Call,
    Concurrency,
    Event,
    Handle,
    Limit,
    Outcome,
    Output,
    Retry,
    Snooze,
    aensure,
    build,
    current,
    each,
    ensure,
    ensure_all,
    resolve,
    timer,
)
from treadle.contrib.bullmq import BullMQ

app = App()


class Counts(BaseModel):
    words: int


@app.job
def list_files(folder: Path) -> list[Path]:
    return [folder]


@app.job(retry=Retry(attempts=5), timeout=30)
async def count(file: Path, min_length: int = 1) -> Counts:
    return Counts(words=min_length)


@app.job
def summarise(counts: list[Counts]) -> Counts:
    return counts[0]


@app.cron("@daily", timezone="UTC", queue="reports")
def nightly() -> str:
    return ""


@app.on("error", of=[count, "billing.*"], steps=True, retry=3)
async def page(event: Event) -> str:
    return event.name


app.on("error", of=3)  # wrong
app.on("error", retry="often")  # wrong


@app.workflow(timeout=60)
def report(folder: Path) -> Counts:
    files = list_files.step(folder)
    counts = each(count.using(concurrency=2), files, min_length=3)
    assert_type(counts, list[Counts])
    assert_type(each(report, files), list[Counts])
    summary = summarise.using(when=counts[0].words > 1).step(counts)
    summarise.step(files)  # wrong
    count.step(folder, summary.letters)  # wrong
    each(count, [1, 2])  # wrong
    each(count, files, min_length="3")  # wrong
    return build(Counts, words=summary.words)


counted = app.signal("counted", Counts)


@app.workflow
def recount(folder: Path) -> Counts:
    assert_type(counted.step(1, timeout=60), Counts | None)
    assert_type(app.signal("pinged", None).step("k"), None)
    assert_type(app.signal("listed", list[int]).step("k"), list[int])
    counted.step(folder)  # wrong
    counted.using(retry=3)  # wrong
    counted.send("k", 3)  # wrong
    return counted.using(name="again").step("k")


async def main() -> None:
    here = Path()
    assert_type(list_files(here), list[Path])
    assert_type(await count(here), Counts)
    assert_type(count.enqueue(here), Handle[Counts])
    assert_type(await (await count.using(delay=1).aenqueue(here)).aresult(), Counts)
    assert_type(count.bind(here), Call[Counts])
    assert_type(app.enqueue_many([count.bind(here)])[0].result(), Counts)
    assert_type(report.run(here), Counts)
    assert_type(nightly.get("id").result(), str)
    assert_type(page.get("id").result(), str)
    assert_type(app.triggers.list()[0].behind, float)
    assert_type(ensure(lambda: 1), Outcome[int])
    assert_type(await aensure(lambda: count(here)), Outcome[Counts])
    assert_type(ensure_all([nightly])[0].unwrap(), str)
    assert_type(ensure_all([main, main]), list[Outcome[None]])
    count.enqueue("not a path")  # wrong
    count.using(delay="soon")  # wrong
    report.enqueue()  # wrong


async def long_job() -> None:
    job = current()
    assert_type(job.restore(Counts), Counts | None)
    assert_type(job.restore(int, 0), int)
    assert_type(await job.arestore(list[Path], []), list[Path])
    assert_type(next(nightly.get("id").stream()), Output)
    async for output in nightly.get("id").astream(after="cursor"):
        assert_type(output.execution, int)
    nightly.get("id").stream(after=3)  # wrong


def triage() -> None:
    App(defaults={"retry": 3, "queue": "slow"})
    assert_type(app.jobs.count("failed", arguments={"order.number": 7}, error=OSError), int)
    assert_type(app.jobs.errors(text="c-317")[0].latest.id, str)
    assert_type(app.jobs.cancel(limit_key=("crm", "acme"), reason="closed"), int)
    nightly.get("id").reschedule(delay=5)
    app.jobs.redrive(since="yesterday")  # wrong
    app.jobs.list(argument={"a": 1})  # wrong
    App(defaults={"retries": 3})  # wrong


def steering() -> None:
    @app.job(breaker=Breaker(by="tenant", on=OSError), concurrency=Concurrency(1, ordered=True))
    def sync(tenant: str) -> None:
        raise Snooze(30, whole_key=True)

    assert_type(app.limits.list(sync.name), list[Limit])
    app.limits.set(sync.name, key=("acme", 7), concurrency=1)
    app.limits.set(sync.name, throttle=5)  # wrong


@app.job
def measure(text: str) -> int:
    return len(text)


@app.workflow(fail_fast=True)
def deciding() -> int:
    first = measure.using(undo=measure, after=[timer(5)]).step("a")
    assert_type(resolve([first, first]), list[int])
    timer(until="tomorrow")  # wrong
    return resolve(first) + 1


app.job(fail_fast=True)  # wrong


bull = BullMQ(app, "redis://cache")


@bull.queue("media").remote("resize", timeout=300)
def resize_in_node(image_key: str) -> int:
    raise NotImplementedError


def bridging() -> None:
    served = bull.queue("reports").serve("measure")(measure)
    assert_type(served.enqueue("a").result(), int)
    assert_type(resize_in_node.step("a"), int)
    resize_in_node.enqueue(1)  # wrong
    bull.queue("media").remote("crop", timout=1)  # wrong


@app.batch(size=8)
def embed(texts: list[str]) -> list[list[float]]:
    return [[0.5] for _ in texts]


@app.batch(size=8)
async def check_all(texts: list[str]) -> list[int | Exception]:
    return [0 for _ in texts]


@app.batch(wait=1)
def save_all(rows: list[int]) -> None: ...


assert_type(embed.enqueue("a"), Handle[list[float]])
assert_type(embed(["a"]), list[list[float]])
assert_type(each(embed, ["a"]), list[list[float]])
assert_type(check_all.using(priority=1).step("a"), int)
assert_type(save_all.enqueue(1), Handle[None])
embed.enqueue(["a"])  # wrong
