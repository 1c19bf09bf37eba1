import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from treadle import UsageError

CASES = json.loads((Path(__file__).parent / "cases.json").read_text())
MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["why"])
def test_cases(case):
    if case.get("error"):
        with pytest.raises(UsageError):
            treadle.cron.upcoming(case["cron"])
        return
    after, expected = datetime.fromisoformat(case["after"]), case["next"]
    found = treadle.cron.upcoming(
        case["cron"], timezone=case["tz"], after=after, count=len(expected)
    )
    assert found == [datetime.fromisoformat(instant) for instant in expected]


@pytest.mark.parametrize(
    ("typed", "zone", "clean"),
    [
        ("0 9 * * Monday-Friday", " europe/paris ", "0 9 * * 1-5"),
        ("0 9 * * sat-sun", "Europe/Paris", "0 9 * * 0,6"),
        ("0, 30 9 1 March ?", "EUROPE/PARIS", "0,30 9 1 3 *"),
        (" @Daily\n", ZoneInfo("Europe/Paris"), "0 0 * * *"),
        ("0 0 lw * *", "Europe/Paris", "0 0 LW * *"),
    ],
)
def test_spellings_agree(typed, zone, clean):
    upcoming = treadle.cron.upcoming
    assert upcoming(typed, timezone=zone) == upcoming(clean, timezone="Europe/Paris")


@pytest.mark.parametrize(
    ("expression", "zone", "message"),
    [
        ("*/0 * * * *", "UTC", r"minute field '\*/0'"),
        ("*/90 * * * *", "UTC", r"minute field '\*/90'"),
        ("0 0 30 2 *", "UTC", "day-of-month field '30'"),
        ("0 0 * 13 *", "UTC", "month field '13'"),
        ("61 0 0 * * *", "UTC", "second field '61'"),
        ("* * * *", "UTC", "4 fields"),
        ("* * * * *", "Europe/Pariss", "Did you mean 'Europe/Paris'"),
        ("* * * * *", "../../etc/passwd", "not an IANA zone"),
    ],
)
def test_a_bad_schedule_is_refused_when_declared(memory_app, expression, zone, message):
    with pytest.raises(UsageError, match=message):
        memory_app.cron(expression, timezone=zone)


CHANGES = [
    ("America/New_York", "2027-03-14T07:00Z"),
    ("America/New_York", "2027-11-07T06:00Z"),
    ("Europe/Nicosia", "2027-03-28T01:00Z"),
    ("Europe/Nicosia", "2027-10-31T01:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
    ("America/Santiago", "2025-09-07T04:00Z"),
    ("America/Santiago", "2025-04-06T03:00Z"),
    ("Antarctica/Troll", "2027-03-28T01:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
]


def field(size, likely):
    """A field's text, and the values that it stands for."""
    steps = st.integers(1, size // 2).map(lambda step: (f"*/{step}", set(range(0, size, step))))
    lists = st.sets(st.sampled_from(likely), min_size=1, max_size=3)
    return steps | lists.map(lambda values: (",".join(map(str, values)), values))


def minute_by_minute(minutes, hours, zone, start, end):
    """What a daemon does that wakes each minute and reads the wall clock."""
    follows_clock = "*" in minutes[0] + hours[0]

    def matches(wall):
        return wall.minute in minutes[1] and wall.hour in hours[1]

    now = start - timedelta(hours=4)
    latest = now.astimezone(zone).replace(tzinfo=None)
    while (now := now + MINUTE) <= end:
        wall = now.astimezone(zone).replace(tzinfo=None)
        passed = [latest + MINUTE * n for n in range(1, (wall - latest) // MINUTE + 1)]
        due = [wall] if follows_clock or len(passed) > 181 else passed
        latest = max(latest, wall)
        if now > start and any(map(matches, due)):
            yield now


@settings(max_examples=300)
@given(
    field(60, [0, 15, 30, 45, 59]),
    field(24, [0, 1, 2, 3, 4, 23]),
    st.sampled_from(CHANGES),
    st.integers(-240, 120),
    st.booleans(),
)
def test_agrees_with_a_minute_by_minute_model(minutes, hours, change, offset, with_seconds):
    start = datetime.fromisoformat(change[1]).astimezone(UTC) + MINUTE * offset
    end = start + timedelta(hours=8)
    expected = list(minute_by_minute(minutes, hours, ZoneInfo(change[0]), start, end))
    expression = f"{'0 ' * with_seconds}{minutes[0]} {hours[0]} * * *"
    *found, following = treadle.cron.upcoming(
        expression, timezone=change[0], after=start, count=len(expected) + 1
    )
    assert found == expected
    assert following > end
