"""Tagged objects: what a document says where plain JSON cannot.

    {"$treadle.secret": value}             so that a reader without the annotation can mask it
    {"$treadle.bytes": base64}
    {"$treadle.as": [class, value]}        where the annotation alone would load another class
    {"$treadle.plain": value}              see `unions`; only around a whole argument or result
    {"$treadle.with": [value, details]}    see `details`; only around a whole argument or result

A class is named only to choose among those that the annotation mentions; nothing is imported.
"""

import base64
import typing
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, RootModel, Secret, TypeAdapter
from pydantic_core import from_json, to_json, to_jsonable_python

from treadle.model.records import Document
from treadle.serialization.values import SECRETS, parts

MASK = "**********"
MARK = '"$treadle.'
SECRET, _BYTES, _AS = "$treadle.secret", "$treadle.bytes", "$treadle.as"
PLAIN = "$treadle.plain"
PLAIN_START = f'{{"{PLAIN}":'
WITH = "$treadle.with"
WITH_MARK = f'"{WITH}":'

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_STANDS_FOR: dict[object, type] = {Sequence: tuple, Mapping: dict, Path: type(Path())}


def has_tags(document: Document) -> bool:
    """Whether it may have any. The search for one character is far quicker, so it goes first."""
    return "$" in document and MARK in document


def tagged(value: Any, classes: Mapping[str, type] | None = None) -> Any:
    """The value as JSON. Each instance of one of the `classes` says which it is."""
    if isinstance(value, SECRETS):
        secret = {SECRET: tagged(value.get_secret_value(), classes)}
        name = type(value).__qualname__
        typed = classes and name in classes and not isinstance(value, Secret)
        return {_AS: [name, secret]} if typed else secret
    if isinstance(value, bytes | bytearray):
        return {_BYTES: base64.b64encode(value).decode()}
    kind, inside = type(value), parts(value)
    named = classes is not None and classes.get(kind.__qualname__) is kind
    body: Any
    if isinstance(value, _COLLECTIONS):
        body = [tagged(item, classes) for item in value]
    elif inside is None:
        body = to_jsonable_python(value)
    elif named and not all(type(key) is str for key in inside):
        body = [[tagged(key, classes), tagged(item, classes)] for key, item in inside.items()]
    else:
        private = getattr(value, "__pydantic_private__", None) or ()
        body = {key: tagged(item, classes) for key, item in inside.items() if key not in private}
    return {_AS: [kind.__qualname__, body]} if named and type(body) is not kind else body


def untagged(
    document: Document,
    classes: Mapping[str, type],
    reveal: Callable[[Any], Any] = lambda secret: secret,
    binary: Callable[[bytes], Any] = bytes,
) -> Any:
    def read(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(read, value))
        if not isinstance(value, dict):
            return value
        match list(value.items()):
            case [("$treadle.secret", secret)]:
                return reveal(read(secret))
            case [("$treadle.bytes", str(text))]:
                return binary(base64.b64decode(text))
            case [("$treadle.as", [str(name), body])]:
                return _instance(classes[name], read(body)) if name in classes else read(body)
            case [("$treadle.with", [body, dict()])] | [("$treadle.plain", body)]:
                return read(body)
        return {key: read(item) for key, item in value.items()}

    return read(from_json(document)) if has_tags(document) else from_json(document)


def plain(document: Document) -> Any:
    """A document read without its annotation."""
    return untagged(document, {})


def masked(document: Document) -> Any:
    """A document as plain JSON that is fit to display."""
    return untagged(document, {}, lambda _: MASK, repr)


def split(node: Any) -> tuple[Any, dict[str, Any]]:
    """A parsed document as its value and its details, which may be empty."""
    if type(node) is dict and len(node) == 1 and WITH in node:
        body, details = node[WITH]
        return body, details
    return node, {}


def part_of(document: Document, keys: Sequence[Any]) -> Document:
    """The document of one part of a value, which is reached by names, indexes and slices."""

    def follow(node: Any, key: Any) -> Any:
        body, details = split(node)
        body = body.get(PLAIN, body) if isinstance(body, dict) else body
        body = body[_AS][1] if isinstance(body, dict) and _AS in body else body
        if isinstance(body, str):
            return body[key]
        if isinstance(body, dict):
            return wrapped(body[key], details.get(f".{key}"))
        every = details.get("*")
        return [wrapped(item, details.get(str(at), every)) for at, item in enumerate(body)][key]

    def wrapped(body: Any, details: object) -> Any:
        return {WITH: [body, details]} if details else body

    return to_json(reduce(follow, keys, from_json(document))).decode()


def _instance(kind: Any, body: Any) -> Any:
    if hasattr(kind, "_make"):
        return kind._make(body)
    if issubclass(kind, Enum):
        return _member(kind, body)
    if issubclass(kind, (dict, *_COLLECTIONS)):
        return kind(body)
    body = body["root"] if issubclass(kind, RootModel) else body
    return _adapter(kind).validate_python(body, strict=False, by_alias=False, by_name=True)


def _member(kind: type[Enum], body: Any) -> Enum:
    """A member's value may be one that JSON changes, such as a tuple or a `Decimal`."""
    try:
        return kind(body)
    except ValueError:
        for member in kind:
            if to_jsonable_python(member, serialize_unknown=True) == body:
                return member
        raise


_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(maxsize=512)(TypeAdapter)


def classes_in(annotation: Any) -> dict[str, type]:
    """The classes that an annotation mentions, its models' fields included, by name."""
    found: dict[str, type] = {}
    pending = [annotation]
    seen: dict[int, object] = {}  # It keeps them alive, so that no id is reused.
    while pending:
        hint = pending.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        origin, arguments = get_origin(hint), get_args(hint)
        pending += map(type, arguments) if origin is Literal else arguments
        pending += [hint.__value__] if type(hint).__name__ == "TypeAliasType" else []
        if isinstance(kind := origin or hint, type) and kind.__qualname__ not in found:
            kind = _STANDS_FOR.get(kind, kind)
            found[kind.__qualname__] = kind
            pending += fields_of(kind).values()
    return found


def fields_of(kind: type) -> Mapping[str, Any]:
    """The annotations of a model, a dataclass, a named tuple or a typed dict."""
    if issubclass(kind, BaseModel):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    with suppress(NameError):
        return typing.get_type_hints(kind)
    return dict.fromkeys(getattr(kind, "__annotations__", ()), Any)
