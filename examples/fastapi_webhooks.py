"""A webhook that does its work in the background: one process serves, works and shows a dashboard.

WEBHOOK_SECRET=... ADMIN_TOKEN=... uvicorn --app-dir examples fastapi_webhooks:api
"""

import asyncio
import hmac
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.security import HTTPBasic
from pydantic import BaseModel, Field

from treadle import App, Concurrency, JobNotFound, Progress, Retry, State, UsageError, current
from treadle.dashboard import create_dashboard

WEBHOOK_SECRET = os.environ["WEBHOOK_SECRET"].encode()
ADMIN_TOKEN = os.environ["ADMIN_TOKEN"].encode()

app = App()


class Line(BaseModel):
    product: str
    quantity: int = Field(gt=0, le=10_000)
    price: Decimal = Field(ge=0, max_digits=12)


class Invoice(BaseModel):
    shop: str
    total: Decimal


@app.job(retry=Retry(attempts=5), timeout=60, concurrency=Concurrency(2, by="shop"))
async def invoice(shop: str, lines: list[Line]) -> Invoice:
    total = Decimal(0)
    for done, line in enumerate(lines, 1):
        await asyncio.sleep(0.05)  # Stands for a call to the warehouse.
        total += line.quantity * line.price
        current().progress(done, len(lines), line.product)
    return Invoice(shop=shop, total=total)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    with app:
        async with app.worker():
            yield


api = FastAPI(lifespan=lifespan)


async def check_signature(request: Request, x_signature: Annotated[str, Header()] = "") -> None:
    expected = hmac.new(WEBHOOK_SECRET, await request.body(), "sha256").hexdigest()
    if not hmac.compare_digest(x_signature.encode(), expected.encode()):
        raise HTTPException(401, "X-Signature is not the body's HMAC-SHA256")


@api.post("/webhooks/orders", status_code=202, dependencies=[Depends(check_signature)])
async def receive_order(
    order: invoice.input_model,  # type: ignore[name-defined]
    x_delivery_id: Annotated[str, Header(min_length=1)],
    response: Response,
) -> dict[str, str]:
    """A sender repeats a delivery until it hears back. Each repeat gets the first one's job."""
    handle = await invoice.using(idempotency_key=x_delivery_id).aenqueue(**dict(order))
    if not handle.created:
        response.status_code = 200
    response.headers["Location"] = api.url_path_for("show_invoice", job_id=handle.id)
    return {"id": handle.id}


class Report(BaseModel):
    state: State
    progress: Progress | None
    invoice: Invoice | None


@api.get("/invoices/{job_id}")
def show_invoice(job_id: str) -> Report:
    try:
        status = invoice.get(job_id).status()
    except (JobNotFound, UsageError):  # The latter for a job of another kind.
        raise HTTPException(404, "no such invoice") from None
    return Report(state=status.state, progress=status.progress, invoice=status.result)


async def is_admin(request: Request) -> bool:
    """HTTP Basic, with any user name and the token as the password."""
    credentials = await HTTPBasic()(request)  # Its 401 makes a browser ask for them.
    return bool(credentials and hmac.compare_digest(credentials.password.encode(), ADMIN_TOKEN))


api.mount("/jobs", create_dashboard(app, authorize=is_admin))
