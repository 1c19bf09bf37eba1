"""Values to JSON and back, by their annotations.

The rule is that what is loaded cannot be told from what was given, or else the value is refused
with its path. pydantic alone can lose data quietly, so a value is dumped in three steps:

1. It is validated, and `parsing` checks that this lost nothing.
2. It is written as JSON, with `tags` where pydantic's JSON will not do, and loaded again.
3. `comparison` finds what came back different. The `details` that put it right are stored too.

Built-in values under a built-in annotation are written first, as they are. If they come back
`alike`, then the annotation has accepted them and there is nothing to put right.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, from_json, to_json

from treadle.model.records import Document
from treadle.serialization.comparison import Comparison, is_same
from treadle.serialization.details import Details, Restorer
from treadle.serialization.likeness import alike
from treadle.serialization.parsing import NumPyScalar, Parsing, without_numpy
from treadle.serialization.schemas import is_plain, json_reader
from treadle.serialization.tags import (
    PLAIN,
    PLAIN_START,
    SECRET,
    WITH,
    WITH_MARK,
    classes_in,
    has_tags,
    split,
    tagged,
    untagged,
)
from treadle.serialization.unions import preferring_plain
from treadle.serialization.values import SEQUENCES, SETS, Unfit, check_storable, path_to_class_in
from treadle.support.errors import UsageError
from treadle.support.garbage import LARGE, uncollected
from treadle.support.text import clipped

MAX_VALUE = 16 * 2**20
MAX_WRITE = 200 * 2**20
"""The most that goes to a store at once: a batch of jobs, a layout, or the items of an `each`.
It is also the most of its steps' results that a step takes, or that a run returns."""

_SCALARS = (int, float, str, bool, type(None))
_CONTAINERS = (dict, list, tuple)
_NUMBERS = frozenset({int, float})
_HUGE = 2.0**64


class Codec:
    def __init__(self, annotation: Any) -> None:
        self.annotation = type(None) if annotation is None else annotation
        # A class that pydantic does not know can be stored if it is given a serializer.
        any_class = "Serializer(" in repr(annotation)
        config = ConfigDict(ser_json_inf_nan="strings", arbitrary_types_allowed=any_class)
        try:
            # The wrapper lets models and plain types take the same configuration.
            adapter = TypeAdapter(tuple[self.annotation], config=config)  # type: ignore[name-defined]
            adapter.rebuild()
        except (PydanticUserError, NameError) as error:
            reason = str(error).partition("\n")[0].partition(". Set ")[0]
            raise UsageError(
                f"{annotation!r} cannot be stored as JSON ({reason}); use a pydantic model, "
                "a dataclass or a standard type, or pass an id"
            ) from None
        self.schema = adapter.core_schema
        self._validator, self._serializer = adapter.validator, adapter.serializer
        self._read = json_reader(self.schema, self._validator)
        self._plain_validator = self._validator
        if (plain := preferring_plain(adapter.core_schema)) is not adapter.core_schema:
            self._plain_validator = SchemaValidator(plain)
        self._parsing = Parsing(adapter.core_schema)
        schema = repr(adapter.core_schema)
        self.has_secrets = "Secret" in schema
        self._tagged = self.has_secrets or "'type': 'bytes'" in schema
        self._keeps_arrays = "'function-" in schema
        self._is_collection = (get_origin(annotation) or annotation) in SEQUENCES + SETS
        self._trusted = {kind for kind in _SCALARS if self.annotation in (kind, Any)}
        self._written_as_given = frozenset(_CONTAINERS + _SCALARS if is_plain(self.schema) else ())

    @cached_property
    def allows_none(self) -> bool:
        with suppress(Exception):
            return self._validator.validate_python((None,))[0] is None
        return False

    def trusts(self, value: Any) -> bool:
        """Whether the value is so plain that it needs no validation and no second look."""
        kind = type(value)
        return kind in self._trusted and (kind not in _NUMBERS or -_HUGE < value < _HUGE)

    def dump(self, value: Any, limit: int = MAX_VALUE) -> tuple[Document, Any]:
        """The document, and the value as validated. Raises `Unfit`."""
        try:
            if type(value) in self._written_as_given and (document := self._as_given(value, limit)):
                return document, value
            if self._is_collection and isinstance(value, Iterator):
                value = list(value)  # It is read more than once.
            valid, wanted = self._validated(value)
            return self._document(valid, wanted, limit), valid
        except _TooLarge:
            raise
        except Exception as error:
            check_storable(value)
            raise self._explained(error, self.has_secrets, value) from None

    def sketch(self, value: Any) -> Document | None:
        """What `dump` gives for most values, at a fraction of the cost, as it checks nothing."""
        try:
            if self.trusts(value):
                return to_json(value).decode()
            return None if isinstance(value, Iterator) else self._natural(value).decode()
        except Exception:
            return None

    def check(self, value: Any) -> Any:
        """What `dump` and `load` would make of a value that has been loaded before. Raises `Unfit`.

        It makes no document, and so copies no text.
        """
        try:
            return self._validated(value)[1]
        except Exception as error:
            raise self._explained(error, self.has_secrets, value) from None

    def load(self, document: Document) -> Any:
        """Raises `Unfit`."""
        try:
            if has_tags(document) and WITH_MARK in document:
                return self._restored(from_json(document))
            return self._loaded(document)
        except Exception as error:
            raise self._explained(error, self.has_secrets or SECRET in document) from None

    @cached_property
    def _classes(self) -> Mapping[str, type]:
        return classes_in(self.annotation)

    @cached_property
    def _restorer(self) -> Restorer:
        return Restorer(self._classes, is_same)

    def _as_given(self, value: object, limit: int) -> Document | None:
        """The value's own JSON, if that brings it back."""
        try:
            if self.trusts(value):
                return _within(to_json(value), limit)
            body = _within(to_json(value, inf_nan_mode="strings"), limit)
            return None if has_tags(body) or not alike(value, self._from_json(body)) else body
        except ValueError:
            return None

    def _validated(self, value: Any) -> tuple[Any, Any]:
        """The value as pydantic makes it, and as it must arrive."""
        try:
            return self._parsed(value)
        except NumPyScalar:
            return self._parsed(without_numpy(value, self._keeps_arrays))

    def _parsed(self, value: Any) -> tuple[Any, Any]:
        [valid] = self._validator.validate_python((value,), by_alias=True, by_name=True)
        # This one comes second because its errors are harder to read.
        if self._plain_validator is not self._validator and valid is not value:
            [valid] = self._plain_validator.validate_python((value,), by_alias=True, by_name=True)
        return valid, valid if valid is value else self._parsing.check(value, valid)

    def _document(self, valid: object, wanted: object, limit: int) -> Document:
        """Try four ways to write the value, and give the first that brings it back the same."""
        try:
            return self._verified(wanted, self._natural(valid), limit)
        except _TooLarge:
            raise
        except (Unfit, ValueError, TypeError):
            check_storable(valid)
            with suppress(Exception):  # A union may need the classes to be named.
                return self._verified(wanted, _json(tagged(valid, self._classes)), limit)
            with suppress(Exception):  # As JSON, the text in a `Path | str` is read as a path.
                return self._verified(wanted, _json({PLAIN: tagged(valid, self._classes)}), limit)
            with suppress(Exception):  # A model's validators may object to its own defaults.
                return self._verified(wanted, self._natural(valid, True), limit, True)
            raise

    def _natural(self, valid: object, exclude_unset: bool = False) -> bytes:
        write = self._serializer.to_python if self._tagged else self._serializer.to_json
        written = write(
            (valid,), by_alias=False, round_trip=True, warnings=False, exclude_unset=exclude_unset
        )
        return _json(tagged(written[0])) if self._tagged else written[1:-1]

    def _verified(
        self, wanted: object, encoded: bytes, limit: int, exclude_unset: bool = False
    ) -> Document:
        body = _within(encoded, limit)
        is_tagged = has_tags(body)
        if is_tagged and WITH_MARK in body:
            raise Unfit(f"the key {WITH!r} is Treadle's own; rename it")
        if len(body) > LARGE:
            details = uncollected(self._details, wanted, body, exclude_unset)
        else:
            details = self._details(wanted, body, exclude_unset)
        if not details and not is_tagged:
            return body
        # A value with tags is wrapped even with no details, so that it is loaded by itself.
        return _within(b'{"$treadle.with":[%b,%b]}' % (encoded, to_json(details or {})), limit)

    def _details(self, wanted: object, body: Document, exclude_unset: bool) -> Details | None:
        return Comparison(self._classes, exclude_unset).details(wanted, self._loaded(body))

    def _loaded(self, body: Document) -> Any:
        return self._from_tags(body) if has_tags(body) else self._from_json(body)

    def _from_json(self, body: Document) -> Any:
        return self._read(f"[{body}]")[0]

    def _from_tags(self, body: Document) -> Any:
        value = (untagged(body, self._classes),)
        validator = self._plain_validator if body.startswith(PLAIN_START) else self._validator
        return validator.validate_python(value, strict=False, by_alias=False, by_name=True)[0]

    def _restored(self, node: Any) -> Any:
        if isinstance(node, list) and get_origin(self.annotation) is list:
            # The items and the results of an `each` are dumped one by one, and then joined.
            codec, items = codec_for(get_args(self.annotation)[0]), []
            for at, item in enumerate(node):
                try:
                    items.append(codec.load(to_json(item).decode()))
                except Unfit as unfit:
                    raise unfit.within(at) from None
            return items
        if isinstance(node, list):
            pairs = list(map(split, node))
            body, details = [p[0] for p in pairs], {str(at): p[1] for at, p in enumerate(pairs)}
        else:
            body, details = split(node)
        value = self._loaded(to_json(body).decode())
        return self._restorer.restore(value, details)

    def _explained(self, error: Exception, has_secrets: bool, value: object = None) -> Unfit:
        if isinstance(error, Unfit):
            return error
        if not isinstance(error, ValidationError):
            problem = f"it cannot be stored as JSON ({clipped(str(error), 200)}); annotate it"
            return Unfit(problem, path_to_class_in(str(error), value) or ())
        first = error.errors(include_url=False)[0]
        shown = first["type"] != "missing" and not has_secrets
        got = f", not {_shown(first['input'])}" if shown else ""
        return Unfit(f"{first['msg']}{got}", first["loc"][1:])


def _shown(value: object) -> str:
    """A value with its class, unless that is plain to see: a proxy may print as what it wraps."""
    text, kind = clipped(repr(value), 80), type(value)
    return (
        text
        if kind.__module__ == "builtins" or kind.__name__ in text
        else f"the {kind.__name__} {text}"
    )


def _json(value: object) -> bytes:
    return to_json(value, inf_nan_mode="strings")


@lru_cache(maxsize=512)
def _cached(annotation: Any, _spelling: str) -> Codec:
    return Codec(annotation)


def codec_for(annotation: Any) -> Codec:
    """A codec takes a while to build. Unions in another order are equal, but load differently."""
    try:
        return _cached(annotation, repr(annotation))
    except TypeError:  # Unhashable metadata in `Annotated`.
        return Codec(annotation)


class _TooLarge(Unfit):
    pass


def _within(encoded: bytes, limit: int) -> Document:
    if len(encoded) > limit:
        check_size(len(encoded), limit)
    return encoded.decode()


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise _TooLarge(
            f"it is {size / 2**20:.1f} MiB as JSON, over the limit of {limit // 2**20} MiB; "
            "keep the data elsewhere and pass its path or id"
        )
