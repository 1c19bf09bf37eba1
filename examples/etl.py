"""A pipeline fails on one item. After the fix, only that item and what follows it run again."""

from decimal import Decimal

from pydantic import BaseModel

from treadle import App, StepFailed, each

app = App()
SOURCE = ["north;400.50", "south;700,25", "east;99.25"]
parsed: list[str] = []
alerts: list[Decimal] = []
settings = {"decimal_comma": False}


class Sale(BaseModel):
    region: str
    amount: Decimal


class Summary(BaseModel):
    total: Decimal
    best: str


@app.job
def extract() -> list[str]:
    return SOURCE


@app.job
def parse(line: str) -> Sale:
    parsed.append(line)
    region, amount = line.split(";")
    if settings["decimal_comma"]:
        amount = amount.replace(",", ".")
    return Sale(region=region, amount=Decimal(amount))


@app.job
def summarise(sales: list[Sale]) -> Summary:
    best = max(sales, key=lambda sale: sale.amount)
    return Summary(total=sum((sale.amount for sale in sales), Decimal()), best=best.region)


@app.job
def alert(total: Decimal) -> None:
    alerts.append(total)


@app.job
def load(summary: Summary) -> None:
    print("loaded", summary)


@app.workflow
def nightly(threshold: Decimal) -> Summary:
    summary = summarise.step(each(parse, extract.step()))
    alerted = alert.using(when=summary.total > threshold).step(summary.total)
    load.using(after=[alerted]).step(summary)
    return summary


def main() -> None:
    with app.worker():
        run = nightly.enqueue(Decimal(1000))
        try:
            run.result(timeout=60)
        except StepFailed as failure:
            print(f"{failure.path} failed with {failure.error.type}")

        settings["decimal_comma"] = True
        parsed.clear()
        run.redrive()
        summary = run.result(timeout=60)

    assert parsed == ["south;700,25"]
    assert alerts == [summary.total] == [Decimal(1200)]


if __name__ == "__main__":
    main()
