"""Job schedulers: the worker that claims a tick adds the next, at the time that Node would."""

import time
from datetime import datetime
from itertools import product

import pytest

from tests.support.node import Node
from tests.support.waiting import eventually
from treadle.contrib.bullmq.ticks import next_match

pytestmark = pytest.mark.stores("sqlite")

PATTERNS = [
    "0 0 * * 5L", "0 0 9 * * 7", "0 9 * * 7", "30 2 * * *", "30 1 * * *", "*/20 * * * *",
    "*/90 * * * *", "0 0 L * *", "0 0 * * MON#2", "0 0 * * friL", "0 0 */10 * 1", "0 0 13 * 5",
    "5/20 * * * * *", "0 12 ? jan-mar,OCT mon-fri", "0 0 * * 5-7", "0 0 29 2 *", "@weekdays",
    "@minutely", "@yearly", "  15   3 * * *", "* * * *", "0 0 * * */2",
]  # fmt: skip
# Just before the clocks change in Paris and in New York, inside those changes, and a plain time.
TIMES = [
    "2030-03-31T00:10Z", "2030-10-26T23:50Z", "2030-10-27T00:50Z", "2030-10-27T01:10Z",
    "2030-03-10T06:10Z", "2030-11-03T05:10Z", "2030-11-03T05:50Z", "2031-01-31T23:59:59.500Z",
]  # fmt: skip
NODES_NEXT = """
    const next = require('bullmq').defaultRepeatStrategy;
    return cases.map(([pattern, tz, at]) => next(at, tz ? {pattern, tz} : {pattern}))
"""


def differences(node, zones):
    instants = [round(datetime.fromisoformat(x).timestamp() * 1000) for x in TIMES]
    cases = list(product(PATTERNS, zones, instants))
    expected = node(NODES_NEXT, cases=cases)
    return [(x, at) for x, at in zip(cases, expected, strict=True) if next_match(*x) != at]


def test_patterns_fire_when_they_would_in_node(node_process):
    assert differences(node_process, ["UTC", "Europe/Paris", "UTC+5:30"]) == []


@pytest.mark.usefixtures("in_new_york")
def test_a_pattern_with_no_zone_is_in_local_time():
    with Node() as node:
        assert differences(node, [None]) == []


@pytest.mark.parametrize("pattern", ["H * * * *", "H(10-20) * * * *", "H(0-29)/30 * * * *"])
def test_a_random_minute_fires_within_the_hour(pattern):
    assert 0 < next_match(pattern, "UTC", 0) <= 3_600_000


@pytest.fixture
def ticks(app, reports):
    seen = []
    reports.serve("tick")(app.job(name="tick")(lambda n=0: seen.append(n)))
    return seen


def schedule(node, **repeat):
    code = "return (await queue('reports').upsertJobScheduler('s', repeat, template)).id"
    return node(code, repeat=repeat, template={"name": "tick", "data": {"n": 7}})


def delayed(node):
    return node("return (await queue('reports').getDelayed()).map((job) => job.id)")


def test_ticks_go_on_up_to_their_limit(app, node, ticks):
    schedule(node, every=50, limit=3)
    with app.worker():
        eventually(lambda: node("return queue('reports').getCompletedCount()") == 3)
    assert (ticks, delayed(node)) == ([7, 7, 7], [])


@pytest.mark.parametrize("pattern", ["0 0 * * 5L", "0 0 9 * * 7"])
def test_each_tick_of_a_pattern_adds_the_next(app, node, ticks, pattern):
    tick = schedule(node, pattern=pattern, tz="Europe/Paris")
    with app.worker():
        for _ in range(2):
            node("await (await queue('reports').getJob(id)).promote()", id=tick)
            assert node.outcome(tick) == {"result": None}
            [at] = node(NODES_NEXT, cases=[[pattern, "Europe/Paris", int(tick.split(":")[2])]])
            tick = f"repeat:s:{at}"
            assert delayed(node) == [tick]
    assert node("return (await queue('reports').getJobScheduler('s')).iterationCount") == 3


def test_no_tick_is_added_past_the_end_date(app, node, ticks):
    first = next_match("0 0 1 1 *", "UTC", int(time.time() * 1000) + 10**10)
    tick = schedule(node, pattern="0 0 1 1 *", tz="UTC", startDate=first - 1000, endDate=first + 1)
    node("await (await queue('reports').getJob(id)).promote()", id=tick)
    with app.worker():
        assert node.outcome(tick) == {"result": None}
    assert delayed(node) == []


def test_a_pattern_that_only_node_can_read_fails_its_tick(app, node, ticks):
    tick = node("""
        const settings = {repeatStrategy: (now) => now};
        const own = new (require('bullmq').Queue)('reports', {...options(), settings});
        const job = await own.upsertJobScheduler('s', {pattern: 'FREQ=DAILY'}, {name: 'tick'});
        await own.close();
        return job.id""")
    with app.worker():
        assert "custom repeatStrategy runs only in Node" in node.outcome(tick)["failure"]
