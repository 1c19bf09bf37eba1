"""Telling, with loops that run in C, that a value came back exactly as it was sent.

A yes is final. A no only means that `comparison` has to look, which is slower and can say why.
"""

import dataclasses
import gc
import pickle
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, compress, repeat
from operator import attrgetter, eq, is_
from types import SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

from pydantic import BaseModel

from treadle.serialization.arrays import is_array_class
from treadle.serialization.values import MAX_DEPTH, init_fields

_MAY_HOLD_NAN = re.compile(rb"G[\x7f\xff][\xf0-\xff]").search
"""In a pickle, this is how a float starts that is NaN or infinite."""
_DEEPEST = 10
"""`comparison` asks again at each level of a value that differs, so this bounds the wasted work."""
_EQUAL_IS_ENOUGH = (date, timedelta, UUID)
_DICT, _FIELDS_SET = attrgetter("__dict__"), attrgetter("__pydantic_fields_set__")
_HIDDEN = attrgetter("__pydantic_extra__"), attrgetter("__pydantic_private__")


class _PlainPickler(pickle.Pickler):
    """Writes built-in values with their exact classes and order, and refuses any other value."""

    def __init__(self) -> None:
        self.written: list[bytes] = []
        super().__init__(SimpleNamespace(write=self.written.append), protocol=3)
        self.fast = True  # Otherwise it would also write which parts are one object.

    def reducer_override(self, value: object) -> NoReturn:
        raise pickle.PicklingError


_idle_picklers: list[_PlainPickler] = []
"""Making one takes longer than comparing two small values."""


def alike(sent: object, back: object, depth: int = 0) -> bool:
    """Whether two values, made only of built-in classes, cannot be told apart.

    `==` would take 1 for `True` and ignore the order of keys, so their pickles are compared.
    """
    try:
        pickler = _idle_picklers.pop()
    except IndexError:
        pickler = _PlainPickler()
    written = pickler.written
    try:
        pickler.dump(sent)
        pickled = b"".join(written)
        written.clear()
        pickler.dump(back)
    except (pickle.PicklingError, ValueError, RecursionError):
        return False
    same = pickled == b"".join(written)
    written.clear()
    _idle_picklers.append(pickler)
    if not same or (_MAY_HOLD_NAN(pickled) and pickle.loads(pickled) != back):
        return False
    return depth + len(pickled) <= MAX_DEPTH or _is_shallow(back, depth)


def _is_shallow(value: object, depth: int) -> bool:
    level = [value]
    while level and depth < MAX_DEPTH:
        level, depth = gc.get_referents(*level), depth + 1
    return not level


def all_alike(sent: Sequence[Any], back: Sequence[Any], depth: int) -> bool:
    """Whether each item came back exactly. The items of one class are compared all at once."""
    if depth > _DEEPEST:
        return False
    if alike(sent, back, depth - 1):
        return True
    kinds = list(map(type, sent))
    if kinds != list(map(type, back)):
        return False
    if len(distinct := set(kinds)) == 1:
        return _of_one_class(kinds[0], sent, back, depth)
    for kind in distinct:
        chosen = list(map(is_, kinds, repeat(kind)))
        if not all_alike(list(compress(sent, chosen)), list(compress(back, chosen)), depth):
            return False
    return True


def _of_one_class(kind: Any, sent: Sequence[Any], back: Sequence[Any], depth: int) -> bool:
    def agree(trait: Callable[[Any], object]) -> bool:
        return list(map(trait, sent)) == list(map(trait, back))

    def agree_inside(parts: Callable[[Any], Iterable[Any]]) -> bool:
        one, other = (list(chain.from_iterable(map(parts, side))) for side in (sent, back))
        return all_alike(one, other, depth + 1)

    if kind in _EQUAL_IS_ENOUGH or issubclass(kind, Enum):
        return all(map(eq, sent, back))
    if kind is Decimal:
        return all(map(eq, sent, back)) and agree(str)
    if kind is datetime:
        naive = not any(map(attrgetter("tzinfo"), chain(sent, back)))
        return naive and all(map(eq, sent, back)) and agree(attrgetter("fold"))
    if kind in (list, tuple, dict):
        # One that is met twice may be part of a cycle, in which each level would be wider.
        if len(set(map(id, back))) < len(back) or not agree(len):
            return False
        return agree_inside(iter) and (kind is not dict or agree_inside(dict.values))
    if is_array_class(kind):
        return False
    if dataclasses.is_dataclass(kind):
        return _of_dataclasses(kind, sent, back, depth)
    if issubclass(kind, BaseModel) and agree(_FIELDS_SET):
        own, others = list(map(_DICT, sent)), list(map(_DICT, back))
        has_state = set(map(len, own)) != {len(kind.__pydantic_fields__)} or any(
            any(map(hidden, side)) for hidden in _HIDDEN for side in (sent, back)
        )
        return not has_state and all_alike(own, others, depth)
    return False


def _of_dataclasses(kind: Any, sent: Sequence[Any], back: Sequence[Any], depth: int) -> bool:
    fields = init_fields(kind)
    try:
        names = map(set, map(vars, chain(sent, back)))
        has_state = not all(map(eq, names, repeat(set(fields))))
    except TypeError:  # It has slots.
        return False
    return not has_state and all(
        all_alike(list(map(field, sent)), list(map(field, back)), depth + 1)
        for field in map(attrgetter, fields)
    )
