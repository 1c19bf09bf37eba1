"""The words that the conformance tests are written in."""

from treadle.model.ids import child_id
from treadle.model.records import (
    Expansion,
    Gate,
    NewJob,
    NewStep,
    Outcome,
    Scope,
    Unique,
    Uniqueness,
    Verdict,
)
from treadle.model.states import Kind, Phase
from treadle.model.time import DAY, SECOND

START = 1_800_000_000 * SECOND
NAMES = frozenset({"work", "other"})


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


def step(*upstreams, phase=Phase.RUN, optional=False, ends_run=False, **fields):
    return NewStep(job("", **fields), "", phase, upstreams, optional, ends_run)


def expansion(brood, steps, plan='"plan"'):
    """The steps get the ids `brood.0`, `brood.1` and so on, and the names `s0`, `s1`."""
    placed = [
        new._replace(job=new.job._replace(id=child_id(brood, position)), step=f"s{position}")
        for position, new in enumerate(steps)
    ]
    return Expansion(brood, plan, placed)


def slots(key, size=1):
    return Gate(key, size)


def throttle(key, burst=1, interval=SECOND):
    return Gate(key, burst, interval)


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
    return Outcome(claim.id, claim.token, Verdict(verdict), **fields)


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


def told(facts, job_id):
    """What the facts say of one job. `limited` is left out, as it is only a hint."""
    return [fact.what for fact in facts if fact.job_id == job_id and fact.what != "limited"]


def trim_all(store):
    for _ in range(1000):
        if not store.trim():
            return
    raise AssertionError("trim never says that it is done")


class Log:
    """The store's events from the moment that this is made."""

    def __init__(self, store):
        self._store = store
        _, self._cursor = store.events(None, 1)

    def read(self):
        """The facts since the last call."""
        facts = []
        while True:
            page, self._cursor = self._store.events(self._cursor, 1000)
            if not page:
                return facts
            facts += [logged.fact for logged in page]


class Worker:
    """A registered worker that runs nothing, and reports what the test tells it to."""

    def __init__(self, store, id="w", names=NAMES, queues=None, root=None, lease=3650 * DAY):
        self.store, self.id = store, id
        self.scope = Scope(frozenset(names), queues and frozenset(queues), root)
        store.heartbeat(id, "{}", lease)

    def exchange(self, free=0, outcomes=(), notes=(), held=None):
        """Exchange until the store has no more to do now, and return the sum of its answers."""
        answer = self.store.exchange(self.id, self.scope, free, outcomes, notes, held)
        claims, facts, revoked = list(answer.claims), list(answer.facts), list(answer.revoked)
        for _ in range(1000):
            if answer.wake_in != 0 or (free and len(claims) == free):
                assert len(claims) <= free
                return answer._replace(claims=claims, facts=facts, revoked=revoked)
            answer = self.store.exchange(self.id, self.scope, free - len(claims))
            claims += answer.claims
            facts += answer.facts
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
        return self.exchange(0, [outcome(claim, verdict, **fields)]).facts

    def finish(self, new, verdict=Verdict.SUCCEEDED, **fields):
        return self.report(self.start(new), verdict, **fields)

    def expand(self, claim, brood, *steps, **fields):
        return self.report(claim, Verdict.EXPANDED, expansion=expansion(brood, steps), **fields)

    def lay_out(self, *steps, timeout=None, **fields):
        """Start the run `r` with these steps, which are `b.0`, `b.1` and so on."""
        return self.expand(self.start(run("r", **fields)), "b", *steps, timeout=timeout)

    def work_off(self, free=1):
        """Succeed at everything that can be claimed, and return the ids in order."""
        order, claims = [], []
        while claims := self.exchange(free, [outcome(claim) for claim in claims]).claims:
            order += ids(claims)
        return order
