"""Run by a process that has the code of format 1. It imports nothing from this checkout."""

import json
import os
import sys
from contextlib import suppress

from treadle import App

app = App()


@app.job(name="double")
def double(n: int, offset: int = 0) -> int:
    return 2 * n + offset


def writes():
    """Use the store, wait for a line of input, and print which writes are then acknowledged."""
    keyed = double.using(idempotency_key="k", queue="idle")
    waiting, delayed = keyed.enqueue(1), double.using(delay=3600).enqueue(2)
    cancelled = double.using(delay=3600).enqueue(3)
    cancelled.cancel()
    app.schedules.create("0 9 * * *", double.bind(4), name="daily")
    print(json.dumps([waiting.id, delayed.id]), flush=True)
    input()
    tries = {
        "enqueue": lambda: double.enqueue(5),
        "enqueue again": lambda: keyed.enqueue(1),
        "enqueue many": lambda: app.enqueue_many(map(double.bind, range(100))),
        "cancel": waiting.cancel,
        "redrive": cancelled.redrive,
        "drain": app.drain,
        "clean up": lambda: app.jobs.cleanup(0),
        "pause": app.queue().pause,
        "limit": lambda: app.queue().set_concurrency(1),
        "schedule": lambda: app.schedules.create("@daily", double.bind(6), name="other"),
        "trigger": lambda: app.schedules.trigger("daily"),
        "heartbeat": lambda: app.store.heartbeat("old", "{}", 1),
        "retire": lambda: app.store.retire("old", crashed=True),
        "trim": app.store.trim,
    }
    acknowledged = []
    for name, write in tries.items():
        with suppress(Exception):
            write()
            acknowledged.append(name)
    print(json.dumps(acknowledged), flush=True)


def sweep():
    """Die in the middle of cancelling a run, which on Redis takes several scripts."""
    from treadle.model.records import Expansion, NewJob, NewStep, Outcome, Scope, Verdict
    from treadle.stores.redis import RedisStore

    store = RedisStore(os.environ["TREADLE_URL"], os.environ["TREADLE_NAMESPACE"], batch=2)
    store.heartbeat("w", "{}", 1)
    store.enqueue([NewJob("run", "run", "default", 0, "{}")])
    scope = Scope(frozenset(["run"]))
    [claim] = store.exchange("w", scope, 1).claims
    steps = [NewStep(NewJob(f"e.{n}", "step", "default", 0, "{}"), f"s{n}") for n in range(50)]
    expansion = Expansion("e", "{}", steps)
    store.exchange("w", scope, 0, [Outcome(*claim[:2], Verdict.EXPANDED, expansion=expansion)])
    store._sweep = lambda *_: os._exit(9)
    store.cancel("run", "request")


def produce():
    """Print the id of each acknowledged job, until an enqueue fails."""
    with suppress(Exception):
        for n in range(100_000):
            print(double.enqueue(n).id, flush=True)


if __name__ == "__main__":
    {"writes": writes, "sweep": sweep, "produce": produce}[sys.argv[1]]()
