"""Comparing a value with what came back from its JSON, more strictly than `==` does."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from treadle.serialization.arrays import array_details, is_array_class, same_array
from treadle.serialization.details import (
    BASES,
    STANDARD,
    Details,
    Restorer,
    address,
    class_named,
    in_order,
)
from treadle.serialization.likeness import all_alike
from treadle.serialization.tags import tagged
from treadle.serialization.values import (
    MAX_DEPTH,
    SECRETS,
    SEQUENCES,
    SETS,
    TOO_DEEP,
    Unfit,
    attributes,
    check_storable,
    init_fields,
)
from treadle.serialization.zones import describe_zone

_EXACT = frozenset({str, int, float, bool, bytes, type(None)})
"""Equal values of one of these classes cannot be told apart, but for 0.0 and -0.0. Each loop below
spells that test out, as a call for each part would be slow."""

_MANY = 8
"""From this many items on, it pays to ask `all_alike` before looking at each."""

_IN_STATE: Mapping[str, type] = {}
"""An object in state cannot have objects in its own state, where they may lead back to it."""

_MISSING: Any = object()
_UNEQUAL = "it would not come back equal; check its validators and serializers"
_MORE = "it would come back with more in it; check its validators"


def is_same(one: object, other: object) -> bool:
    """Whether the two cannot be told apart."""
    return Comparison(None).is_same(one, other)


class Comparison:
    """Finds the details that make what came back the same as what was sent, or raises `Unfit`.

    `classes` are those of the annotation. With `None` the values are only compared: no state is
    written down, and an object that is met again is not looked at again, so cycles end.
    """

    __slots__ = ("_classes", "_exclude_unset", "_passed")

    def __init__(self, classes: Mapping[str, type] | None, exclude_unset: bool = False) -> None:
        self._classes = classes
        self._exclude_unset = exclude_unset
        self._passed: set[tuple[int, int]] = set()

    def is_same(self, one: object, other: object) -> bool:
        with suppress(Unfit, ValueError, TypeError):
            return not self.details(one, other)
        return False

    def details(self, sent: Any, back: Any, depth: int = 0) -> Details | None:
        kind = type(sent)
        if kind is not type(back):
            return self._of_subclass(sent, back, depth)
        compare, is_container = _method_for(kind)  # type: ignore[arg-type]
        if is_container and depth >= MAX_DEPTH:
            raise Unfit(TOO_DEEP)
        return compare(self, sent, back, depth + 1)  # type: ignore[no-any-return]

    def _part(self, step: object, sent: Any, back: Any, depth: int) -> Details | None:
        try:
            return self.details(sent, back, depth)
        except Unfit as unfit:
            raise unfit.within(step) from None

    def _of_dict(self, sent: Any, back: Any, depth: int) -> Details:
        found: Details = {}
        if len(back) > len(sent):
            raise Unfit(_MORE)
        if len(sent) >= _MANY and type(sent) is dict and all_alike([sent], [back], depth - 1):
            return found
        keys = list(back)
        if keys != list(sent):
            if sent.keys() == back.keys() and all(type(key) is str for key in keys):
                keys = found["order"] = list(sent)
            keys += [_MISSING] * (len(sent) - len(keys))
        for at, (key, part) in enumerate(sent.items()):
            other_key = keys[at]
            is_text = type(key) is str and type(other_key) is str and key == other_key
            if not is_text and (inner := self._of_key(key, other_key, depth)):
                found[f"key {at}"] = inner
            kind, other = type(part), back[other_key]
            if (
                kind in _EXACT
                and kind is type(other)
                and part == other
                and (part or kind is not float)
            ):
                continue
            if inner := self._part(key, part, other, depth):
                found[address(other_key, at)] = inner
        if isinstance(sent, defaultdict) and sent.default_factory is not back.default_factory:
            found["factory"] = _factory_name(sent)
        return found

    def _of_key(self, sent: Any, back: Any, depth: int) -> Details | None:
        try:
            return self.details(sent, back, depth)
        except Unfit:
            problem = "this key would not come back as it is; annotate the type of the keys"
            raise Unfit(problem, [sent]) from None

    def _of_sequence(self, sent: Any, back: Any, depth: int) -> Details:
        if len(sent) != len(back):
            raise Unfit(_MORE if len(back) > len(sent) else _UNEQUAL)
        found: Details = {}
        if len(sent) >= _MANY and all_alike(sent, back, depth):
            return found
        for at, part in enumerate(sent):
            kind, other = type(part), back[at]
            if (
                kind in _EXACT
                and kind is type(other)
                and part == other
                and (part or kind is not float)
            ):
                continue
            if inner := self._part(at, part, other, depth):
                found[str(at)] = inner
        if len(found) == len(sent) > 1 and all(inner == found["0"] for inner in found.values()):
            return {"*": found["0"]}
        return found

    def _of_deque(self, sent: Any, back: Any, depth: int) -> Details:
        found = self._of_sequence(list(sent), list(back), depth)
        return found if sent.maxlen == back.maxlen else found | {"maxlen": sent.maxlen}

    def _of_set(self, sent: Any, back: Any, depth: int) -> Details | None:
        if sent == back and {*map(type, sent), *map(type, back)} <= {str, int}:
            return None
        return self._of_sequence(in_order(sent), in_order(back), depth)

    def _of_model(self, sent: Any, back: Any, depth: int) -> Details | None:
        if self._classes is None and self._met_before(sent, back):
            return None
        found: Details = {}
        own, others = sent.__dict__, back.__dict__
        was_set, is_set = sent.__pydantic_fields_set__, back.__pydantic_fields_set__
        fields = type(sent).__pydantic_fields__
        loaded = fields.keys() & was_set if self._exclude_unset else fields
        for name in loaded:
            part, other = own.get(name, _MISSING), others.get(name, _MISSING)
            kind = type(part)
            if (
                kind in _EXACT
                and kind is type(other)
                and part == other
                and (part or kind is not float)
            ):
                continue
            if inner := self._part(name, part, other, depth):
                found[f".{name}"] = inner
        if sent.__pydantic_extra__ or back.__pydantic_extra__:
            extra, other_extra = sent.__pydantic_extra__ or {}, back.__pydantic_extra__ or {}
            found |= self._of_dict(extra, other_extra, depth)
        if was_set != is_set:
            if not was_set <= is_set:
                raise Unfit("it would come back as not set", [min(was_set - is_set)])
            found["unset"] = sorted(is_set - was_set)
        if sent.__pydantic_private__ or back.__pydantic_private__ or len(own) != len(loaded):
            found |= self._state(sent, back, loaded, depth)
        return found

    def _of_dataclass(self, sent: Any, back: Any, depth: int) -> Details | None:
        if self._classes is None and self._met_before(sent, back):
            return None
        found: Details = {}
        loaded = init_fields(sent.__class__)
        for name in loaded:
            part, other = getattr(sent, name, _MISSING), getattr(back, name, _MISSING)
            kind = type(part)
            if (
                kind in _EXACT
                and kind is type(other)
                and part == other
                and (part or kind is not float)
            ):
                continue
            if inner := self._part(name, part, other, depth):
                found[f".{name}"] = inner
        own = getattr(sent, "__dict__", None)
        if own is None or not own.keys() == loaded.keys() == back.__dict__.keys():
            found |= self._state(sent, back, loaded, depth)
        return found

    def _met_before(self, sent: object, back: object) -> bool:
        met = (id(sent), id(back)) in self._passed
        self._passed.add((id(sent), id(back)))
        return met

    def _state(self, sent: Any, back: Any, loaded: Iterable[str], depth: int) -> Details:
        """The attributes besides the `loaded` fields.

        Each is stored even if loading made it the same here, since it may depend on the day or the
        process. One that cannot be stored, such as a logger, passes if loading made it the same.
        """
        own, others, state = attributes(sent), attributes(back), {}
        for name in sorted((own.keys() | others.keys()).difference(loaded)):
            default = getattr(type(sent), name, _MISSING)
            part, other = own.get(name, default), others.get(name, default)
            if (id(part), id(other)) in self._passed:
                continue
            if name in own and (stored := self._stored(part, depth)):
                state[name] = stored
            elif isinstance(default, cached_property) or part is other or self._remade(part, other):
                self._passed.add((id(part), id(other)))
            else:
                problem = f"this {type(part).__name__} cannot be stored, and would not come back"
                raise Unfit(f"{problem}; make it a field or a property", [name])
        return {"state": state} if state else {}

    def _remade(self, part: object, other: object) -> bool:
        if self._classes is None:
            return self.is_same(part, other)
        return self._classes is not _IN_STATE and is_same(part, other)

    def _stored(self, value: object, depth: int) -> list[Any] | None:
        """A value that has no annotation as JSON and details, if that brings it back the same."""
        if self._classes is None:
            return None
        if value is None or (type(value) is str and value.isascii()):
            return [value, None]
        with suppress(Exception):
            check_storable(value)
            written = tagged(value, {**STANDARD, **self._classes})
            body = from_json(to_json(written, inf_nan_mode="strings"))
            back = Restorer(self._classes, is_same).load_state(body)
            return [body, Comparison(_IN_STATE).details(value, back, depth)]
        return None

    def _of_time(self, sent: Any, back: Any, depth: int) -> Details:
        found: Details = {}
        zone, other = sent.tzinfo, back.tzinfo
        if (clock := sent.replace(tzinfo=None)) != (other_clock := back.replace(tzinfo=None)):
            # A serializer may have moved it to another zone. Times in a repeated hour never
            # compare equal across zones, but their difference is zero.
            if not (isinstance(sent, datetime) and zone and other) or sent - back:
                raise Unfit("it would come back as another time; check its serializers")
            found["shift"] = (clock - other_clock).total_seconds()
        if zone is not other and (type(zone) is not type(other) or repr(zone) != repr(other)):
            if zone is None:
                raise Unfit("it would come back with a zone; give it one")
            found["zone"] = describe_zone(zone)
        if sent.fold != back.fold:
            found["fold"] = sent.fold
        return found

    def _of_secret(self, sent: Any, back: Any, depth: int) -> Details | None:
        inner = self.details(sent.get_secret_value(), back.get_secret_value(), depth)
        return {"secret": inner} if inner else None

    def _of_number(self, sent: Any, back: Any, depth: int) -> None:
        """Equal numbers may differ in the sign of zero or, as 1.0 and 1.00 do, in precision."""
        if sent != back or str(sent) != str(back):
            raise Unfit(_UNEQUAL)

    def _of_leaf(self, sent: Any, back: Any, depth: int) -> Details | None:
        if sent != back:
            raise Unfit(_UNEQUAL)
        return None

    def _of_array(self, sent: Any, back: Any, depth: int) -> Details | None:
        found = array_details(sent, back)
        if not same_array(sent, Restorer({}, is_same).restore(back, found), is_same):
            raise Unfit(_UNEQUAL)
        return found

    def _of_subclass(self, sent: Any, back: Any, depth: int) -> Details:
        kind, base = type(sent), type(back)
        name = f"{kind.__module__}:{kind.__qualname__}"
        if kind is int and base in (float, Decimal) and sent == back:
            return {"class": name}  # As from `weight: float = 0`, which pydantic does not convert.
        if base in BASES and isinstance(sent, base) and class_named(name) is kind:
            found: Details = {"class": name}
            if self._classes is None:
                return found
            if base is datetime:
                found |= self._of_time(sent, back, depth)
            elif not isinstance(sent, str | int | float | bytes):
                found |= self.details(base(sent), back, depth) or {}
            if isinstance(sent, defaultdict):
                found["factory"] = _factory_name(sent)
            with suppress(Exception):
                made = Restorer(self._classes, is_same).restore(back, found)
                if made is sent or is_same(_with_state(sent), _with_state(made)):
                    return found
        raise Unfit(
            f"this {kind.__name__} would come back as {base.__name__}; "
            f"annotate it as {kind.__name__}, or convert it first"
        )


@lru_cache(maxsize=1024)
def _method_for(kind: type) -> tuple[Any, bool]:
    """How values of a class are compared, and whether they count as a level of nesting."""
    containers: list[tuple[Any, Any]] = [
        (BaseModel, Comparison._of_model),
        (Mapping, Comparison._of_dict),
        (deque, Comparison._of_deque),
        (SEQUENCES, Comparison._of_sequence),
        (SETS, Comparison._of_set),
    ]
    leaves: list[tuple[Any, Any]] = [
        ((datetime, time), Comparison._of_time),
        ((float, Decimal, complex), Comparison._of_number),
        (SECRETS, Comparison._of_secret),
    ]
    if issubclass(kind, Enum):
        return Comparison._of_leaf, False
    if is_array_class(kind):
        return Comparison._of_array, False
    if dataclasses.is_dataclass(kind):
        return Comparison._of_dataclass, True
    for bases, method in containers + leaves:
        if issubclass(kind, bases):
            return method, (bases, method) in containers
    return Comparison._of_leaf, False


def _with_state(value: object) -> list[object]:
    """An instance of a subclass, with what it adds. A pandas timestamp adds its resolution."""
    return [value, attributes(value), getattr(value, "unit", None)]


def _factory_name(value: defaultdict[Any, Any]) -> str | None:
    name: str | None = getattr(value.default_factory, "__qualname__", None)
    if STANDARD.get(name or "") is not value.default_factory:
        raise Unfit("this defaultdict's factory cannot be stored; convert it with dict()")
    return name
