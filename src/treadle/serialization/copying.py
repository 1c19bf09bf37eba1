"""Copies of a loaded value, for jobs that must not see each other's changes to it.

What cannot be changed is shared, and the containers around it are copied. That is many times
quicker than loading the value again, and free if the whole value is immutable.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType, MemberDescriptorType, NoneType
from typing import Any, TypeAlias
from uuid import UUID

from pydantic import BaseModel, SecretBytes, SecretStr

from treadle.serialization.values import is_dataclass, is_numpy, parts

Copier: TypeAlias = Callable[[], Any]

_IMMUTABLE = frozenset({
    str, bytes, int, float, bool, NoneType, complex, Decimal, Fraction, date, datetime, time,
    timedelta, UUID, type(Path()), SecretStr, SecretBytes,
})  # fmt: skip
_KEEP_NOTHING = (FunctionType, property, classmethod, staticmethod, MemberDescriptorType)


class Uncopyable(Exception):
    """The value holds an instance of a class that is not known here, or one mutable part twice."""


def copier(value: Any) -> Copier:
    """What makes copies of the value, which nobody may change afterwards. Raises `Uncopyable`."""
    return _copiers([0], [value]).get(0, lambda: value)


def lookup_copier(value: Any) -> Copier:
    """As `copier`, for a function that only looks things up in the value, and so cannot change the
    container itself. Only the parts that it takes out are copied."""
    kind = type(value)
    if kind not in (list, dict, set) or (kind is not list and _copiers(value, value)):
        return copier(value)
    if kind is dict and (inner := _copiers(value, value.values())):
        return partial(_DictView, value, inner)
    if kind is list and (inner := _copiers(range(len(value)), value)):
        return partial(_ListView, value, inner)
    return lambda: value


class _View:
    """A container whose mutable parts are each copied when they are first taken."""

    def __init__(self, container: Any, copiers: Mapping[Any, Copier]) -> None:
        self._container, self._copiers = container, copiers
        self._copies: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self._container)

    def _part(self, key: Any) -> Any:
        if key not in self._copies and (copy := self._copiers.get(key)):
            self._copies[key] = copy()
        return self._copies.get(key, self._container[key])


class _DictView(_View, Mapping[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return self._part(key)

    def __iter__(self) -> Iterator[Any]:
        yield from self._container


class _ListView(_View, Sequence[Any]):
    def __getitem__(self, index: Any) -> Any:
        self._container[index]  # It raises what a list does.
        at = range(len(self))[index]
        return list(map(self._part, at)) if isinstance(at, range) else self._part(at)


def _copiers(keys: Iterable[Any], values: Collection[Any]) -> dict[Any, Copier]:
    """For those of the values that are mutable."""
    try:
        return dict(_mutable(keys, values, set()))
    except RecursionError:  # Objects may link to each other in a chain of any length.
        raise Uncopyable from None


def _mutable(
    keys: Iterable[Any], values: Collection[Any], met: set[int]
) -> list[tuple[Any, Copier]]:
    """`met` has the ids of the mutable parts so far. One that is met again, as through an index
    that `__post_init__` built, would become two objects in a copy."""
    if _IMMUTABLE.issuperset(map(type, values)):
        return []
    found = []
    for key, value in zip(keys, values, strict=True):
        if type(value) in _IMMUTABLE or isinstance(value, Enum):
            continue
        if (identity := id(value)) in met:
            raise Uncopyable
        met.add(identity)
        if copy := _copier(value, met):
            found.append((key, copy))
        else:
            met.remove(identity)
    return found


def _are_immutable(values: Collection[Any], met: set[int]) -> bool:
    return not _mutable(range(len(values)), values, met)


def _copier(value: Any, met: set[int]) -> Copier | None:
    """`None` for an immutable value."""
    kind = type(value)
    if kind is list:
        return _filling(value.copy, _mutable(range(len(value)), value, met))
    if kind is dict and _are_immutable(value, met):
        return _filling(value.copy, _mutable(value, value.values(), met))
    if kind in (set, frozenset) and _are_immutable(value, met):
        return value.copy if kind is set else None
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        if not (inner := _mutable(range(len(value)), value, met)):
            return None
        items = _filling(partial(list, value), inner)
        return lambda: tuple.__new__(kind, items())
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _instance_copier(value, met)
    if is_numpy(value) and not value.dtype.hasobject and value.base is None:
        return partial(value.copy, "K")
    raise Uncopyable


def _filling(shallow_copy: Copier, inner: list[tuple[Any, Copier]]) -> Copier:
    def copy() -> Any:
        container = shallow_copy()
        for key, copy_part in inner:
            container[key] = copy_part()
        return container

    return copy if inner else shallow_copy


def _instance_copier(value: Any, met: set[int]) -> Copier | None:
    kind: Any = type(value)
    is_model = isinstance(value, BaseModel)
    if kind.__new__ is not object.__new__:
        raise Uncopyable
    if is_model and (
        value.__pydantic_private__ is not None or value.__pydantic_extra__ is not None
    ):
        raise Uncopyable
    attributes = getattr(value, "__dict__", {})
    if not (is_model or isinstance(object.__getstate__(value), dict)):  # It has slots.
        held = [*attributes.values(), *(parts(value) or {}).values()]
        if _is_frozen(kind) and _are_immutable(held, met):
            return None
        raise Uncopyable
    if not (inner := _mutable(attributes, attributes.values(), met)) and _is_frozen(kind):
        return None
    copy_attributes = _filling(attributes.copy, inner)

    def copy() -> Any:
        instance, put = object.__new__(kind), object.__setattr__
        put(instance, "__dict__", copy_attributes())
        if is_model:
            put(instance, "__pydantic_fields_set__", value.__pydantic_fields_set__.copy())
            put(instance, "__pydantic_private__", None)
            put(instance, "__pydantic_extra__", None)
        return instance

    return copy


@lru_cache(maxsize=512)
def _is_frozen(kind: Any) -> bool:
    """A `cached_property`, of any library, writes to its instance, however frozen that is."""
    members = (
        type(member)
        for base in kind.__mro__
        if base is not BaseModel
        for name, member in vars(base).items()
        if not name.startswith("__")
    )
    if any(hasattr(member, "__get__") and member not in _KEEP_NOTHING for member in members):
        return False
    if issubclass(kind, BaseModel):
        return bool(kind.model_config.get("frozen"))
    # A plain subclass of a frozen dataclass takes new attributes.
    return "__dataclass_params__" in vars(kind) and bool(kind.__dataclass_params__.frozen)
