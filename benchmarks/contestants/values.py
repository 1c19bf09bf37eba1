"""What the jobs take and return. The tuning's `value` picks one of the `SHAPES`."""

import time
from typing import Any

from pydantic import BaseModel

from benchmarks.contestants import TUNING, say

LINKS = 30
"""The steps of a chain."""
NAMES = TUNING.get("names", 1)
"""Over how many functions the jobs are spread."""


class Order(BaseModel):
    id: int
    email: str
    total: float


class Line(BaseModel):
    sku: str
    title: str
    quantity: int
    price: float
    gift: bool


class Invoice(BaseModel):
    id: int
    lines: list[Line]


def order(n, total=12.5):
    return {"id": n, "email": "ada@example.com", "total": total}


_LINES = [
    Line(sku=f"A-{n:06}", title=f"Bobbin of thread, shade {n}", quantity=n, price=n / 8, gift=n < 9)
    for n in range(1000)
]
"""About 100 KB of JSON."""
_PLAIN_LINES = [line.model_dump() for line in _LINES]

SHAPES = {
    "dict": (dict[str, Any], order),
    "model": (Order, lambda n: Order(**order(n))),
    "large dict": (dict[str, Any], lambda n: {"id": n, "lines": _PLAIN_LINES}),
    "large model": (Invoice, lambda n: Invoice(id=n, lines=_LINES)),
}
Value, value = SHAPES[TUNING.get("value", "dict")]
_IS_MODEL = Value in (Order, Invoice)


def plain_value(n):
    """For a queue that takes only JSON's types."""
    return value(n).model_dump() if _IS_MODEL else value(n)


def revive(plain):
    return Value.model_validate(plain) if _IS_MODEL else plain


def link(carried):
    """One step of a chain. The first notes the time, and the last reports the mean step."""
    position, began = carried["id"], carried["total"] or time.monotonic()
    if position == LINKS - 1:
        say((time.monotonic() - began) / position)
    return order(position + 1, began)
