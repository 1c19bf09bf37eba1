"""What is typed for a job's parameter is read as it was meant, or refused with the form to use."""

import inspect
import json
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.cli import kinds
from tests.cli.kinds import Colour, Level, Order, Shift, Span
from treadle import UsageError

pytestmark = pytest.mark.stores("sqlite")
TAKE, FETCH = "tests.cli.kinds:take", "tests.cli.kinds:fetch"
DAY, MORNING = date(2027, 1, 31), datetime(2027, 1, 31, 9, 30)


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("since", "202701310930", MORNING),
        ("since", "20270131093000", MORNING),
        ("since", "2027/1/31 9:30", MORNING),
        ("since", "Jan 31, 2027 9:30 am", MORNING),
        ("aware", "2027-01-31 09:30 utc", MORNING.replace(tzinfo=UTC)),
        ("day", "20270131", DAY),
        ("day", "31 January 2027", DAY),
        ("day", "None", None),
        ("european", "01/02/2027", date(2027, 2, 1)),
        ("days", "20270131", (DAY,)),
        ("days", "[20270131]", (DAY,)),
        ("clock", "0930", time(9, 30)),
        ("clock", "9 PM", time(21)),
        ("names", "['a', \"it's\", 'say \"None\"']", ["a", "it's", 'say "None"']),
        ("names", "('a', 'b')", ["a", "b"]),
        ("names", "007", ["007"]),
        ("either", '["a", "b"]', ["a", "b"]),
        ("text", "['a']", "['a']"),
        ("anything", "51.507350900000001", 51.5073509),
        ("anything", "{'a': True}", {"a": True}),
        ("point", '{"lat": 51.507350900000001}', {"lat": 51.5073509}),
        ("count", "9007199254740993.0", 9007199254740993),
        ("level", "high", Level.HIGH),
        ("sales", '{"20270131": 1.10}', {DAY: Decimal("1.10")}),
        (
            "orders",
            '{"dueOn": 20270131, "colour": " Red", "total": 12345678901234567.89}',
            [Order(dueOn=DAY, colour=Colour.RED, total=Decimal("12345678901234567.89"))],
        ),
        ("shift", '{"starts": 1730, "lasts": "8h"}', Shift(time(17, 30), timedelta(hours=8))),
        ("span", '["20270131", "20270131"]', Span("20270131", DAY)),
        ("stamp", '{"at": 202701310930}', {"at": MORNING}),
    ],
)
def test_a_value_is_read_as_meant(treadle, name, typed, meant):
    treadle("run", TAKE, f"--{name}", typed)
    got = kinds.received.pop()[name]
    assert (got, type(got)) == (meant, type(meant))


def test_args_are_read_as_flags_are(treadle):
    typed = {"colour": "RED", "mode": " Fast", "within": "90m", "day": 20270131, "text": ""}
    treadle("run", TAKE, "--args", f"\ufeff{json.dumps(typed)}")
    got = kinds.received.pop()
    assert [got[name] for name in typed] == [Colour.RED, "fast", timedelta(minutes=90), DAY, ""]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--since", "2027013109"], "could be a timestamp.*2027-01-31T09:30"),
        (["--since", "2027.5"], "could be a timestamp"),
        (["--since", "2027-01-31+02:00"], "write it year first"),
        (["--day", "01/02/2027"], "write it year first"),
        (["--within", "soon"], "give seconds, or as in 30m"),
        (["--clock", "noon"], "write it as 09:30"),
        (["--args", '{"since": 1800000000}'], "could be a timestamp"),
        (["--args", '{"clock": 930}'], "write it as 09:30"),
        (["--args", '{"within": true}'], "not a time or a duration"),
        (["--args", '{"count": 1.00000000000000000001}'], "not a whole number"),
        (["--args", '{"ratio": 1e999}'], "too large for a float"),
        (["--args", '{"count": 1, "count": 2}'], "'count' is there twice"),
        (["--args", '{"count": 1}', "--args", '{"ratio": 2}'], "given twice"),
        (["--sales", '{"20270131": 1, "2027-01-31": 2}'], "keys mean the same"),
        (["--names", "[a, b]"], "is not JSON"),
        (["--names", r"['C:\Users']"], "write each backslash twice"),
        (["--args", r'{"text": "C:\users"}'], "write each backslash twice"),
        (["--names", "a,b"], "one item or several"),
        (["--names", '["a"]', "--names", '["b"]'], r"names\[0\].*valid string"),
        (["--pins", "hunter2,hunter3"], "this value could be one item or several"),
        (["--text", ""], "--text is empty.*--args"),
        (["--no-text"], "only turns a bool off"),
        (["--no-switch=false"], "only turns a bool off"),
        (["--count", "1", "--count", "2"], "given 2 times"),
    ],
)
def test_an_unclear_value_is_refused_with_the_form_to_use(treadle, words, message):
    assert re.search(message, treadle("enqueue", TAKE, *words, status=2).err)


@pytest.mark.parametrize("words", [["--namespace", "staging"], ["--json"], ["--args", "x"]])
def test_a_flag_that_the_command_and_the_job_share_is_never_kept_from_the_job(treadle, words):
    fetch = ["run", FETCH, "--url", "https://shop.example"]
    assert "both the command's option and the job's" in treadle(*fetch, *words, status=2).err
    treadle(*fetch, "--", *words)
    got = kinds.received.pop()
    assert got["url"] == "https://shop.example"
    assert got[words[0][2:]] == [*words, True][1]


def test_a_shared_flag_is_the_commands_once_the_job_has_its_value(treadle, url, namespace, app):
    given = json.dumps({"url": "u", "namespace": "n"})
    place = ["--url", url, "--namespace", namespace]
    job_id = treadle("enqueue", FETCH, "--args", given, *place, store=False).out
    assert app.jobs.get(job_id).status().arguments == json.loads(given)


PIECES = st.sampled_from([
    *"0123456789 -/.:,+[]{}()'\"\\TZMdhe\0\udc80٣²", "2027", "01", "31", "2027-01-31", "Jan", "pm",
    "1e400", "1e9999999999999999999999", "null", "NaN", "true", "RED", '{"dueOn": ', '{"at": ',
    "9" * 5000, "[" * 5000, "'\\" * 20_000, "1h" * 20_000, " " * 40_000,
])  # fmt: skip
TEXTS = st.text() | st.lists(PIECES, max_size=8).map("".join)


@settings(max_examples=600, deadline=timedelta(seconds=10))
@given(TEXTS)
def test_any_text_is_a_duration_or_a_time_or_is_refused(text):
    from treadle.cli.times import date_and_time, time_of_day
    from treadle.model.durations import duration

    for read, kind in [(duration, int | float), (date_and_time, datetime), (time_of_day, time)]:
        with suppress(UsageError):
            assert isinstance(read(text, "--when"), kind)


@given(st.datetimes(datetime(1000, 1, 1)).map(lambda at: at.replace(second=0, microsecond=0)))
@example(datetime(2027, 11, 1, 0, 5))
def test_each_spelling_of_a_time_gives_that_time(at):
    from treadle.cli.times import date_and_time

    forms = ["%Y%m%d%H%M", "%Y%m%dT%H%M%S", "%Y/%m/%d %H:%M", "%d-%b-%Y %I:%M %p", "%B %d, %Y %X"]
    assert {date_and_time(at.strftime(form), "--at") for form in forms} == {at}


@settings(max_examples=1000, deadline=timedelta(seconds=10))
@given(
    st.sampled_from(list(inspect.signature(kinds.take).parameters)),
    st.lists(TEXTS, min_size=1, max_size=2),
)
def test_any_text_is_an_argument_or_is_refused(name, texts):
    from treadle.cli.parameters import Flag, read_arguments

    signature = kinds.take._spec.signature
    flags = [Flag(f"--{name}", text) for text in texts]
    for typed in [(flags, None), ([], f'{{"{name}": {texts[0]}}}')]:
        with suppress(UsageError):
            assert name in read_arguments(signature, *typed)
