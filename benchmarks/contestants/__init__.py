"""One module a queue, each run by `__main__` in the virtualenv that has that queue.

A module has those of these functions that its queue takes part with, plain or `async`:

- `prepare()` connects and makes the schema.
- `enqueue(n)` stores a job that takes and returns `value(n)`; `enqueue_many(count)` stores many.
- `ping(n, order)` stores a job that calls `pong` with the order's total, which is the time.
- `done(count)` asks the store whether all of the `count` jobs are settled.
- `diamonds(count)`, `decisions(count)`, `chain()` and `fan(items)` start workflows, and return
  their handles.
- `results(handles)` reads their results; one that is not stored yet is false.
- `work()` runs a worker for ever, and calls `ready()` just before it first looks for a job.
"""

import json
import os
import time

URL = os.environ.get("BENCH_URL", "memory://")
TUNING = json.loads(os.environ.get("BENCH_TUNING", "{}"))


def pause(began):
    """Between looks at the store. It leaves the cores to the worker, and adds 5 ms or 1%."""
    return max(0.005, (time.monotonic() - began) / 100)


def say(value):
    """Tell the suite. Some workers replace `sys.stdout`, and one write is never interleaved."""
    os.write(1, f"{json.dumps(value)}\n".encode())


def ready(*_, **__):
    say(time.monotonic())  # Every process on a machine reads the same monotonic clock.


def ready_at_first(owner, method):
    """Start-up ends at the first call of the method that fetches jobs. Later calls are direct."""

    def first(*arguments, **keywords):
        if vars(owner).pop(method, None):
            ready()
        return getattr(owner, method)(*arguments, **keywords)

    setattr(owner, method, first)


def pong(sent):
    say(time.monotonic() - sent)
