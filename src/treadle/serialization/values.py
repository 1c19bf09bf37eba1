"""Looking inside values, and saying where one of them cannot be stored."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from treadle.support import system

MAX_DEPTH = system.DEEPEST_VALUE
SECRETS = (Secret, SecretStr, SecretBytes)
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
TOO_DEEP = f"it is nested past the limit of {MAX_DEPTH} levels; flatten it"


class Unfit(Exception):
    """A value cannot be stored, or a stored one cannot be loaded."""

    def __init__(self, problem: str, location: Iterable[object] = ()) -> None:
        self.problem = problem
        self.location = tuple(location)

    def within(self, *steps: object) -> "Unfit":
        self.location = (*steps, *self.location)
        return self

    def __str__(self) -> str:
        steps = self.location if len(self.location) < 12 else (*self.location[:10], "…")
        path = "".join(f".{step}" if isinstance(step, str) else f"[{step!r}]" for step in steps)
        return f"{path.removeprefix('.')}: {self.problem}" if path else self.problem


def parts(value: Any) -> Mapping[Any, Any] | None:
    """What a container, model or dataclass holds, by key, index or field; `None` for a leaf."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        fields = {name: vars(value).get(name) for name in type(value).model_fields}
        return fields | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def is_dataclass(value: object) -> bool:
    """Whether it is an instance of a dataclass, rather than the class itself."""
    return dataclasses.is_dataclass(type(value))


@lru_cache(maxsize=1024)
def init_fields(kind: Any) -> dict[str, None]:
    """The names of the fields that a dataclass's constructor takes, in order."""
    return {field.name: None for field in dataclasses.fields(kind) if field.init}


def is_numpy(value: object) -> bool:
    """Whether it is a NumPy array or scalar. Treadle does not import NumPy to find out."""
    return hasattr(type(value), "__array_interface__") and hasattr(value, "dtype")


def attributes(value: object) -> dict[str, Any]:
    """What an instance holds in its `__dict__`, its slots and pydantic's private attributes."""
    if isinstance(value, BaseModel):
        return vars(value) | (value.__pydantic_private__ or {})
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {name: part for name, part in ((own or {}) | slots).items() if name[:2] != "__"}


def check_storable(value: Any, ancestors: tuple[int, ...] = ()) -> None:
    """Find what no annotation could store. Slow: it explains a refusal that was already made."""
    if isinstance(value, float) and math.isnan(value):
        raise Unfit("NaN would not come back equal; use None")
    if isinstance(value, str) and any("\ud800" <= letter <= "\udfff" for letter in value):
        raise Unfit("it has a lone surrogate, which is not text; pass bytes")
    if isinstance(value, Iterator):
        raise Unfit("an iterator cannot be stored; pass a list, and annotate it as one")
    if _is_lazy_text(value):
        raise Unfit("a lazy string is not text until it is rendered; convert it with str()")
    if callable(value) and parts(value) is None:
        raise Unfit("a function or class cannot be stored; pass its name")
    if id(value) in ancestors:
        raise Unfit("it contains itself; break the cycle")
    inside = dict(enumerate(value)) if isinstance(value, SETS) else parts(value)
    if inside is not None and len(ancestors) >= MAX_DEPTH:
        raise Unfit(TOO_DEEP)
    for key, part in (inside or {}).items():
        try:
            check_storable(key)
            check_storable(part, (*ancestors, id(value)))
        except Unfit as unfit:
            raise unfit.within(key) from None


def _is_lazy_text(value: object) -> bool:
    """Django, Flask-Babel and Babel each have a class for text that is translated when used."""
    return any(
        kind.__name__ in ("Promise", "LazyString", "LazyProxy") for kind in type(value).__mro__
    )


def path_to_class_in(message: str, value: Any) -> tuple[object, ...] | None:
    """Where the value has an instance of the class that an error's message names."""
    if repr(type(value)) in message:
        return ()
    for key, part in (parts(value) or {}).items():
        if (path := path_to_class_in(message, part)) is not None:
            return (key, *path)
    return None
