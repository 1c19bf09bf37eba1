import enum
import os
from datetime import date, datetime, timedelta
from decimal import Decimal

from pydantic import BaseModel, SecretStr

from treadle import App, current, each

app = App("sqlite:////nowhere/overridden.db")


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Address(BaseModel):
    city: str


@app.job
def describe(
    sku: str,
    unit_count: int = 1,
    size: Size = Size.SMALL,
    day: date | None = None,
    gift: bool = False,
    tags: tuple[str, ...] = (),
    address: Address | None = None,
    url: str = "",
) -> list[str]:
    print("noise")
    os.write(1, b"more noise")
    return list(map(str, [sku, unit_count, size.name, day, gift, tags, address, url]))


@app.job
def book(amount: Decimal, at: datetime, within: timedelta, address: Address | None = None) -> str:
    return f"{amount} {at} {within}"


@app.job
def login(password: SecretStr, note: str) -> SecretStr:
    current().log.info(note)
    if note != "fine":
        raise ValueError(note)
    return password


@app.job
def price(n: int) -> int:
    return 10 // n


@app.job
def total(prices: list[int]) -> int:
    return sum(prices)


@app.workflow
def basket(items: list[int]) -> int:
    return total.step(each(price, items))
