"""The comparison in C never accepts what the careful one would refuse or have to put right."""

import dataclasses
import enum
import gc
import math
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import numpy
import pytest
from pydantic import AfterValidator, BaseModel, PrivateAttr, Strict, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from tests.support.observing import Slug, seen
from tests.support.processes import DEEPEST
from treadle import InvalidArguments
from treadle.serialization import comparison
from treadle.serialization.codec import Codec
from treadle.serialization.comparison import Comparison
from treadle.serialization.likeness import alike, all_alike
from treadle.serialization.values import Unfit


class Level(enum.IntEnum):
    LOW = 1


class Model(BaseModel, extra="allow"):
    part: Any
    other: Any = 1


class Submodel(Model): ...


class Private(Model):
    _note: int = PrivateAttr(1)


@dataclasses.dataclass
class Data:
    part: Any


@dataclasses.dataclass(slots=True)
class Slotted:
    part: Any


class Single(NamedTuple):
    part: Any


class Row(TypedDict):
    a: Any
    b: float


def with_state(value):
    vars(value)["state"] = 1
    return value


NOON = datetime(2027, 1, 2, 12)
# The members of a group are easily taken for one another.
PLAIN_LEAVES = [
    [1, 1.0, True, Level.LOW, Decimal(1), numpy.float64(1)],
    [0.0, -0.0, 0, False, None],
    [2.5, math.nan, math.inf, -math.nan],
    ["a", Slug("a"), b"a", "é" * 40_000, '"$treadle.bytes'],
    [2**70, float(2**70)],
]
LEAVES = [
    *PLAIN_LEAVES,
    [bytes(8), bytearray(8), numpy.zeros(1), numpy.zeros(1, int)],
    [Decimal("1.0"), Decimal("1.00"), Decimal("NaN")],
    [NOON, NOON.replace(fold=1), NOON.replace(tzinfo=UTC), date(2027, 1, 2)],
    [UUID(int=1), UUID(int=2), timedelta(1)],
]
PLAIN_HOLDERS = [
    [lambda x: [x], lambda x: (x,), Single, lambda x: [x, None]],
    [lambda x: {"a": x, "b": 1.0}, lambda x: {"b": 1.0, "a": x}, lambda x: {Slug("a"): x, "b": 1.0},
     lambda x: OrderedDict(a=x, b=1.0), lambda x: {"a": x, "b": 1}],
]  # fmt: skip
HOLDERS = [
    *PLAIN_HOLDERS,
    [lambda x: {1: x}, lambda x: {True: x}, lambda x: {1.0: x}],
    [lambda x: Model(part=x, other=1), lambda x: Model(part=x), lambda x: Submodel(part=x, other=1),
     lambda x: Model(part=x, other=1, more=x), lambda x: Private(part=x, other=1),
     lambda x: with_state(Model(part=x, other=1))],
    [Data, Slotted, lambda x: with_state(Data(x))],
]  # fmt: skip


def twins(random, depth, leaves=LEAVES, holders=HOLDERS):
    """Two values that are the same or very nearly so."""

    def pick(groups):
        group = random.choice(groups)
        one = group[0] if random.random() < 0.6 else random.choice(group)
        return one, one if random.random() < 0.85 else random.choice(group)

    if not depth:
        return pick(leaves)
    if random.random() < 0.3:
        pairs = [twins(random, depth - 1, leaves, holders) for _ in range(random.randint(1, 3))]
        return map(list, zip(*pairs, strict=True))
    parts = twins(random, depth - 1, leaves, holders)
    return [hold(part) for hold, part in zip(pick(holders), parts, strict=True)]


def is_flawless(sent, back):
    try:
        return not Comparison({}).details(sent, back)
    except Unfit:
        return False


@pytest.fixture
def careful(monkeypatch):
    monkeypatch.setattr(comparison, "all_alike", lambda *_: False)


@pytest.mark.usefixtures("careful")
def test_the_quick_comparison_accepts_nothing_that_the_careful_one_objects_to():
    random, accepted = Random(18), 0
    for _ in range(10_000):
        sent, back = twins(random, random.randint(0, 3))
        if alike(sent, back) or all_alike([sent], [back], 0):
            assert is_flawless(sent, back), (sent, back)
            accepted += 1
    assert 3000 < accepted < 7000


@pytest.mark.parametrize("annotation", [Any, dict[str, Any], list[int | float | str], Row])
def test_a_value_that_is_written_as_given_has_the_document_that_it_would_have_anyway(annotation):
    def outcome(codec, value):
        try:
            document, valid = codec.dump(value)
        except Unfit as unfit:
            return str(unfit)
        return document, seen(valid), seen(codec.load(document))

    random, quick, careful = Random(18), Codec(annotation), Codec(annotation)
    careful._written_as_given, stored = frozenset(), 0
    leaves = [[x for x in group if len(str(x)) < 100] for group in PLAIN_LEAVES]
    for _ in range(1000):
        value, _ = twins(random, random.randint(1, 2), leaves, PLAIN_HOLDERS)
        found = outcome(quick, value)
        assert found == outcome(careful, value)
        stored += isinstance(found, tuple)
    assert stored > 100


@pytest.mark.parametrize("hold", [lambda x: [x], lambda x: {"a": x}])
def test_the_limit_on_nesting_holds_inside_a_long_list(memory_app, hold):
    @memory_app.job
    def take(models: list[Model]) -> None: ...

    value = 0
    for _ in range(DEEPEST - 2):
        value = hold(value)
    take.bind([Model(part=value, other=1)] * 20)
    with pytest.raises(InvalidArguments, match=f"limit of {DEEPEST}"):
        take.bind([Model(part=hold(value), other=1)] * 20)


def test_a_long_list_of_models_is_not_walked_in_python(monkeypatch):
    looks, details = [], Comparison.details
    monkeypatch.setattr(Comparison, "details", lambda *args: looks.append(1) or details(*args))
    Codec(list[Model]).dump([Model(part=[n, {"a": n / 2}], other=None) for n in range(100)])
    assert len(looks) == 1


@pytest.mark.parametrize(
    "annotation",
    [
        Any,
        dict[int, Any],
        dict[bool, list[Any]],
        dict[float, Any] | None,
        tuple[float, Any],
        Row,
        Annotated[tuple[Any, Any], Strict()],
    ],
)
def test_a_document_with_untyped_parts_is_read_as_pydantic_reads_json(annotation):
    def outcome(read, document):
        try:
            return seen(read(document))
        except (Unfit, ValidationError):
            return "refused"

    parts = ["1", "1.0", "-0.0", '"1"', '"Infinity"', "true", "null", "[1]", "1e400", "1" * 30]
    forms = ["%s", "[%s,%s]", '{"1":%s}', '{"true":[%s]}', '{"1.5":%s}', '{"b":%s,"a":%s}']
    codec, adapter = Codec(annotation), TypeAdapter(annotation)
    documents = [form.replace("%s", part) for form in forms for part in parts]
    found = [outcome(codec.load, document) for document in documents]
    assert found == [outcome(adapter.validate_json, document) for document in documents]
    assert len(set(found)) > 3


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_by_a_large_value_that_fails(memory_app, enabled):
    collecting = []

    def refuse_the_second(lines):
        collecting.append(gc.isenabled())
        assert len(collecting) == 1
        return lines

    @memory_app.job
    def take(lines: Annotated[list[str], AfterValidator(refuse_the_second)]) -> None: ...

    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(InvalidArguments):
            take.bind(["a line"] * 10_000)
        assert (collecting[:2], gc.isenabled()) == ([enabled, False], enabled)
    finally:
        gc.enable()
