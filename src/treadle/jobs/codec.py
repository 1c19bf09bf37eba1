"""Values to JSON and back, by their annotations, with nothing lost.

pydantic alone can lose data quietly, so each value is loaded again as soon as it is dumped, and is
refused unless it came back the same. Bytes and secrets, which pydantic's JSON cannot carry, are
written as tagged objects; the tag also lets a reader without the annotation mask a secret.
"""

import base64
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from treadle.jobs.values import SECRETS, Unfit, check_same, check_storable, check_unconverted, parts
from treadle.model.errors import UsageError
from treadle.model.records import Document
from treadle.model.text import clipped

MAX_VALUE = 16 * 2**20
MAX_WRITE = 200 * 2**20
"""The most that goes to a store at once: a batch of jobs, a layout, or all of an `each`."""
MASK = "**********"

_TAG = '"$treadle.'
_SECRET, _BYTES = "$treadle.secret", "$treadle.bytes"
_PLAIN = (int, str, bool, type(None))
_CONFIG = ConfigDict(ser_json_inf_nan="strings")


class Codec:
    def __init__(self, annotation: Any) -> None:
        self.annotation = type(None) if annotation is None else annotation
        try:
            # The wrapper lets models and plain types take the same configuration.
            adapter = TypeAdapter(tuple[self.annotation], config=_CONFIG)  # type: ignore[name-defined]
            adapter.rebuild()
        except (PydanticUserError, NameError) as error:
            reason = str(error).partition("\n")[0].partition(". Set ")[0]
            raise UsageError(
                f"{annotation!r} cannot be stored as JSON ({reason}); use a pydantic model, "
                "a dataclass or a standard type, or pass an id"
            ) from None
        self._validator, self._serializer = adapter.validator, adapter.serializer
        schema = repr(adapter.core_schema)
        self.has_secrets = "Secret" in schema
        self._tagged = self.has_secrets or "'type': 'bytes'" in schema
        self._trusted = {kind for kind in _PLAIN if self.annotation in (kind, Any)}

    @cached_property
    def allows_none(self) -> bool:
        with suppress(Exception):
            return self._validator.validate_python((None,))[0] is None
        return False

    def trusts(self, value: Any) -> bool:
        """Whether the value is so plain that it needs no validation and no second look."""
        return type(value) in self._trusted and (type(value) is not int or abs(value) < 2**64)

    def dump(self, value: Any, limit: int = MAX_VALUE) -> tuple[Document, Any]:
        """The document, and the value as validated. Raises `Unfit`."""
        try:
            if self.trusts(value):
                return _within(to_json(value), limit), value
            [valid] = self._validator.validate_python((value,), by_alias=True, by_name=True)
            check_unconverted(value, valid)
            document = _within(self._json(valid), limit)
            check_same(valid, self.load(document))
            return document, valid
        except _TooLarge:
            raise
        except Exception as error:
            check_storable(value)
            raise self._explained(error) from None

    def load(self, document: Document) -> Any:
        """Raises `Unfit`."""
        try:
            if _TAG in document:
                value = (_untagged(from_json(document), lambda secret: secret),)
                return self._validator.validate_python(
                    value, strict=False, by_alias=False, by_name=True
                )[0]
            return self._validator.validate_json(f"[{document}]", by_alias=False, by_name=True)[0]
        except Exception as error:
            raise self._explained(error) from None

    def parse(self, value: object) -> Any:
        """Read a value that was typed as text or JSON, where `"5"` may well mean 5."""
        try:
            return self._validator.validate_json(to_json([value]), strict=False, by_name=True)[0]
        except Exception as error:
            raise self._explained(error) from None

    def _json(self, valid: object) -> bytes:
        options: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}
        if not self._tagged:
            return self._serializer.to_json((valid,), **options)[1:-1]
        [plain] = self._serializer.to_python((valid,), **options)
        return to_json(_tagged(plain), inf_nan_mode="strings")

    def _explained(self, error: Exception) -> Unfit:
        if isinstance(error, Unfit):
            return error
        if not isinstance(error, ValidationError):
            return Unfit(f"it cannot be stored as JSON ({clipped(str(error), 200)}); annotate it")
        first = error.errors(include_url=False)[0]
        shown = first["type"] != "missing" and not self.has_secrets
        got = f", not {clipped(repr(first['input']), 80)}" if shown else ""
        return Unfit(f"{first['msg']}{got}", first["loc"][1:])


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
    check_size(len(encoded), limit)
    return encoded.decode()


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise _TooLarge(
            f"it is {size / 2**20:.1f} MiB as JSON, over the limit of {limit // 2**20} MiB; "
            "keep the data elsewhere and pass its path or id"
        )


def plain(document: Document) -> Any:
    """A document read without its annotation."""
    value = from_json(document)
    return _untagged(value, lambda secret: secret) if _TAG in document else value


def masked(document: Document) -> Any:
    """A document as plain JSON that is fit to display."""
    value = from_json(document)
    return _untagged(value, lambda _: MASK, repr) if _TAG in document else value


def _tagged(value: Any) -> Any:
    if isinstance(value, SECRETS):
        return {_SECRET: _tagged(value.get_secret_value())}
    if isinstance(value, bytes | bytearray):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_tagged(item) for item in value]
    if (inside := parts(value)) is not None:
        return {key: _tagged(item) for key, item in inside.items()}
    return to_jsonable_python(value)


def _untagged(
    value: Any, reveal: Callable[[Any], Any], binary: Callable[[bytes], Any] = bytes
) -> Any:
    if isinstance(value, list):
        return [_untagged(item, reveal, binary) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_SECRET}:
        return reveal(_untagged(value[_SECRET], reveal, binary))
    if value.keys() == {_BYTES}:
        return binary(base64.b64decode(value[_BYTES]))
    return {key: _untagged(item, reveal, binary) for key, item in value.items()}
