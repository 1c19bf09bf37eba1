"""Random histories on all three stores at once, which must agree on everything that they tell.

`TREADLE_TEST_HISTORIES=500` runs more of them, and `TREADLE_TEST_SEED=1000` runs others.
"""

import os
from contextlib import ExitStack, closing
from itertools import count
from random import Random

import pytest

from tests.stores import kit
from tests.stores.kit import ordered, outcome, slots, throttle
from tests.stores.lockstep import Lockstep
from treadle.model.documents import DocumentChange
from treadle.model.exchanges import Cap, Effect, Feedback, ProgressUpdate, Scope, Verdict
from treadle.model.gates import FOREVER, UNLIMITED, Cause
from treadle.model.ids import new_id
from treadle.model.queries import Query, Scan
from treadle.model.records import StoredEvent
from treadle.model.states import FINISHED, RETRYING, Kind, Phase, Protection, Reason, State, passes
from treadle.model.time import DAY, MINUTE, SECOND
from treadle.stores import Store, open_store

HISTORIES = int(os.environ.get("TREADLE_TEST_HISTORIES", "10"))
SEED = int(os.environ.get("TREADLE_TEST_SEED", "0"))
MOVES = 90

STATES = [*State, RETRYING]
HANDED_BACK = ["released", "unstarted", "crashed", "suspected"]
VERDICTS = {
    "prepare": ["prepared"] * 6 + ["skipped", "failed", "snoozed", "expanded", *HANDED_BACK],
    "run": ["succeeded"] * 5 + ["failed", "failed", "skipped", "retry", "snoozed", *HANDED_BACK],
    "lay out": ["expanded"] * 12 + ["failed", "retry", *HANDED_BACK],
    "resume": ["resumed", "extended"] * 4 + HANDED_BACK,
    "gather": ["succeeded", "succeeded", "failed", "failed", "failed", "retry", *HANDED_BACK]
    + ["extended"] * 8,
}
SCOPES = {"any": Scope(kit.NAMES), "picky": Scope(frozenset({"work"}), frozenset({"default"}))}
QUEUES = ["default", "q", "r"]
RESIZED, SHARED, SLOW = "concurrency:resized:1", "shared-concurrency:shared", "throttle:slow"
LINE, BREAKER = "concurrency:line", "breaker:fragile:1"
RESERVERS = [None] * 6 + [*SCOPES, "gone"]


class History:
    """In a `tight` history, workers and queues run out of room. A claim that stops for that reason
    may or may not have looked at the next gate, so only the others compare `limited` events."""

    def __init__(self, seed, store, clock, tight):
        self.random, self.store, self.clock, self.tight = Random(seed), store, clock, tight
        self.numbers = count()
        self.active = {name: [] for name in SCOPES}
        self.jobs = []
        self.verdicts = set()

    def play(self, length=MOVES):
        moves = {
            self.work: 14, self.enqueue: 4, self.wait: 3, self.cancel: 3, self.redrive: 3,
            self.work_on_one_run: 1, self.lose_replies: 1, self.lose_a_worker: 1,
            self.crash_again_and_again: 0.3, self.end_a_run_early: 0.7, self.use_a_block: 1,
            self.wake: 2, self.stop_a_woken_run: 1,
            self.steer: 1, self.change_documents: 2, self.clean_up: 1, self.look_around: 2,
            self.change_many: 1, self.reschedule: 2,
            self.steer_limits: 3, self.line_up: 2,
        }  # fmt: skip
        for name in SCOPES:
            self.register(name)
        for move in [self.enqueue, *self.random.choices([*moves], moves.values(), k=length)]:
            move()
            self.jobs = self.store.find(Query(limit=1000))
            self.store.counts()
            self.store.gates(None, 100)
            self.store.limit_settings(None)
            self.store.first_in_line(LINE)
        self.store.activity()

    # What is made up

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def document(self):
        return f'"é{next(self.numbers)}"'

    def a_while(self):
        """Ragged, because the order of timers that pass at one instant is left open."""
        return self.random.randrange(SECOND, 6 * SECOND)

    def gates(self, priority):
        """A priority has one set of keys, because the order in which sets take turns is open."""
        size = self.pick(1, 1, 2, 3)
        gates = {
            4: [slots(BREAKER, UNLIMITED)],
            3: [slots(RESIZED, size)],
            2: [slots("one"), slots(SHARED, 2)],
            1: [slots(RESIZED, size)],
            0: [slots(SHARED, 2), throttle("bursty", 2, 2 * SECOND)],
            -1: [throttle(SLOW, 1 if self.tight else size, 3 * SECOND)],
        }
        return gates.get(priority, ()) if self.chance(0.8 if priority > 3 else 0.45) else ()

    def fields(self):
        priority = self.pick(4, 3, 2, 1, 1, 0, 0, -1)
        # A throttle has one timer. If its lanes differ in size, a store may go by any of them.
        one_lane = priority == -1 and not self.tight
        return {
            "name": "work" if one_lane else self.pick("work", "work", "other"),
            "queue": "default" if one_lane else self.pick("default", *QUEUES),
            "priority": priority,
            "payload": self.document(),
            "options": self.pick(None, self.document()),
            "kind": self.pick(Kind.JOB, Kind.JOB, Kind.JOB, Kind.WORKFLOW, Kind.WORKFLOW),
            "delay": self.pick(0, 0, 0, 0, self.a_while()),
            "at": self.clock.now + self.a_while() - 2 * SECOND if self.chance(0.1) else None,
            "expires_in": self.pick(None, None, None, self.a_while()),
            "gates": self.gates(priority),
        }

    def new_job(self):
        fields = self.fields()
        trailing = kit.trailing(f"t{fields['priority']}", self.pick(0, 3 * SECOND))
        keys = [kit.idempotent("i", 4 * SECOND), kit.leading("l", 2 * SECOND), trailing, trailing]
        fields["reserved_for"] = self.pick(*RESERVERS) if self.tight else None
        return kit.job(f"j{next(self.numbers)}", unique=self.pick(*[None] * 6, *keys), **fields)

    def new_step(self, position):
        return kit.step(
            *self.random.sample(range(position), self.random.randint(0, min(position, 2))),
            phase=self.pick(Phase.RUN, Phase.RUN, Phase.PREPARE),
            optional=self.chance(0.2),
            ends_run=self.chance(0.2),
            protection=self.pick(*[None] * 4, Protection.ATTEMPT, Protection.ALL),
            **self.fields(),
        )

    def outcome(self, claim):
        lays_out = claim.kind == Kind.WORKFLOW and claim.phase == "run"
        verdict = self.pick(*VERDICTS["lay out" if lays_out else claim.phase])
        if claim.cancelling and claim.phase == "gather" and self.chance(0.6):
            verdict = "cancelled"
        self.verdicts.add(verdict)
        delay, timeout = self.pick(0, self.a_while()), self.pick(None, self.a_while())
        expansion = self.expansion(claim, extends=verdict == "extended")
        text = self.document()
        fields = {
            "succeeded": {"result": text, "payload": claim.parent and text},
            "failed": {"error": text},
            "skipped": {"reason": self.pick(None, "its condition did not hold")},
            "retry": {"error": text, "delay": delay, "failures_by_policy": self.document()},
            "snoozed": {"delay": delay},
            "unstarted": {"delay": delay},
            "prepared": {"payload": text, "delay": delay, "gates": self.gates(claim.priority)},
            "expanded": {"expansion": expansion, "timeout": timeout},
            "resumed": {"timeout": timeout},
            "cancelled": {"reason": claim.cancelling},
            "extended": {"expansion": expansion, "timeout": timeout},
        }
        if not (expansion.steps or expansion.again):
            fields["extended"] |= {"delay": delay, "reason": self.pick(None, Reason.RUN_FAILED)}
        feedback = Feedback(self.pick(*Effect, *[Effect.FAILURE] * 3), self.a_while(), 2)
        feedback = feedback if self.chance(0.6) else None
        return outcome(claim, verdict, feedback=feedback, **fields.get(verdict, {}))

    def expansion(self, claim, extends):
        expansion_id = claim.expansion_id if extends else f"b{next(self.numbers)}"
        earlier = [job for job in self.jobs if job.id.startswith(f"{expansion_id}.")]
        first = len(earlier)
        steps = [self.new_step(first + n) for n in range(self.random.randint(0, 4 - 2 * extends))]
        again = sorted(
            int(job.id.partition(".")[2])
            for job in earlier
            if claim.phase == "resume" and (not passes(job.state, job.optional) or self.chance(0.2))
        )
        return kit.expansion(
            expansion_id, steps, self.document(), first, again=again,
            awaited=self.pick(None, *range(first + len(steps))), watching=self.chance(0.3),
            protects=self.chance(0.3),
        )  # fmt: skip

    def update(self, claim):
        progress, logs = (self.pick(None, self.document()) for _ in range(2))
        events = [("progress", self.document())] * self.pick(0, 1, 2)
        output, size = self.pick(None, self.document()), claim.output_size + self.pick(1, 2, 3)
        return ProgressUpdate(claim.id, claim.token, progress, logs, events, output, size)

    def job_id(self, wanted=lambda job: True):
        """Now and then, that of a job which is not wanted or does not exist."""
        jobs = [job for job in self.jobs if wanted(job) or self.chance(0.03)]
        return self.pick(*jobs).id if jobs else "nobody"

    def take_some(self, worker, share):
        some = [claim for claim in self.active[worker] if self.chance(share)]
        self.active[worker] = [claim for claim in self.active[worker] if claim not in some]
        return some

    # The moves

    def register(self, worker):
        self.store.heartbeat(worker, self.document(), self.a_while())

    def exchange(self, worker, *arguments, root=None):
        free = self.pick(0, 1, 2, 5, 200) if self.tight else self.pick(0, 200, 200, 200)
        order = self.random.sample(QUEUES, self.random.randint(0, 3))
        scope = SCOPES[worker]._replace(root=root, order=tuple(order))
        if self.tight and self.chance(0.3):
            scope = scope._replace(caps=(Cap(frozenset({"work"}), self.pick(1, 2)),))
        self.active[worker] += self.store.exchange(worker, scope, free, *arguments).claims

    def enqueue(self):
        jobs = [self.new_job() for _ in range(self.random.randint(1, 5))]
        for _ in range(self.pick(1, 1, 1, 2)):
            self.pick(self.store.enqueue, self.store.enqueue_promptly)(jobs)

    def work(self):
        worker = self.pick("any", "any", "any", "picky")
        updates = [self.update(claim) for claim in self.active[worker] if self.chance(0.2)]
        self.exchange(worker, list(map(self.outcome, self.take_some(worker, 0.6))), updates)

    def work_on_one_run(self):
        self.exchange("any", root=self.job_id(lambda job: job.pending and not job.parent))

    def lose_replies(self):
        worker = self.pick(*SCOPES)
        self.take_some(worker, 0.4)
        self.exchange(worker, (), (), [claim[:2] for claim in self.active[worker]])

    def lose_a_worker(self):
        worker = self.pick(*SCOPES)
        if self.chance(0.5):
            if self.chance(0.3):
                self.store.mark_stopping(worker)
            self.store.retire(worker, crashed=self.chance(0.5))
        else:
            for other in SCOPES:
                self.store.heartbeat(other, "{}", 1 if other == worker else DAY)
            self.clock.advance(1)
            self.store.rescue(self.pick(None, self.clock.now))
        self.exchange(worker, list(map(self.outcome, self.take_some(worker, 1))))
        self.register(worker)

    def crash_again_and_again(self):
        for _ in range(6):
            self.exchange("any", [outcome(claim, "crashed") for claim in self.take_some("any", 1)])

    def end_a_run_early(self):
        """While its other steps are claimed, which chance alone seldom brings about."""
        run = kit.run(f"j{next(self.numbers)}")
        steps = [kit.step(ends_run=True), kit.step(), kit.step(kind=Kind.WORKFLOW), kit.step(1)]
        layout = kit.expansion(f"b{next(self.numbers)}", steps)
        scope = SCOPES["any"]._replace(root=run.id)
        self.store.enqueue([run])
        claims = self.store.exchange("any", scope, 1).claims
        outcomes = [outcome(claim, "expanded", expansion=layout) for claim in claims]
        claims = self.store.exchange("any", scope, 3, outcomes).claims
        outcomes = [*map(outcome, claims[:1]), *map(self.outcome, claims[1:])]
        self.exchange("any", self.random.sample(outcomes, len(outcomes)))

    def stop_a_woken_run(self):
        """It has steps in every state, and may be protected, which chance seldom brings about."""
        run = kit.run(f"j{next(self.numbers)}")
        steps = [kit.step(protection=self.pick(None, Protection.ATTEMPT)) for _ in range(3)]
        layout = kit.expansion(f"b{next(self.numbers)}", steps, protects=self.chance(0.5))
        scope = SCOPES["any"]._replace(root=run.id)
        self.store.enqueue([run])
        claims = self.store.exchange("any", scope, 1).claims
        outcomes = [outcome(claim, "expanded", expansion=layout) for claim in claims]
        self.active["any"] += self.store.exchange("any", scope, 2, outcomes).claims
        self.store.wake([run.id])
        claims = self.store.exchange("any", scope, 1).claims
        if self.chance(0.5):
            self.store.cancel(run.id, self.document(), Reason.RESTARTED)
        waits = {"expansion": layout._replace(steps=(), first=3), "reason": Reason.RUN_FAILED}
        self.exchange("any", [outcome(claim, "extended", **waits) for claim in claims])

    def use_a_block(self):
        for claim in self.active["any"][:3]:
            holder, gate = f"{claim.id}/{self.pick(1, 2)}", slots("block", self.pick(1, 2, 3))
            self.store.acquire(claim.id, claim.token - self.chance(0.1), gate, holder)
            if self.chance(0.3):
                self.store.release(claim.id, gate.key, holder)

    def wait(self):
        self.clock.advance(MINUTE if self.chance(0.1) else self.a_while() // 2)
        if self.chance(0.5):
            self.store.fire_timers()

    def cancel(self):
        state = self.pick("queued", "queued", "waiting", "running", "scheduled", RETRYING)
        job_id, request = self.job_id(lambda job: job.state == state), self.document()
        reason = self.pick(Reason.REQUESTED, Reason.RESTARTED, "é")
        for _ in range(self.pick(1, 1, 2)):
            self.store.cancel(job_id, request, reason)

    def wake(self):
        self.store.wake(sorted({self.job_id(lambda job: not job.finished_at) for _ in range(3)}))

    def redrive(self):
        states = self.pick(["cancelled"], ["failed", "expired"])
        job_id = self.job_id(lambda job: job.state in states and not job.parent)
        request, restart = self.document(), self.chance(0.3)
        for _ in range(self.pick(1, 1, 2)):
            self.store.redrive(job_id, request, restart=restart)

    def change_many(self):
        ids = [job.id for job in self.jobs if not job.parent and self.chance(0.2)] + ["nobody"]
        self.random.shuffle(ids)
        if self.chance(0.4):
            self.store.cancel_many(ids, self.document(), self.document())
        else:
            self.store.redrive_many(ids, self.document(), restart=self.chance(0.3))

    def reschedule(self):
        state = self.pick("queued", "queued", "waiting", "scheduled", RETRYING, "running")
        job_id = self.job_id(lambda job: job.state == state)
        at = self.clock.now + self.pick(-1, 1, 1) * self.a_while()
        for _ in range(self.pick(1, 1, 2)):
            self.store.reschedule(job_id, at)

    def steer(self):
        self.store.pause_queue("q", self.chance(0.3))
        if self.tight:
            self.store.limit_queue(self.pick("default", "q"), self.pick(None, None, 1, 3))
        self.store.drain(self.pick(None, "other"), self.pick(None, "q"), 1000)
        self.store.queues()

    def change_documents(self):
        kind = self.pick("schedule", "other")
        revisions = {found.name: found.revision for found in self.store.documents(kind, None)}
        changes = [
            DocumentChange(
                kind, name, self.pick(*[revisions.get(name)] * 6, "stale", "*"), self.document(),
                self.document() if self.chance(0.8) else None,
                self.pick(None, self.clock.now + self.a_while()),
                [self.new_job()._replace(unique=None)],
                [StoredEvent("schedule.fired", None, None, name, 0, None, None, self.document())],
                list_name=self.pick(None, "x", "x", "y"),
            )
            for name in self.random.sample("stu", 2)
        ]  # fmt: skip
        if self.chance(0.7):
            changes[1] = changes[1]._replace(
                owner=self.job_id(lambda job: job.phase == "prepare" and job.state != "waiting"),
                token=self.pick(None, None, 1),
                result=self.pick(None, self.document()),
            )
            if changes[1].token:
                changes[1] = changes[1]._replace(deaths=(0, 2))
        for _ in range(self.pick(1, 2)):
            self.store.change_documents(changes, together=self.chance(0.5))
        self.store.documents(kind, ["u", "s"])
        self.store.due_documents(["schedule", "other"], 3 * SECOND, 2)
        self.store.listed_documents(kind, ["y", "x"], 2)

    def line_up(self):
        """Only here, because the order of jobs that join a line in one commit by different ways,
        such as a step and a debounce, is left open."""
        fields = [self.fields() | {"priority": self.pick(5, 6)} for _ in range(self.pick(1, 3))]
        gates = {"gates": [ordered(LINE)]}
        self.store.enqueue([kit.job(f"j{next(self.numbers)}", **x | gates) for x in fields])

    def steer_limits(self):
        target = self.pick("resized:1", "resized:*", "resized:@concurrency", "shared:*", "line:*")
        kit.steer(self.store, target, concurrency=self.pick(None, 1, 2, 4), about=self.document())
        target = self.pick("resized:1", "resized:*", "shared", "slow:*", "line:*", "fragile:1")
        until = self.pick(None, None, 0, FOREVER, *[self.clock.now + self.a_while()] * 3)
        kit.steer(self.store, target, paused_until=until)
        if not self.tight:  # A bucket takes up a new interval when a claim next looks at it.
            rate = self.pick((None, None), (1, SECOND), (2, 7 * SECOND))
            kit.steer(self.store, "slow:*", burst=rate[0], interval=rate[1])
            self.exchange("any")

    def clean_up(self):
        self.store.delete([self.job_id(lambda job: job.state in FINISHED) for _ in range(3)])
        self.store.prune(self.a_while(), self.random.sample(sorted(FINISHED), 3), 1000)
        self.store.trim()
        self.store.catch_up("failed")

    def look_around(self):
        ids = [self.job_id() for _ in range(5)]
        self.store.get([*ids, "nobody"])
        self.store.endings([*ids, "nobody"])
        self.store.get(ids, 4)
        for job in self.store.get(ids):
            for step_id in {None, job.root and job.id}:
                self.store.output(job.root or job.id, 0, 9, step_id=step_id)
                self.store.output(job.root or job.id, 1, 2, step_id=step_id, last=True)
        self.store.ahead(self.job_id(lambda job: job.state == "queued"))
        states = self.random.sample(STATES, 4)
        for run in [job for job in self.jobs if job.expansion_id][:2]:
            self.store.count_steps(run.expansion_id)
            self.store.find_steps(run.expansion_id, states, 2)
        query = Query(
            states=self.pick(None, states), names=self.pick(None, ("work",)),
            queues=self.pick(None, ("q",)), top_level=self.chance(0.5),
            oldest_first=self.chance(0.5), limit=15,
        )  # fmt: skip
        self.store.find(query)
        self.store.scan(Scan(
            query._replace(limit=1000), fields=["payload", "plan", "error"],
            clues=self.pick([], [["é1", "é2"], ["3"]]),
            since=self.pick(None, self.clock.now - MINUTE),
        ))  # fmt: skip
        self.store.scan(Scan(query._replace(limit=1000), fields=["gates", "reason", "options"]))
        self.store.gates([SLOW, RESIZED, "block"], 2)
        self.store.backlogs()
        self.store.activity()
        self.store.activity_by_name(0)
        self.store.longest_waiting("q")
        self.store.last_finished("succeeded", 10_000)
        self.store.ids_starting(ids[0][:2], 10_000)
        self.store.renew(self.pick(*SCOPES, "gone"), DAY)
        self.store.workers()
        self.store.now()


@pytest.fixture
def urls(request, tmp_path):
    kinds = request.config.getoption("stores").split(",")
    if len(kinds) < 2:
        pytest.skip("a comparison needs two stores")
    return {
        kind: f"sqlite:///{tmp_path}/treadle.db"
        if kind == "sqlite"
        else request.getfixturevalue(f"{kind}_server").url
        for kind in kinds
    }


def play(seed, urls):
    clock, tight = kit.Clock(), seed % 2 == 1
    with ExitStack() as stack:
        stores = {
            kind: stack.enter_context(closing(open_store(url, f"t{new_id()}", clock=clock)))
            for kind, url in urls.items()
        }
        history = History(seed, Lockstep(stores, with_limited=not tight), clock, tight)
        try:
            history.play()
        except AssertionError as difference:
            pytest.fail(f"With TREADLE_TEST_SEED={seed}, {difference}", pytrace=False)
    return history


@pytest.mark.timeout(30 * HISTORIES)
def test_the_stores_agree(urls):
    met = set()
    for seed in range(SEED, SEED + HISTORIES):
        history = play(seed, urls)
        met |= history.verdicts | {operation for operation, *_ in history.store.calls}
        met |= {word for event in history.store.events_seen for word in (event.what, event.reason)}
    if "TREADLE_TEST_HISTORIES" not in os.environ:  # A few histories need not meet everything.
        others = {"listen", "watch", "migrate", "transfer", "native", "close"}
        operations = Store.__abstractmethods__ - others
        assert {*operations, *Verdict, *Reason, *Cause, *FINISHED, "limited"} - met == set()
