"""A provider delivers each webhook at least once. An idempotency key makes that exactly one job."""

from decimal import Decimal
from uuid import uuid4

from pydantic import BaseModel

from treadle import App

app = App()
ledger: list[str] = []


class Payment(BaseModel):
    event_id: str
    amount: Decimal


@app.job(retry=3)
def book(payment: Payment) -> Decimal:
    ledger.append(payment.event_id)
    return payment.amount


def receive(body: str) -> bool:
    """What the HTTP handler does. Returns whether the event was new."""
    payment = Payment.model_validate_json(body)
    return book.using(idempotency_key=payment.event_id).enqueue(payment).created


def main() -> None:
    # Fresh ids, since the keys of an earlier run of this program are remembered for a day.
    first, second = (f'{{"event_id": "{uuid4()}", "amount": "19.90"}}' for _ in range(2))
    new = [receive(body) for body in (first, first, second)]
    with app.worker() as worker:
        worker.wait_idle(timeout=60)
        new.append(receive(first))  # Long after it was booked.
        worker.wait_idle(timeout=60)

    assert new == [True, False, True, False]
    assert len(ledger) == 2
    print(f"{len(new)} deliveries, {len(ledger)} payments booked")


if __name__ == "__main__":
    main()
