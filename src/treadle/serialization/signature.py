"""A function's parameters and result, and its arguments as one JSON object by name."""

import inspect
import typing
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from inspect import Parameter
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json

from treadle.model.records import Document
from treadle.serialization.codec import MAX_VALUE, Codec, codec_for
from treadle.serialization.schemas import Reader, object_reader
from treadle.serialization.tags import has_tags
from treadle.serialization.values import Unfit
from treadle.support.errors import InvalidArguments, InvalidResult, UsageError
from treadle.support.functions import signature_of
from treadle.support.garbage import LARGE, uncollected
from treadle.support.text import suggestion

Arguments: TypeAlias = dict[str, Any]
"""By parameter name: those that were given, without defaults."""

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class AsCalled(dict[str, Any]):
    """The arguments of a decorated function, and how many the caller gave by position.

    A function cannot tell `square(5)` from `square(n=5)`, but a decorator that reads `args` can.
    """

    def __init__(self, arguments: Arguments, positional: int) -> None:
        super().__init__(arguments)
        self.positional = positional


class Signature:
    """Annotations are read on first use, so they may name classes that are defined later."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        self._signature = signature_of(function)
        self._local_names = _enclosing_locals(function, self._signature)
        self._decorated = hasattr(function, "__wrapped__") or hasattr(function, "__signature__")
        self.parameters = self._signature.parameters
        self.fixed_hints: dict[str, Any] = {}
        """The types of parameters that Treadle fills itself, whatever their annotations."""
        everything = self.parameters.values()
        for parameter in everything:
            if isinstance(parameter.default, FieldInfo):
                raise UsageError(
                    f"{name}: the function would receive {parameter.name}=Field(...) itself; "
                    f"write {parameter.name}: Annotated[type, Field(...)] = default"
                )
        self._by_keyword = all(parameter.kind in _NAMED for parameter in everything)
        self._positional = [p.name for p in everything if p.kind in _POSITIONAL]
        self.required = frozenset(
            p.name for p in everything if p.default is Parameter.empty and p.kind not in _VARIADIC
        )
        self._complete_counts = frozenset(
            count
            for count in range(len(self._positional) + 1)
            if self.required.issubset(self._positional[:count])
        )
        """The numbers of positional arguments that make a whole call."""

    @cached_property
    def _hints(self) -> Mapping[str, Any]:
        return self._read_hints()

    def _read_hints(self) -> Mapping[str, Any]:
        try:
            return typing.get_type_hints(self._function, None, self._local_names, True)
        except NameError as error:
            raise UsageError(
                f"an annotation of {self._name} cannot be read: {error}; Treadle needs it at run "
                "time, so import it outside `if TYPE_CHECKING`"
            ) from None

    @cached_property
    def codecs(self) -> Mapping[str, Codec]:
        def annotation(parameter: Parameter) -> Any:
            hint = self.fixed_hints.get(parameter.name) or self._hints.get(parameter.name, Any)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                return tuple[hint, ...]  # type: ignore[valid-type]
            return dict[str, hint] if parameter.kind is Parameter.VAR_KEYWORD else hint  # type: ignore[valid-type]

        return {name: self._codec(name, annotation(p)) for name, p in self.parameters.items()}

    @cached_property
    def result(self) -> Codec:
        hint = self._hints.get("return", Any)
        return self._codec("its result", None if hint in (typing.NoReturn, typing.Never) else hint)

    def _codec(self, what: str, annotation: Any) -> Codec:
        try:
            return codec_for(annotation)
        except UsageError as error:
            raise UsageError(f"{self._name}, {what}: {error}") from None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if not kwargs and len(args) in self._complete_counts:
            given = dict(zip(self._positional, args))  # noqa: B905 - a keyword would double its cost
        else:
            given = self._by_name(args, kwargs)
        return AsCalled(given, len(args)) if self._decorated else given

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if self._by_keyword:
            given = dict(zip(self._positional, args, strict=False), **kwargs)
            all_placed = len(given) == len(args) + len(kwargs)
            if all_placed and self.required <= given.keys() <= self.parameters.keys():
                return given
            self.check_names(kwargs)
        try:
            return dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise InvalidArguments(f"{self._name}{self._signature}: {error}") from None

    def check_names(self, names: Mapping[str, object]) -> None:
        for name in names:
            if name not in self.parameters:
                raise InvalidArguments(
                    f"{self._name} has no parameter {name!r}. {suggestion(name, self.parameters)}"
                )

    def check_complete(self, arguments: Mapping[str, object]) -> None:
        self.check_names(arguments)
        if missing := sorted(self.required - arguments.keys()):
            raise InvalidArguments(f"{self._name} needs a value for {', '.join(missing)}")

    def dump(self, arguments: Arguments, limit: int = MAX_VALUE) -> tuple[Document, Arguments]:
        """The payload, and the arguments as validated."""
        codecs, members = self.codecs, []
        valid = AsCalled({}, arguments.positional) if type(arguments) is AsCalled else {}
        for name, value in arguments.items():
            try:
                document, valid[name] = codecs[name].dump(value, limit)
            except Unfit as unfit:
                raise self.refusal(unfit.within(name)) from None
            members.append(f'"{name}":{document}')
        return f"{{{','.join(members)}}}", valid

    def load(self, payload: Document, *, partial: bool = False) -> Arguments:
        """The arguments in a payload, checked against today's parameters."""
        arguments = (
            uncollected(self._load, payload) if len(payload) > LARGE else self._load(payload)
        )
        if not (len(arguments) == len(self.codecs) or partial or self.required <= arguments.keys()):
            self.check_complete(arguments)
        return arguments

    @cached_property
    def _reader(self) -> Reader | None:
        """What reads a whole payload at once. It gives arguments in the order of the parameters, so
        it cannot be used under a decorator, which must see them in the caller's order."""
        if self._decorated and len(self.parameters) > 1:
            return None
        return _reader_for(tuple(self.codecs.items()))

    def _load(self, document: Document) -> Arguments:
        if (read := self._reader) and not has_tags(document):
            try:
                return read(document)  # type: ignore[no-any-return]
            except Exception:  # The codec of the argument at fault will say what is wrong.
                pass
        arguments: Arguments = from_json(document)
        self.check_names(arguments)
        for name, value in arguments.items():
            codec = self.codecs[name]
            try:
                if not codec.trusts(value):
                    arguments[name] = codec.load(to_json(value).decode())
            except Unfit as unfit:
                raise self.refusal(unfit.within(name)) from None
        return arguments

    def refusal(self, unfit: Unfit) -> InvalidArguments:
        return InvalidArguments(f"{self._name}: argument {unfit}")

    def dump_result(self, value: object, limit: int = MAX_VALUE) -> Document:
        try:
            return self.result.dump(value, limit)[0]
        except Unfit as unfit:
            raise InvalidResult(f"{self._name}: {unfit.within('result')}") from None

    def with_defaults(self, arguments: Arguments) -> Arguments:
        bound = inspect.BoundArguments(self._signature, dict(arguments))
        bound.apply_defaults()
        return bound.arguments

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        if self._by_keyword and not isinstance(arguments, AsCalled):
            return function(**arguments)
        args, kwargs = self.spread(arguments)
        return function(*args, **kwargs)

    def spread(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        """The `args` and `kwargs` of the call as it was made, as far as today's parameters allow.

        Where that is not known, all that can go by position do.
        """
        kwargs = dict(arguments)
        count = arguments.positional if isinstance(arguments, AsCalled) else len(self._positional)
        more_args, more_kwargs = (), {}
        for position, (name, parameter) in enumerate(self.parameters.items()):
            if parameter.kind is Parameter.VAR_KEYWORD:
                more_kwargs = kwargs.pop(name, {})
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                more_args = kwargs.pop(name, ())
                count = position if more_args else count
            elif parameter.kind is Parameter.POSITIONAL_ONLY and name in kwargs:
                count = max(count, position + 1)
        args = [
            kwargs.pop(name, self.parameters[name].default) for name in self._positional[:count]
        ]
        return [*args, *more_args], kwargs | more_kwargs

    @cached_property
    def model(self) -> type[BaseModel]:
        defaults = self.with_defaults(dict.fromkeys(self.required, ...))
        fields: dict[str, Any] = {}
        for name, codec in self.codecs.items():
            # pydantic keeps some names for itself; those parameters get an alias.
            reserved = name.startswith(("_", "model_config", "model_dump", "model_validate"))
            default = Field(defaults[name], alias=name) if reserved else defaults[name]
            fields[f"field_{name}" if reserved else name] = (codec.annotation, default)
        title = "".join(word.title() for word in self._function.__name__.split("_")) + "Input"
        with warnings.catch_warnings(action="ignore"):
            return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)


@lru_cache(maxsize=512)
def _reader_for(codecs: tuple[tuple[str, Codec], ...]) -> Reader | None:
    return object_reader({name: codec.schema for name, codec in codecs})


def _enclosing_locals(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """For a function defined inside others, their names, which its string annotations may use."""
    scope, nested, _ = getattr(function, "__qualname__", "").rpartition(".<locals>")
    names: dict[str, Any] = {}
    hints = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    if not any(isinstance(hint, str) for hint in hints):
        return names
    frame = inspect.currentframe()
    while nested and frame:
        if f"{scope}.".startswith(f"{frame.f_code.co_qualname}."):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names
