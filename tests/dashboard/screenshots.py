"""Photograph every page over a made-up shop: `python -m tests.dashboard.screenshots FOLDER`.

It also writes the manual's pictures there, to be copied to docs/images.
"""

import asyncio
import logging
import math
import random
import sys
import tempfile
from pathlib import Path

from pydantic import BaseModel, SecretStr

from tests.dashboard.hosting import chromium, hosted
from tests.support.waiting import eventually
from treadle import App, Breaker, Concurrency, Retry, Throttle, current, each, resolve, timer
from treadle.dashboard import create_dashboard
from treadle.model.exchanges import ClaimOutcome, Scope, Verdict
from treadle.model.ids import new_id
from treadle.model.records import NewJob
from treadle.model.time import DAY, MINUTE, system_clock
from treadle.stores import open_store

TURNS = 100
LOOKS = {"light": (1280, "light"), "dark": (1280, "dark"), "narrow": (390, "light")}
FOR_THE_MANUAL = {
    "dashboard": ("overview", 830),
    "dashboard-run": ("run", 1090),
    "dashboard-failures": ("failures", 690),
    "dashboard-limits": ("limits", 600),
}
"""Each is the top of a page, to this height."""

app = App("memory://")
dice = random.Random(7)


class Invoice(BaseModel):
    account: int
    cents: int


def job(name, **options):
    return app.job(name=name, **options)


@job("billing.list_accounts", queue="billing")
async def list_accounts(month: str) -> list[int]:
    await asyncio.sleep(0.3)
    return list(range(1040, 1088))


@job("billing.fetch_rates", queue="billing", retry=Retry(attempts=3, delay=0.15))
async def fetch_rates(month: str) -> float:
    await asyncio.sleep(0.2)
    if current().attempt == 1:
        raise TimeoutError("the rates service did not answer")
    return 1.08


@job("billing.make_invoice", queue="billing")
async def make_invoice(account: int, rate: float) -> Invoice:
    await asyncio.sleep(dice.uniform(0.05, 0.25))
    return Invoice(account=account, cents=round(account * rate * 10))


@job("billing.charge", queue="billing", retry=Retry(attempts=2, delay=0.1))
async def charge(invoice: Invoice, api_key: SecretStr = SecretStr("")) -> str:  # noqa: B008
    current().log.info("charging", account=invoice.account, cents=invoice.cents)
    await asyncio.sleep(dice.uniform(0.05, 0.2))
    if invoice.account in (1046, 1071):
        current().log.warning("the gateway is refusing", status=502)
        raise ConnectionError("the payment gateway answered 502")
    return f"ch_{invoice.account}"


@job("billing.post_to_ledger", queue="billing")
async def post_to_ledger(invoices: list[Invoice]) -> int:
    await asyncio.sleep(0.6)
    return len(invoices)


@job("billing.reconcile", queue="billing")
async def reconcile(charges: list[str], entries: int, rate: float) -> bool:
    return len(charges) == entries


@job("billing.send_summary", queue="billing")
async def send_summary(balanced: bool) -> None: ...


@app.workflow(name="billing.close_month", queue="billing")
def close_month(month: str) -> bool:
    accounts, rate = list_accounts.step(month), fetch_rates.step(month)
    invoices = each(make_invoice.using(concurrency=10), accounts, rate=rate)
    charges = each(charge.using(concurrency=10), invoices)
    balanced = reconcile.step(charges, post_to_ledger.step(invoices), rate)
    send_summary.step(balanced)
    return balanced


@job("crm.sync_account", concurrency=Concurrency(2, by="tenant"))
async def sync_account(tenant: str, page: int) -> None:
    current().progress(dice.randrange(200, 900), 1200, "contacts")
    await asyncio.sleep(3600)


@job("mail.send_receipt", queue="mail", throttle=Throttle(10, per=3600, burst=3))
async def send_receipt(to: str) -> None: ...


@job("hooks.deliver", retry=Retry(attempts=5, delay=600))
async def deliver(url: str) -> None:
    raise ConnectionRefusedError(f"{url} refused the connection")


@job("crm.push_contact", concurrency=Concurrency(2, by="tenant"), breaker=Breaker(3, 600, "tenant"))
async def push_contact(tenant: str, contact: int) -> None:
    await asyncio.sleep(0.4 if contact < 4 else 3600)
    if tenant == "hooli":
        raise ConnectionError("the CRM answered 503")


@job("shop.export_orders")
async def export_orders(customer: str, month: str) -> None:
    if customer.endswith("7"):
        raise KeyError("currency")
    raise ConnectionError("the warehouse did not answer")


@job("shop.import_catalog")
async def import_catalog(path: str) -> None:
    for page in range(1, 25):
        current().emit({"page": page, "products": dice.randrange(180, 200)})
        current().log.info("imported a page", page=page)
    await current().acheckpoint({"page": 24, "cursor": "sku-4711"})
    await asyncio.sleep(3600)


@app.workflow(name="shop.refresh_regions")
def refresh_regions() -> None:
    for n, region in enumerate(REGIONS):
        region.using(name=region.name, optional=n == 29).step(n)


REGIONS = [
    job(f"refresh_sales_figures_for_region_{n}")(lambda n: 1 / (n - 31) / (n - 29))
    for n in range(40)
]


def pause_for(name, seconds=0.1):
    async def work() -> None:
        await asyncio.sleep(seconds)

    return job(name)(work)


reserve, release, pay, refund, ship = (
    pause_for(f"shop.{name}") for name in ("reserve", "release", "pay", "refund", "ship")
)
think, act = pause_for("agent.think", 0), pause_for("agent.act", 0)
approved = app.signal("approved", bool)


@app.workflow(name="shop.order")
def order(number: int) -> None:
    reserved = reserve.using(name="reserve", undo=release).step()
    paid = pay.using(name="pay", undo=refund, after=[reserved]).step()
    timer(3600)
    if resolve(approved.using(after=[paid]).step(number, timeout=3 * 86_400)):
        ship.using(name="ship").step()


@app.workflow(name="agent.solve")
def solve(turns: int) -> None:
    for _ in range(turns):
        resolve(think.using(name="think").step())
        resolve(act.using(name="act").step())
    resolve(approved.step("the plan"))


@job("media.make_thumbnail", queue="media")
async def make_thumbnail(path: str, width: int = 320) -> None: ...


def backfill(url):
    """Two hours of finished jobs, written by a store whose clock is behind."""
    now = system_clock() - 120 * MINUTE
    store = open_store(url, clock=lambda: now)
    store.heartbeat("earlier", "{}", DAY)
    error = '{"type":"OSError","message":"cannot identify the image file","bases":[]}'
    kinds = [(send_receipt.name, "mail"), (deliver.name, "default"), (make_thumbnail.name, "media")]
    scope = Scope(frozenset(name for name, _ in kinds))
    for minute in range(120):
        count = round(190 + 80 * math.sin(minute / 8) + dice.uniform(-35, 35))
        store.enqueue([NewJob(new_id(), *dice.choice(kinds), 0, "{}") for _ in range(count)])
        risk = 0.12 if 92 < minute < 99 else 0.006
        outcomes = [
            ClaimOutcome(claim.id, claim.token, Verdict.FAILED, error=error)
            if claim.queue == "media" and dice.random() < risk
            else ClaimOutcome(claim.id, claim.token, Verdict.SUCCEEDED, "null")
            for claim in store.exchange("earlier", scope, count).claims
        ]
        now += (took := dice.randrange(200_000, 900_000))
        store.exchange("earlier", scope, 0, outcomes)
        now += MINUTE - took
    store.retire("earlier", crashed=False)
    store.close()


def stage():
    """Set work going, and return the path of each page."""
    waiting, undone, loop = order.enqueue(1041), order.enqueue(1042), solve.enqueue(TURNS)
    eventually(lambda: loop.status().steps.get("approved"), 300)
    backlogs = {"Müller GmbH": 1200, "globex": 35, "hooli": 14}
    app.enqueue_many(push_contact.bind(x, n) for x, size in backlogs.items() for n in range(size))
    run = close_month.enqueue("2026-11")
    eventually(lambda: run.status().state.finished)
    failed = charge.enqueue(Invoice(account=1071, cents=11567), SecretStr("sk_live_1"))
    eventually(lambda: failed.status().state.finished)
    exports = app.enqueue_many(export_orders.bind(f"c-{n}", "2026-11") for n in range(300, 360))
    wide, long = refresh_regions.enqueue(), import_catalog.enqueue("catalog.csv")
    eventually(lambda: all(one.status().state.finished for one in [wide, *exports]))
    undone.cancel()
    eventually(lambda: undone.status().state.finished)
    failed.redrive()
    eventually(lambda: failed.status().state.finished)
    app.queue("media").pause()
    app.queue("billing").set_concurrency(24)
    paused = app.enqueue_many(make_thumbnail.bind(f"uploads/{n}.jpg") for n in range(212))[0]
    app.enqueue_many(send_receipt.bind(f"customer{n}@example.com") for n in range(6))
    deliver.enqueue("https://example.com/hooks/orders")
    pages = [("acme", 1), ("acme", 2), ("globex", 1), ("acme", 3)]
    running, *_, held = [sync_account.enqueue(*page) for page in pages]
    app.schedules.create(
        "0 6 1 * *", close_month.bind("last"), name="close-month", timezone="Europe/Berlin"
    )
    app.schedules.create("*/15 * * * *", sync_account.bind("initech", 1), overlap="skip")
    app.schedules.create("@daily", deliver.bind("https://example.com"), name="ping", paused=True)
    app.schedules.trigger(sync_account.name)
    app.limits.set(push_contact.name, "Müller GmbH", concurrency=1)
    app.limits.pause(push_contact.name, "globex", until=1800)
    eventually(lambda: sum(worker.busy for worker in app.workers()) >= 9)
    jobs = {"run": run, "each": run.status().steps["charge"], "failed": failed}
    jobs |= {"running": running, "held": held, "paused": paused, "wide": wide, "long": long}
    jobs |= {"waiting": waiting, "undone": undone, "loop": loop}
    paths = {
        name: f"/{name}" for name in ("jobs", "failures", "names", "schedules", "limits", "missing")
    }
    paths |= {
        "search": "/jobs?text=c-31&name=shop.export_orders",
        "queue": "/jobs?queue=media&state=queued",
        "question": "/bulk/redrive?name=shop.export_orders&type=ConnectionError",
        "schedule": f"/schedule?name={sync_account.name}",
    }
    return {"overview": "/", **paths, **{name: f"/jobs/{job.id}" for name, job in jobs.items()}}


def main(folder):
    logging.disable()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        backfill(url := f"sqlite:///{scratch}/shop.db")
        app.connect(url)
        app.store.address = "--url sqlite:///shop.db"
        with (
            app,
            app.worker(lease=4, grace=0),
            app.worker(16, ["default", "mail"], lease=4, grace=0),
            hosted(create_dashboard(app, authorize=lambda _: True)) as site,
            chromium() as browser,
        ):
            paths = stage()
            for look, (width, scheme) in LOOKS.items():
                size = {"width": width, "height": 860}
                page = browser.new_page(viewport=size, color_scheme=scheme)
                for name, path in paths.items():
                    page.goto(site + path)
                    page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)
                page.close()
            for picture, (name, height) in FOR_THE_MANUAL.items():
                page = browser.new_page(viewport={"width": 1280, "height": height})
                page.goto(site + paths[name])
                page.screenshot(path=folder / f"{picture}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
