"""Batch jobs: each job is one item, and the function takes a list of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from treadle.jobs.options import JobOptions, Stored
from treadle.jobs.spec import Spec
from treadle.model.states import Kind
from treadle.model.time import Duration, seconds
from treadle.serialization.signature import Signature
from treadle.support.errors import UsageError
from treadle.support.text import check_options, checked_count, counted

MAX_SIZE = 10_000


class BatchOptions(JobOptions, total=False):
    """The options of `App.batch`, which describes each."""

    size: int
    wait: Duration


class ItemSignature(Signature):
    """The signature of `f(items: list[T]) -> list[R]`, read as `f(items: T) -> R`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, name)
        kinds = [parameter.kind for parameter in self.parameters.values()]
        if kinds == [Parameter.KEYWORD_ONLY]:
            raise UsageError(f"{name} is a batch, which gets its list by position; remove the `*`")
        is_one = kinds in ([Parameter.POSITIONAL_OR_KEYWORD], [Parameter.POSITIONAL_ONLY])
        if not (is_one and self.required):
            raise UsageError(
                f"{name} takes ({', '.join(map(str, self.parameters.values()))}), but a batch has "
                "one parameter with no default, the list of items; put all else into each item"
            )
        [self.parameter] = self.required

    def _read_hints(self) -> Mapping[str, Any]:
        whole = super()._read_hints()
        items, results = whole.get(self.parameter, Any), _members(whole.get("return", Any))
        returned = [
            member
            for result in results
            for member in ([result] if result is NoneType else _members(self._item_of(result)))
            if not (isinstance(member, type) and issubclass(member, BaseException))
        ]
        return {self.parameter: self._item_of(items), "return": Union[*returned or [None]]}

    @cached_property
    def may_return_none(self) -> bool:
        """Whether `None` may stand for the whole list of results."""
        return NoneType in _members(super()._read_hints().get("return", Any))

    def _item_of(self, hint: Any) -> Any:
        if hint is not Any and (get_origin(hint) or hint) not in (list, Sequence):
            raise UsageError(
                f"{self._name} is a batch, so it takes a list of items and returns a list of "
                f"results or None; annotate it with list[...] in place of {_shown(hint)}"
            )
        return next(iter(get_args(hint)), Any)


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _shown(hint: Any) -> str:
    if get_origin(hint) is Annotated:
        return "Annotated[...], which belongs on the item inside the list"
    return hint.__name__ if isinstance(hint, type) else str(hint)


class BatchSpec(Spec):
    """`worker/batching.py` gathers its jobs, and `worker/batch_call.py` runs them."""

    is_batch = True
    signature_type = ItemSignature
    signature: ItemSignature
    on_results: Callable[[Sequence[object]], None] | None = None
    """Sees what each call returned. A debugger sets it, as no wrapper sees an item's exception."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        check_options(options, BatchOptions.__annotations__, "a batch")
        others: Any = dict(options)
        self.size = checked_count(others.pop("size", 32), "size")
        self.wait = seconds(others.pop("wait", 0.1), "wait")
        super().__init__(function, Kind.JOB, others)
        if self.size > MAX_SIZE:
            raise UsageError(
                f"{self.name}: size={self.size} is over the limit of {MAX_SIZE:,}; "
                "lower it, or put more work into each item"
            )
        if self.concurrency:
            self.check_concurrency(self.concurrency.limit)

    def check_concurrency(self, limit: int) -> None:
        if limit < self.size:
            raise UsageError(
                f"{self.name}: limits count items, so with concurrency={limit} no call could get "
                f"its size of {self.size}; to allow {counted(limit, 'call')} at once, give "
                f"concurrency={limit * self.size}, or else lower size"
            )

    def placement(self, stored: Stored) -> tuple[str, float | None]:
        """The timeout is the call's, so no item has one of its own."""
        return super().placement({})
