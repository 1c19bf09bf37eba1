"""Jobs in every state and a half-finished run, as each released format has them.

`python -m tests.formats.data_set N` writes the fixtures of a new format version N. Those of a
released version, and the jobs that they name, never change. `features.py` has the jobs that
format 2 added.
"""

import base64
import gzip
import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import redis
from pydantic import BaseModel, SecretStr

from tests.formats import features
from tests.support.binaries import find_binary
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import App, Concurrency, Debounce, Retry, Throttle, build, current, each
from treadle.client.workers import self_report
from treadle.model.exchanges import Scope
from treadle.stores.contract import FORMAT

FOLDER = Path(__file__).parent
NAMESPACE = "frozen"
LATER = datetime(2140, 1, 1, tzinfo=UTC)

app = App("memory://", retention=None)
broken = {3}


class Invoice(BaseModel):
    amount: Decimal
    token: SecretStr
    scan: bytes


INVOICE = Invoice(amount=Decimal("1.10"), token=SecretStr("s3"), scan=b"\xff")


@app.job(name="double")
def double(n: int, offset: int = 0) -> int:
    current().log.info("doubling", n=n)
    current().progress(1, 1)
    if n in broken:
        raise KeyError(n)
    return 2 * n + offset


@app.job(name="file", concurrency=Concurrency(1, by="invoice.amount"), throttle=Throttle(1000, 1))
def file(invoice: Invoice) -> Invoice:
    return invoice


@app.job(name="refresh", debounce=Debounce(50 * 365 * 86_400, by=()))
def refresh(n: int) -> int:
    return n


@app.job(name="total")
def total(numbers: list[int]) -> Decimal:
    return Decimal(sum(numbers))


@app.workflow(name="pipeline")
def pipeline(numbers: list[int]) -> Invoice:
    double.using(name="never", when=False).step(0)
    summed = total.using(queue="held").step(each(double, numbers, offset=1))
    invoice = build(Invoice, amount=summed, token=INVOICE.token, scan=INVOICE.scan)
    return file.using(when=summed > Decimal(1)).step(invoice)


def fill():
    """Returns the ids of the jobs, by what they show."""
    app.queue("held").pause()
    app.queue("held").set_concurrency(5)
    app.schedules.create("0 9 * * *", double.bind(5), name="daily", paused=True)
    handles = {
        "succeeded": file.using(idempotency_key="k", idempotency_ttl=100 * 365 * 86_400).enqueue(
            INVOICE
        ),
        "failed": double.enqueue(3),
        "retrying": double.using(retry=Retry(delay=3600, jitter=0)).enqueue(3),
        "scheduled": double.using(at=LATER).enqueue(4),
        "debounced": refresh.enqueue(1),
        "queued": file.using(queue="held").enqueue(INVOICE),
        "cancelled": double.using(queue="held").enqueue(6),
        "expired": double.using(at=datetime(2020, 1, 1, tzinfo=UTC), expires_in=1).enqueue(7),
        "half-finished run": pipeline.enqueue([1, 2]),
        "failed run": pipeline.enqueue([2, 3]),
    }
    handles["cancelled"].cancel()
    with app.worker():
        eventually(lambda: handles["failed run"].status().state == "failed")
        eventually(lambda: app.queue("held").stats()["queued"] == 2)
        eventually(lambda: not app.queue().stats()["queued"] + app.queue().stats()["running"])
    handles["running"] = file.enqueue(INVOICE)
    app.store.heartbeat("gone", self_report(["file"], 1, app.store.now()), 1_000_000)
    eventually(lambda: app.store.exchange("gone", Scope(frozenset(["file"])), 1).claims)
    return {label: handle.id for label, handle in handles.items()}


def dump(kind, url):
    if kind == "sqlite":
        return Path(url.removeprefix("sqlite:///")).read_bytes()
    if kind == "postgres":
        options = ["--no-owner", "--inserts", f"--schema={NAMESPACE}"]
        text = subprocess.check_output([find_binary("pg_dump", "postgresql"), *options, url])
        return b"\n".join(line for line in text.split(b"\n") if not line.startswith(b"\\"))
    with redis.Redis.from_url(url) as client:
        keys = {key: client.dump(key) for key in sorted(client.scan_iter())}
    return json.dumps(
        [[base64.b64encode(x).decode() for x in pair] for pair in keys.items()]
    ).encode()


def restore(kind, url, data):
    if kind == "sqlite":
        Path(url.removeprefix("sqlite:///")).write_bytes(data)
    elif kind == "postgres":
        with psycopg.connect(url) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {NAMESPACE} CASCADE")
            connection.execute(data)
    else:
        with redis.Redis.from_url(url) as client:
            for key, value in json.loads(data):
                client.restore(base64.b64decode(key), 0, base64.b64decode(value))


def main(version):
    if version != FORMAT:
        sys.exit(f"this code writes format {FORMAT}, not {version}")
    folder = FOLDER / f"v{version}"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, PostgresServer() as pg, RedisServer() as rd:
        urls = {"sqlite": f"sqlite:///{scratch}/treadle.db", "postgres": pg.url, "redis": rd.url}
        ids = {}
        for kind, url in urls.items():
            features.app.connect(url, NAMESPACE)
            ids[kind] = features.fill()  # First, or its worker would rescue the running job.
            features.app.close()
            app.connect(url, NAMESPACE)
            ids[kind] |= fill()
            app.close()
            (folder / f"{kind}.gz").write_bytes(gzip.compress(dump(kind, url), mtime=0))
    (folder / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")


if __name__ == "__main__":
    main(int(sys.argv[1]))
