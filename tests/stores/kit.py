"""The words that the conformance tests are written in."""

import json

from treadle.model.exchanges import ClaimOutcome, Scope, Verdict
from treadle.model.ids import step_id
from treadle.model.records import Expansion, Gate, LimitChange, NewJob, NewStep, Unique, Uniqueness
from treadle.model.states import Kind, Phase
from treadle.model.time import DAY, SECOND

START = 1_800_000_000 * SECOND
NAMES = frozenset({"work", "other"})


BARE_EXCHANGE = json.dumps({
    "worker": "w", "names": {"work": None}, "served": None, "free": 1, "outcomes": [],
    "updates": [], "first_call": 1, "this_call": 1,
})  # fmt: skip
"""The arguments with which PostgreSQL's own functions claim one job for the worker `w`."""


class Clock:
    def __init__(self):
        self.now = START

    def __call__(self):
        return self.now

    def advance(self, micros):
        self.now += micros


def job(id, name="work", queue="default", priority=0, payload="{}", **fields):
    return NewJob(id, name, queue, priority, payload, **fields)


def run(id, **fields):
    return job(id, kind=Kind.WORKFLOW, **fields)


def step(*upstreams, phase=Phase.RUN, optional=False, ends_run=False, protection=None, **fields):
    return NewStep(job("", **fields), "", phase, upstreams, optional, ends_run, protection)


def expansion(expansion_id, steps, plan='"plan"', first=0, **fields):
    """In the expansion `b`, the steps get the ids `b.0`, `b.1` and the names `s0`, `s1`."""
    placed = [
        new._replace(job=new.job._replace(id=step_id(expansion_id, position)), step=f"s{position}")
        for position, new in enumerate(steps, first)
    ]
    return Expansion(expansion_id, plan, placed, first, **fields)


def slots(key, size=1):
    return Gate(key, size)


def throttle(key, burst=1, interval=SECOND):
    return Gate(key, burst, interval)


def ordered(key):
    return Gate(key, 1, ordered=True)


def steer(store, target, **fields):
    return store.set_limits([LimitChange(target, fields)])


def idempotent(key="key", window=10 * SECOND):
    return Unique(key, Uniqueness.IDEMPOTENT, window)


def leading(key="key", window=10 * SECOND):
    return Unique(key, Uniqueness.LEADING, window)


def trailing(key="key", window=0):
    return Unique(key, Uniqueness.TRAILING, window)


def outcome(claim, verdict=Verdict.SUCCEEDED, **fields):
    if verdict == Verdict.SUCCEEDED:
        fields.setdefault("result", "null")
    if verdict in (Verdict.FAILED, Verdict.RETRY):
        fields.setdefault("error", '"error"')
    return ClaimOutcome(claim.id, claim.token, Verdict(verdict), **fields)


def ids(things):
    return [thing.id for thing in things]


def record(store, job_id):
    [found] = store.get([job_id])
    return found


def states(store, *job_ids):
    """The states of the jobs, with spaces between."""
    return " ".join(found.state for found in store.get(job_ids))


def counts(store):
    return {(count.queue, count.name, count.state): count.jobs for count in store.counts()}


def told(events, job_id):
    """What the events say of one job. `limited` is left out, as it is only a hint."""
    return [event.what for event in events if event.job_id == job_id and event.what != "limited"]


def trim_all(store, cursors=()):
    for _ in range(1000):
        if not store.trim(cursors):
            return
    raise AssertionError("trim never says that it is done")


class Log:
    """The store's events from the moment that this is made."""

    def __init__(self, store):
        self._store = store
        _, self._cursor = store.events(None, 1)

    def read(self):
        """The events since the last call."""
        events = []
        while True:
            page, self._cursor = self._store.events(self._cursor, 1000)
            if not page:
                return events
            events += [logged.event for logged in page]


class Worker:
    """A registered worker that runs nothing, and reports what the test tells it to."""

    def __init__(self, store, id="w", names=NAMES, queues=None, root=None, lease=3650 * DAY):
        self.store, self.id = store, id
        self.scope = Scope(frozenset(names), queues and frozenset(queues), root)
        store.heartbeat(id, "{}", lease)

    def exchange(self, free=0, outcomes=(), updates=(), active=None):
        """Exchange until the store has no more to do now, and return the sum of its answers."""
        answer = self.store.exchange(self.id, self.scope, free, outcomes, updates, active)
        claims, events, revoked = list(answer.claims), list(answer.events), list(answer.revoked)
        for _ in range(1000):
            self.scope = self.scope.after(answer.claims)
            if answer.wake_in != 0 or (free and len(claims) == free):
                assert len(claims) <= free
                return answer._replace(claims=claims, events=events, revoked=revoked)
            answer = self.store.exchange(self.id, self.scope, free - len(claims))
            claims += answer.claims
            events += answer.events
        raise AssertionError("the store always has more to do, so a worker would spin")

    def claim(self, free=100):
        return self.exchange(free).claims

    def take(self, job_id):
        """Claim the next job, which must be this one."""
        claims = self.claim(1)
        assert ids(claims) == [job_id]
        return claims[0]

    def start(self, new):
        self.store.enqueue([new])
        return self.take(new.id)

    def report(self, claim, verdict=Verdict.SUCCEEDED, **fields):
        return self.exchange(0, [outcome(claim, verdict, **fields)]).events

    def finish(self, new, verdict=Verdict.SUCCEEDED, **fields):
        return self.report(self.start(new), verdict, **fields)

    def expand(self, claim, expansion_id, *steps, **fields):
        return self.report(
            claim, Verdict.EXPANDED, expansion=expansion(expansion_id, steps), **fields
        )

    def extend(self, claim, *steps, timeout=None, delay=0, reason=None, **fields):
        first = record(self.store, claim.id).size
        more = expansion(claim.expansion_id or "b", steps, first=first, **fields)
        return self.report(
            claim, Verdict.EXTENDED, expansion=more, timeout=timeout, delay=delay, reason=reason
        )

    def lay_out(self, *steps, timeout=None, **fields):
        """Start the run `r` with these steps, which are `b.0`, `b.1` and so on."""
        return self.expand(self.start(run("r", **fields)), "b", *steps, timeout=timeout)

    def work_off(self, free=1):
        """Succeed at everything that can be claimed, and return the ids in order."""
        order, claims = [], []
        while claims := self.exchange(free, [outcome(claim) for claim in claims]).claims:
            order += ids(claims)
        return order
