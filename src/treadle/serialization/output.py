"""Emitted values as JSON, and the body of the row that holds several of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from treadle.model.exchanges import Claim
from treadle.model.records import Document
from treadle.serialization.values import Unfit, check_storable
from treadle.support.errors import InvalidArguments
from treadle.support.text import clipped

MAX_OUTPUT = 16 * 2**20
"""Bytes of JSON that one job may emit, in all its executions."""


class Emitted(NamedTuple):
    execution: int
    parent: str | None
    values: list[Any]


def dump_value(value: object) -> bytes:
    try:
        encoded = to_json(value)
        if type(value) is not str:  # What could not be read from a row must not get into one.
            from_json(b"[[%b]]" % encoded, allow_inf_nan=False)
    except ValueError as error:
        problem = _explained(value, error).within("value")
        raise InvalidArguments(f"nothing was emitted: {problem}") from None
    return encoded


def _explained(value: object, error: ValueError) -> Unfit:
    try:
        check_storable(value)
    except Unfit as unfit:
        return unfit
    return Unfit(
        f"it is not JSON ({clipped(str(error), 200)}); emit text, finite numbers, lists, dicts, "
        "pydantic models or dataclasses"
    )


def dump_row(claim: Claim, values: Sequence[bytes]) -> Document:
    """The fields of `Emitted`, as an array."""
    return (b"[%d,%b,[%b]]" % (claim.execution, to_json(claim.parent), b",".join(values))).decode()


def load_row(body: Document) -> Emitted:
    return Emitted._make(from_json(body)[: len(Emitted._fields)])
