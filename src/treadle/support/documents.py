"""JSON text as it is stored, and the records that are read from it."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic_core import to_json

T = TypeVar("T")


def _new_adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # A worker's keeper needs a store, and must load quickly.

    return TypeAdapter(kind)


_adapter: Callable[[type], Any] = cache(_new_adapter)


def as_json(value: object) -> str:
    """The value as compact JSON."""
    return to_json(value).decode()


def load_fields(kind: type[T], fields: object) -> T:
    """As `load_document`, from JSON that has been parsed."""
    loaded: T = _adapter(kind).validate_python(fields)
    return loaded


def load_document(kind: type[T], document: str) -> T:
    """A dataclass from its JSON. Fields that it lacks, as a later release may add, are ignored."""
    loaded: T = _adapter(kind).validate_json(document)
    return loaded
