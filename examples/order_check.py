"""Checks that run side by side and join. When payment is skipped, so is shipping."""

from pydantic import BaseModel

from treadle import App, State, build

app = App()


class Order(BaseModel):
    item: str
    cents: int


class Decision(BaseModel):
    approved: bool
    reason: str


class Outcome(BaseModel):
    reason: str
    receipt: str | None
    tracking: str | None


@app.job
async def in_stock(item: str) -> bool:
    return item != "unicorn"


@app.job
async def fraud_score(order: Order) -> float:
    return min(1, order.cents / 1_000_000)


@app.job
def decide(stocked: bool, risk: float) -> Decision:
    if not stocked:
        return Decision(approved=False, reason="out of stock")
    return Decision(approved=risk < 0.5, reason=f"risk {risk:.0%}")


@app.job(retry=3)
def charge(cents: int) -> str:
    return f"receipt-{cents}"


@app.job
def ship(item: str) -> str:
    return f"parcel-{item}"


@app.job
def notify(receipt: str | None) -> str:
    return "Thank you" if receipt else "Sorry"


@app.workflow
def fulfil(order: Order) -> Outcome:
    decision = decide.step(in_stock.step(order.item), fraud_score.step(order))
    receipt = charge.using(when=decision.approved).step(order.cents)
    tracking = ship.using(needs=[receipt]).step(order.item)
    notify.using(after=[tracking]).step(receipt)
    return build(Outcome, reason=decision.reason, receipt=receipt, tracking=tracking)


def main() -> None:
    with app.worker():
        paid = fulfil.enqueue(Order(item="kettle", cents=4900))
        unpaid = fulfil.enqueue(Order(item="unicorn", cents=100))
        outcomes = [run.result(timeout=60) for run in (paid, unpaid)]
    print(*outcomes, sep="\n")

    assert [outcome.tracking for outcome in outcomes] == ["parcel-kettle", None]
    steps = unpaid.status().steps
    assert steps["charge"].state is steps["ship"].state is State.SKIPPED
    assert steps["notify"].result == "Sorry"


if __name__ == "__main__":
    main()
