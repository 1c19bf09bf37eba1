"""What annotations say about the insides of values, for checking wiring before anything runs.

Every answer errs towards `Any`: only what is plainly wrong is refused.
"""

import dataclasses
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, RootModel
from typing_extensions import is_typeddict

from treadle.serialization.tags import fields_of
from treadle.support.errors import UsageError
from treadle.support.text import suggestion


def members(annotation: Any) -> list[Any]:
    """The alternatives of a union, without aliases or metadata."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return members(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for option in get_args(annotation) for member in members(option)]
    if origin is Literal:
        return list(dict.fromkeys(map(type, get_args(annotation))))
    if hasattr(annotation, "__supertype__"):
        return members(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":
        return members(annotation.__value__)
    return [NoneType if annotation is None else annotation]


def union(options: Sequence[Any]) -> Any:
    return Any if not options or Any in options else Union[tuple(options)]  # noqa: UP007


def class_of(member: Any) -> type | None:
    """`None` when nothing is known."""
    kind = get_origin(member) or member
    return kind if isinstance(kind, type) and kind not in (Any, object) else None


def spelled(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def is_model(kind: type) -> bool:
    return issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def attribute(annotation: Any, name: str) -> Any:
    """The type of an attribute of such a value."""
    found: list[Any] = []
    known: list[str] = []
    for kind in (class_of(member) for member in members(annotation) if member is not NoneType):
        if kind is None or getattr(kind, "model_config", {}).get("extra") == "allow":
            return Any
        declared = {} if is_typeddict(kind) else fields_of(kind)
        known += declared
        if name in declared:
            found.append(declared[name])
        elif isinstance(member := getattr(kind, name, None), property):
            found.append(_returned_by(member))
        elif hasattr(kind, name) or (issubclass(kind, Enum) and name in ("name", "value")):
            found.append(Any)
    if not found:
        hint = suggestion(name, known) if known else "For a dict's key, write [key]."
        raise UsageError(f"{spelled(annotation)} has no field {name!r}. {hint}")
    return union(found)


def _returned_by(getter: property) -> Any:
    with suppress(NameError, TypeError):
        return typing.get_type_hints(getter.fget).get("return", Any)
    return Any


def along(annotation: Any, path: Iterable[Sequence[Any]]) -> Any:
    """The type at the end of a path of fields, keys and slices."""
    for sort, key in path:
        if sort == "field":
            annotation = attribute(annotation, key)
        else:
            annotation = item(annotation, slice(*key) if sort == "slice" else key)
    return annotation


def item(annotation: Any, key: object) -> Any:
    """The type at an index or key of such a value."""
    found = [
        inside
        for member in members(annotation)
        if member is not NoneType and (inside := _item(member, key)) is not _ABSENT
    ]
    if not found:
        raise UsageError(f"{spelled(annotation)} has no item [{key!r}]; for a field, write .name")
    return union(found)


_ABSENT = object()


def _item(member: Any, key: object) -> Any:
    kind, arguments = class_of(member), get_args(member)
    if kind is None:
        return Any
    if is_typeddict(kind):
        return fields_of(kind).get(str(key), _ABSENT)
    if issubclass(kind, Mapping):
        return arguments[1] if len(arguments) == 2 else Any
    if isinstance(key, slice):
        return (Any if kind is tuple else member) if hasattr(kind, "__getitem__") else _ABSENT
    if kind is tuple and arguments and ... not in arguments:
        inside = isinstance(key, int) and -len(arguments) <= key < len(arguments)
        return arguments[key] if inside and isinstance(key, int) else _ABSENT
    if _sort(kind) == "list":
        return (arguments[0] if arguments else Any) if isinstance(key, int) else _ABSENT
    return Any if hasattr(kind, "__getitem__") else _ABSENT


def key_type(annotation: Any) -> Any:
    mappings = [m for m in members(annotation) if _sort(class_of(m)) == "dict"]
    return union([(get_args(member) or [Any])[0] for member in mappings])


def fits(source: Any, target: Any) -> bool:
    """False only if no value of `source` could be taken as a `target`."""
    if source is target:
        return True
    offered = [member for member in members(source) if member is not NoneType] or [NoneType]
    return any(_fits(given, wanted) for given in offered for wanted in members(target))


def _fits(source: Any, target: Any) -> bool:
    given, wanted = class_of(source), class_of(target)
    sorts = (_sort(given), _sort(wanted))
    if given is None or wanted is None or None in sorts or sorts == ("dict", "model"):
        return True
    if sorts[0] != sorts[1]:
        return sorts[1] == "other" and sorts[0] in ("text", "number")
    if sorts[0] == "model":
        return issubclass(given, wanted) or issubclass(wanted, given)
    inner = get_args(source), get_args(target)
    if all(inner) and tuple not in (given, wanted) and sorts[0] in ("list", "dict"):
        return fits(inner[0][-1], inner[1][-1])
    return True


def _sort(kind: type | None) -> str | None:
    if kind is None or issubclass(kind, Enum | RootModel):
        return None
    if kind is NoneType:
        return "none"
    if is_model(kind):
        return "model"
    for sort, bases in _SORTS.items():
        if issubclass(kind, bases):
            return sort
    return "other"


_SORTS: dict[str, tuple[type, ...]] = {
    "text": (str, bytes),
    "number": (int, float, Decimal),
    "dict": (Mapping,),
    "list": (Iterable,),
}
