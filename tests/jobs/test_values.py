import dataclasses
import enum
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import pytest
from dateutil import tz
from django.utils.functional import lazystr
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
)
from typing_extensions import TypedDict

from tests.support.processes import DEEPEST
from treadle import App, InvalidArguments, JobFailed, Retry, UsageError, current


class Colour(enum.Enum):
    RED = 1


class Cat(BaseModel):
    lives: int


class Lion(Cat):
    mane: bool


class Tiger(BaseModel):
    lives: int


class Kitten(BaseModel):
    lives: int
    toys: int = 0


class Dog(BaseModel):
    bark: str


class Aliased(BaseModel):
    user_id: int = Field(alias="userId")
    out: int = Field(serialization_alias="OUT")


class Login(BaseModel):
    model_config = ConfigDict(strict=True)
    user: str
    password: SecretStr
    avatar: bytes
    seen: dict[int, tuple[datetime, Colour]]


class Tree(BaseModel):
    children: list["Tree"] = []
    weight: float = 0


@dataclasses.dataclass
class Point:
    x: int


class Pair(NamedTuple):
    left: int
    right: Decimal


class Row(TypedDict):
    day: date


class Parcel(BaseModel):
    pet: Cat = Field(alias="Pet")
    code: int = Field(0, validation_alias=AliasChoices("zip", AliasPath("codes", "post", 0)))


class Label(TypedDict):
    code: Annotated[int, Field(alias="zip")]


@dataclasses.dataclass
class Guarded:
    def __post_init__(self):
        self.lock = threading.Lock()


def local_text():
    class Local(str): ...

    return Local("a")


PET = {"Pet": {"lives": 1}}
NOW = datetime(2027, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
LOGIN = Login(
    user="u", password=SecretStr("hunter2"), avatar=b"\xff\0", seen={1: (NOW, Colour.RED)}
)
KEPT = [
    (int, 10**40),
    (float, 0.1 + 0.2),
    (float, float("inf")),
    (Decimal, Decimal("1.10")),
    (UUID, UUID(int=7)),
    (datetime, NOW),
    (datetime, datetime(2027, 5, 5, tzinfo=ZoneInfo("Asia/Kathmandu"))),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (bytes, bytes(range(256))),
    (Colour, Colour.RED),
    (set[int], {1, 2}),
    (frozenset[tuple[int, str]], frozenset({(1, "a")})),
    (tuple[int, ...], (1, 2)),
    (deque[int], deque([1])),
    (dict[int, str], {1: "a"}),
    (str, 'nul \0 emoji 🧵 quote " \\u0000'),
    (Path, Path("a/b")),
    (Cat | Dog, Dog(bark="woof")),
    (list[Cat | Dog | None], [Cat(lives=9), None]),
    (Cat | Tiger, Tiger(lives=1)),
    (list[Kitten | Cat], [Cat(lives=1), Kitten(lives=1)]),
    (dict[Colour, tuple[str | Path, ...]], {Colour.RED: ("a", Path("a"))}),
    (dict[tuple[int, int], Literal[Colour.RED]], {(1, 2): Colour.RED}),
    (Sequence[int], (1, 2)),
    (Secret[int], Secret[int](5)),
    (Aliased, Aliased(userId=1, out=2)),
    (SecretStr, SecretStr("hunter2")),
    (dict[str, list[SecretBytes]], {"k": [SecretBytes(b"\xfe")]}),
    (Login, LOGIN),
    (Tree, Tree(children=[Tree()])),
    (Point, Point(1)),
    (Pair, Pair(1, Decimal(2))),
    (Row, {"day": date(2027, 1, 1)}),
    (Literal["a", 1], 1),
    (Any, {"a": [1, 2.5, None, True, 10**30]}),
]


def echo_job(app, annotation, name="echo", **options):
    def echo(value):
        if options and current().attempt == 1:
            raise ConnectionError
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return app.job(echo, name=name, **options)


def test_values_come_back_equal_after_a_retry_and_through_a_workflow(app):
    def send(n, annotation, value):
        echo = echo_job(app, annotation, f"echo{n}", retry=Retry(delay=0))

        def twice(value):
            return echo.step(echo.step(value))

        twice.__annotations__ = {"value": annotation, "return": annotation}
        return app.workflow(twice, name=f"twice{n}").enqueue(value)

    handles = [send(n, *case) for n, case in enumerate(KEPT)]
    with app.worker():
        results = [handle.result(60) for handle in handles]
    assert [(type(x), x) for x in results] == [(type(value), value) for _, value in KEPT]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def cycle():
    items = [1]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (float, float("nan"), "value: NaN"),
        (Tree, Tree(children=[Tree(weight=float("nan"))]), r"value.children\[0\].weight: NaN"),
        (list[Cat], [Lion(lives=1, mane=True)], r"value\[0\]: this Lion would come back as Cat"),
        (dict[str, str], {"k": "\ud800"}, "value.k: .*surrogate"),
        (str, "\udfff", "value: .*surrogate"),
        (Any, cycle(), r"value\[1\]: it contains itself"),
        (Any, {"f": print}, "value.f: a function"),
        (Any, (1, 2), "tuple would come back as list"),
        (Any, {1: 2}, r"value\[1\]: this key"),
        (Any, [NOW], r"value\[0\]: this datetime"),
        (Any, Cat(lives=1), "annotate it as Cat"),
        (Any, SecretStr("x"), "annotate it as SecretStr"),
        (Any, object(), "cannot be stored"),
        (Any, nested(DEEPEST + 1), f"limit of {DEEPEST}"),
        (Point, Point("one"), "value.x"),
        (int, "5", "this str is not the int"),
        (float, Decimal("0.1234567890123456789012"), "this Decimal is not the float"),
        (date, datetime(2027, 1, 1, tzinfo=UTC), "this datetime is not the date"),
        (datetime, "20270102", "a date or a timestamp"),
        (Iterable[int], [1], "pass a list"),
        (int, 1.5, "valid integer"),
        (float, 2**53 + 1, "this int is not the float"),
        (int, 10**5000, "value"),
        (set[int], [1, 1], "repeats"),
        (Cat, {"lives": 1, "mane": True}, "value.mane: Cat has no such field"),
        (list[Cat], [{"lives": "many"}], r"value\[0\].lives: .*'many'"),
        (Parcel, {"Pet": {"lives": 1, "mane": True}}, "value.Pet.mane: Cat has no such field"),
        (Parcel, {**PET, "zip": "00501"}, "value.zip: this str is not the int"),
        (Parcel, {**PET, "codes": {"post": ["00501"]}}, r"value.codes.post\[0\]: this str"),
        (Parcel, {**PET, "codes": {"post": [1], "area": 2}}, "value.codes.area: Parcel has no"),
        (Parcel, {**PET, "zip": 1, "code": 2}, "value.code: the field code is given twice"),
        (Label, {"zip": "00501"}, "value.zip: this str is not the int"),
        (set[int], {"00501"}, "this str is not the int"),
        (frozenset[tuple[int, str]], [("00501", "a")], r"value\[0\]\[0\]: this str"),
        (dict[int, int], {"1": "00501"}, "value.1: this str is not the int"),
        (dict[int, int], {"00501": 1}, "value.00501: this str is not the int"),
        (dict[date, Cat], {"2027-01-01": {"lives": 1, "mane": 1}}, "01.mane: Cat has no such"),
        (list[int], map(str, [1]), r"value\[0\]: this str is not the int"),
        (Secret[int], "00501", "value: this secret is not of the type"),
        (float, Fraction(1, 3), "this Fraction is not the float"),
        (float, numpy.int64(2**53 + 1), "this int is not the float"),
        (timedelta, numpy.timedelta64(5, "ns"), "this timedelta64 is not the timedelta"),
        (Any, {"n": [numpy.int64(1)]}, r"value.n\[0\]: .*numpy.int64"),
        (datetime, pandas.Timestamp("2027-01-01 00:00:00.000000001"), "come back as another time"),
        (datetime, NOW.replace(tzinfo=tz.tzstr("EST5EDT")), "value: its zone, a tzstr, has no"),
        (Guarded, Guarded(), "value.lock: this lock cannot be stored"),
        (dict, defaultdict(lambda: 1), "factory cannot be stored"),
        (str, local_text(), "this Local would come back as str"),
        (str, lazystr("Welcome"), "value: a lazy string .* str"),
        (Any, {"subject": lazystr("Welcome")}, "value.subject: a lazy string"),
        (Any, {"$treadle.with": [1, {"class": "builtins:bool"}]}, "Treadle's own"),
        (Annotated[int, AfterValidator(lambda n: n + 1)], 1, "come back equal"),
        (str, "x" * (16 * 2**20), "limit of 16 MiB"),
    ],
    ids=lambda _: "",
)
def test_what_would_change_is_refused_with_its_path(memory_app, annotation, value, message):
    with pytest.raises(InvalidArguments, match=message):
        echo_job(memory_app, annotation).enqueue(value)
    assert not memory_app.jobs.list().items


def test_values_at_the_limits_pass(memory_app):
    echo = echo_job(memory_app, Any)
    for value in (nested(DEEPEST), "x" * (16 * 2**20 - 2)):
        assert echo.run(value) == value


@pytest.mark.parametrize(
    ("annotation", "value", "parsed"),
    [
        (Aliased, {"userId": 1, "out": 2}, Aliased(userId=1, out=2)),
        (Path, "a/b", Path("a/b")),
        (float, 3, 3.0),
        (Decimal, 0.1, Decimal("0.1")),
        (date, "2027-01-02", date(2027, 1, 2)),
        (list[int], (1, 2), [1, 2]),
        (SecretStr, "s", SecretStr("s")),
        (Parcel, {**PET, "codes": {"post": [501]}}, Parcel(Pet=Cat(lives=1), zip=501)),
        (Label, {"zip": 501}, {"code": 501}),
        (dict[int, int], {"1": 2}, {1: 2}),
        (set[date], ["2027-01-02"], {date(2027, 1, 2)}),
        (RootModel[list[int]], [1], RootModel[list[int]]([1])),
        (list[int], numpy.array([2**60 + 1]), [2**60 + 1]),
        (list[int], iter([numpy.int64(2**60 + 1)]), [2**60 + 1]),
    ],
)
def test_parsing_that_loses_nothing_is_welcome(memory_app, annotation, value, parsed):
    assert echo_job(memory_app, annotation).run(value) == parsed


def test_a_payload_is_parsed_once_though_its_parameters_share_classes(memory_app, monkeypatch):
    @memory_app.job
    def graft(root: Tree, twigs: list[Tree], cat: Cat, other: Cat, note="") -> None: ...

    tree = Tree(children=[Tree(children=[], weight=2)], weight=1)
    given = {"root": tree, "twigs": [tree], "cat": Cat(lives=1), "other": Cat(lives=2)}
    payload, _ = graft._spec.signature.dump(given)
    monkeypatch.delattr("treadle.serialization.signature.from_json")
    assert graft._spec.signature.load(payload) == given


def test_any_json_comes_back_equal():
    echo = echo_job(App("memory://"), Any)
    leaves = st.none() | st.booleans() | st.integers() | st.text()
    leaves |= st.floats(allow_nan=False, allow_infinity=False)
    # Hypothesis also draws texts that it finds in the source, and Treadle's own keys are refused.
    keys = st.text().filter(lambda key: "$treadle." not in key)

    @given(st.recursive(leaves, lambda x: st.lists(x) | st.dictionaries(keys, x)))
    def check(value):
        assert repr(echo.enqueue(value).status().arguments) == repr({"value": value})

    check()


def test_a_result_that_cannot_be_stored_fails_for_good(memory_app):
    @memory_app.job(retry=5)
    def wrong() -> list[Cat]:
        return [Dog(bark="!")]

    status = wrong.execute()
    assert (status.state, status.attempts, status.error.type) == ("failed", 1, "InvalidResult")
    assert "result[0]" in status.error.message


def test_secrets_are_masked_wherever_a_job_is_shown(memory_app):
    echo = echo_job(memory_app, Login)
    handle = echo.enqueue(LOGIN)
    with memory_app.worker():
        assert handle.result(30).password.get_secret_value() == "hunter2"
    shown = [handle.status(), memory_app.jobs.get(handle.id).status(), memory_app.jobs.list()]
    assert "hunter2" not in repr(shown)
    assert shown[1].arguments["value"]["password"] == "**********"
    with pytest.raises(InvalidArguments) as raised:
        echo.enqueue({"user": "u", "password": ["hunter2"]})
    assert "hunter2" not in str(raised.value)


def test_an_annotation_that_cannot_be_stored_is_named(memory_app):
    class Opaque: ...

    with pytest.raises(UsageError, match=r"echo, value: .*Opaque.* cannot be stored"):
        echo_job(memory_app, Opaque).enqueue(Opaque())


def test_stored_jobs_meet_changed_code(url, namespace):
    old, new, fixed = (App(url, namespace) for _ in range(3))

    @old.job(name="feed")
    def _(cat: Cat) -> int: ...

    handle = _.enqueue(Cat(lives=9))

    @new.job(name="feed", retry=3)
    def _(cat: Lion) -> int: ...

    with new.worker(), pytest.raises(JobFailed, match=r"cat\.mane: Field required"):
        handle.result(30)

    @fixed.job(name="feed")
    def _(cat: Cat, meals: int = 2) -> int:
        return cat.lives * meals

    handle.redrive()
    with fixed.worker():
        assert handle.result(30) == 18
    for app in (old, new, fixed):
        app.close()


def test_a_stored_secret_stays_out_of_the_error_when_the_annotation_changes(memory_app):
    handle = echo_job(memory_app, SecretStr).enqueue(SecretStr("hunter2"))
    newer = App("memory://")
    newer._registry.store = memory_app.store
    echo_job(newer, int)
    with newer.worker(), pytest.raises(JobFailed, match="valid integer") as raised:
        handle.result(30)
    assert "hunter2" not in repr(raised.value.error)
