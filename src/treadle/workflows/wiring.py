"""Values with placeholders in them, as JSON at layout and as real values later.

A wire is a list that starts with its sort:

    ["value", document]                  a constant
    ["step", position, path]             a step's result, or a part of it
    ["compare", symbol, wire, constant]
    ["list", wires]  ["tuple", wires]  ["dict", [[key, wire], ...]]
    ["build", class name, {field: wire}]    `keep_defaults` may add the other fields

Both directions walk the annotation of the place that the value is for, which tells how each
constant is encoded and which class to build.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

from treadle.serialization.codec import Codec, codec_for
from treadle.serialization.copying import Uncopyable, copier
from treadle.serialization.tags import WITH_MARK, fields_of, part_of
from treadle.serialization.values import MAX_DEPTH, Unfit, parts
from treadle.support.errors import UsageError
from treadle.workflows import shapes
from treadle.workflows.placeholders import COMPARISONS, Built, Placeholder, Source, meaning_of

if TYPE_CHECKING:
    from treadle.workflows.results import Results

Wire: TypeAlias = list[Any]

GAP: Any = object()
"""What a skipped step, or a failed optional one, gives. It becomes `None` where allowed."""
_UNCOPIED = object()


class Encoder:
    """Makes the wires of one step, and collects the steps that they read."""

    def __init__(self, layout: object) -> None:
        self._layout = layout
        self.reads: dict[int, None] = {}

    def argument(self, value: Any, codec: Codec) -> Wire:
        """As `wire`, and quicker for a constant, whose codec need not be looked up."""
        if has_placeholder(value):
            return self.wire(value, codec.annotation)
        return ["value", codec.dump(value)[0]]

    def wire(self, value: Any, annotation: Any) -> Wire:
        """Raises `Unfit`."""
        if isinstance(value, Placeholder):
            return self._placeholder(meaning_of(value), annotation)
        if not has_placeholder(value):
            return ["value", codec_for(annotation).dump(value)[0]]
        if not isinstance(value, list | tuple | dict):
            kind = type(value).__name__
            raise Unfit(f"this {kind} holds a placeholder; write build({kind}, field=...) instead")
        sort = next(kind for kind in (list, tuple, dict) if isinstance(value, kind))
        if type(value) is not sort and _model_named(type(value).__name__, annotation) is None:
            kind = type(value).__name__
            raise Unfit(
                f"this {kind} holds a placeholder, and would arrive as a {sort.__name__}; "
                f"annotate it as {kind}, or convert it first"
            )
        _check_fit(f"a {sort.__name__}", sort, annotation)
        inside = parts(value) or {}
        wires = [self.part(part, key, shapes.item(annotation, key)) for key, part in inside.items()]
        if sort is not dict:
            return [sort.__name__, wires]
        keys = codec_for(shapes.key_type(annotation))
        return [
            "dict",
            [[keys.dump(key)[0], wire] for key, wire in zip(inside, wires, strict=True)],
        ]

    def position(self, source: Source) -> int:
        if source.layout is not self._layout:
            raise UsageError(
                f"`{source.label}` is a placeholder from another run; "
                "pass its value in as an argument of this workflow"
            )
        return source.position

    def part(self, value: Any, key: object, annotation: Any) -> Wire:
        try:
            return self.wire(value, annotation)
        except Unfit as unfit:
            raise unfit.within(key) from None

    def _placeholder(self, meaning: Source | Built, annotation: Any) -> Wire:
        if isinstance(meaning, Built):
            name = meaning.model.__name__
            if _model_named(name, annotation) is not meaning.model:
                raise Unfit(f"it is a {name}, where {shapes.spelled(annotation)} is wanted")
            types = fields_of(meaning.model)
            return [
                "build",
                name,
                {k: self.part(v, k, types[k]) for k, v in meaning.fields.items()},
            ]
        self.reads[self.position(meaning)] = None
        if meaning.annotation is not annotation:
            _check_fit(f"`{meaning.label}`", meaning.annotation, annotation)
        wire: Wire = ["step", meaning.position, meaning.path]
        if meaning.comparison:
            symbol, constant = meaning.comparison
            return ["compare", symbol, wire, _constant(constant, meaning)]
        return wire


def has_placeholder(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str | int | float | None):
        return False
    if isinstance(value, Placeholder):
        return True
    if depth > MAX_DEPTH:
        raise Unfit(f"it contains itself, or is nested past the limit of {MAX_DEPTH} levels")
    inside = value if isinstance(value, list | tuple) else (parts(value) or {}).values()
    return any(has_placeholder(part, depth + 1) for part in inside)


def _check_fit(label: str, source: Any, target: Any) -> None:
    if not shapes.fits(source, target):
        raise Unfit(
            f"{label} is {shapes.spelled(source)}, where {shapes.spelled(target)} is wanted; "
            "pass a field of it, or change the annotation"
        )


def _model_named(name: str, annotation: Any) -> type | None:
    classes = map(shapes.class_of, shapes.members(annotation))
    return next((kind for kind in classes if kind and kind.__name__ == name), None)


def _constant(value: object, source: Source) -> list[Any]:
    """The other side of a comparison. Unless it is a number or text, it is stored as a value of the
    type that it is compared with."""
    if isinstance(value, Decimal):
        return ["decimal", str(value)]
    if type(value) in (str, int, float, bool, type(None)):
        return ["plain", value]
    with suppress(Unfit):
        document, valid = codec_for(source.compared_as).dump(value)
        if valid == value:
            return ["typed", document]
    raise Unfit(
        f"a {type(value).__name__} cannot be compared with {shapes.spelled(source.compared_as)}; "
        "give a value of that type, or decide in a step"
    )


def sources(wire: Wire) -> Iterator[tuple[int, bool]]:
    """The position of each step that the wire reads, and whether it takes the whole result."""
    match wire:
        case ["step", position, path]:
            yield position, not path
        case ["compare", _, ["step", position, _], _]:
            yield position, False
        case ["items", count]:
            yield from ((position, True) for position in range(count))
        case _:
            for inner in _inside(wire):
                yield from sources(inner)


def builds(wire: Wire) -> bool:
    return wire[0] == "build" or any(map(builds, _inside(wire)))


def _inside(wire: Wire) -> list[Wire]:
    match wire:
        case ["list" | "tuple", wires]:
            return list(wires)
        case ["dict", pairs]:
            return [inner for _, inner in pairs]
        case ["build", _, wires, *_]:
            return list(wires.values())
    return []


def payload_of(documents: Mapping[str, str]) -> str:
    """From the document of each argument, by its parameter's name."""
    members = (f'"{name}":{document}' for name, document in documents.items())
    return f"{{{','.join(members)}}}"


def moved(wire: Wire, places: Mapping[int, int]) -> Wire:
    """The wire as it reads once some steps have been replaced by those at new positions."""
    match wire:
        case ["step", position, path]:
            return ["step", places.get(position, position), path]
        case ["compare", symbol, inner, constant]:
            return ["compare", symbol, moved(inner, places), constant]
        case ["list" | "tuple" as sort, wires]:
            return [sort, [moved(inner, places) for inner in wires]]
        case ["dict", pairs]:
            return ["dict", [[key, moved(inner, places)] for key, inner in pairs]]
        case ["build", name, wires]:
            return ["build", name, {key: moved(inner, places) for key, inner in wires.items()}]
    return wire


def evaluate(wire: Wire, annotation: Any, results: Results) -> Any:
    """The value of a wire, or `GAP`. Raises `Unfit`."""

    def part(key: object, inner: Wire, its_annotation: Any) -> Any:
        try:
            value = evaluate(inner, its_annotation, results)
        except Unfit as unfit:
            raise unfit.within(key) from None
        return None if value is GAP else value

    match wire:
        case ["value", document]:
            return codec_for(annotation).load(document)
        case ["step", position, path]:
            return _result(position, path, annotation, results)
        case ["compare", symbol, inner, constant]:
            return _compare(symbol, inner, constant[0], constant[1], results)
        case ["list" | "tuple" as sort, wires]:
            items = [part(at, inner, shapes.item(annotation, at)) for at, inner in enumerate(wires)]
            return items if sort == "list" else tuple(items)
        case ["dict", pairs]:
            keys = codec_for(shapes.key_type(annotation))
            loaded = {keys.load(key): inner for key, inner in pairs}
            return {k: part(k, inner, shapes.item(annotation, k)) for k, inner in loaded.items()}
        case ["build", name, wires, *defaults] if model := _model_named(name, annotation):
            types = fields_of(model)
            values = {k: part(k, inner, types.get(k, Any)) for k, inner in wires.items()}
            built = codec_for(model).check(values)
            for k, inner in defaults[0].items() if defaults else ():
                if k in types:  # It is set this way so that it still counts as unset.
                    object.__setattr__(built, k, part(k, inner, types[k]))
            results.built.append((wire, built))
            return built
    raise Unfit(f"a {wire[1]} was laid out, but {shapes.spelled(annotation)} is wanted now")


def keep_defaults(wire: Wire, built: object) -> None:
    """Add to a `build` wire the fields that it left out, as a default may differ the next time."""
    if not isinstance(built, tuple | dict):
        types = fields_of(type(built))
        left = {k: v for k, v in (parts(built) or {}).items() if k in types and k not in wire[2]}
        wire[3:] = [{k: ["value", codec_for(types[k]).dump(v)[0]] for k, v in left.items()}]


def keys_of(path: Sequence[Sequence[Any]]) -> list[Any]:
    return [slice(*key) if sort == "slice" else key for sort, key in path]


def _result(position: int, path: Sequence[Sequence[Any]], annotation: Any, results: Results) -> Any:
    """Without the step's job, its result is plain JSON, which has no zones or unset fields. A part
    that was stored with such details is loaded by the annotation of the place that it is for."""
    loaded = results.shared(position) if path else None
    value = _copy(_follow(loaded.value, path)) if loaded else _UNCOPIED
    if not loaded or value is _UNCOPIED:
        loaded = results.loaded(position)
        value = _follow(loaded.value, path)
    if value is not GAP and annotation is not bool and loaded.has_details:
        part = part_of(loaded.untyped_document, keys_of(path))
        if WITH_MARK in part:
            with suppress(Unfit):  # If it does not fit, that is reported when it is dumped.
                return codec_for(annotation).load(part)
    return value


def _copy(part: Any) -> Any:
    """A validator may change what it is given, which other steps must not see."""
    with suppress(Uncopyable):
        return copier(part)()
    with suppress(Exception):
        return deepcopy(part)
    return _UNCOPIED


def _follow(value: Any, path: Sequence[Sequence[Any]]) -> Any:
    for sort, key in path:
        if value is GAP:
            break
        try:
            if sort == "slice":
                value = value[slice(*key)]
            elif sort == "key" or isinstance(value, Mapping):
                value = value[key]
            else:
                value = getattr(value, key)
        except (LookupError, AttributeError, TypeError):
            raise Unfit(f"the step's {type(value).__name__} has no {sort} {key!r}") from None
    return value


def _compare(symbol: str, wire: Wire, sort: str, constant: Any, results: Results) -> Any:
    if (value := evaluate(wire, Any, results)) is GAP:
        # A gap is `None` to a condition that asks just that. Any other cannot be decided.
        asks_for_none = sort == "plain" and constant is None and symbol in ("==", "!=")
        return symbol == "==" if asks_for_none else GAP
    if sort == "decimal":
        constant = Decimal(constant)
    elif sort == "typed":
        _, position, path = wire
        constant = codec_for(shapes.along(results.annotation(position), path)).load(constant)
    try:
        return bool(COMPARISONS[symbol](value, constant))
    except TypeError as error:
        raise Unfit(f"the condition cannot be decided: {error}") from None
