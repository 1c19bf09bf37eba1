"""`ensure` or tenacity, each in a process of its own, with no store.

The arguments are the library, the work, the number of calls and the line's setting. It prints how
many calls it made in a second.
"""

import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

THREADS = 10


def with_treadle(setting):
    from treadle import Retry, ensure, ensure_all

    retry = Retry(attempts=3, delay=0)
    return (
        lambda function: ensure(function, retry=retry).value,
        lambda functions: [x.value for x in ensure_all(functions, THREADS, retry=retry)],
    )


def with_tenacity(setting):
    import tenacity

    log = tenacity.before_sleep_log(logging.getLogger("tenacity"), logging.WARNING)
    # Its own way to wait for no time is `time.sleep(0)`, which would cost more than all the rest.
    tuned = {"sleep": lambda _: 0, "before_sleep": log if setting == "logged" else None}
    options = {} if setting == "defaults" else tuned
    retrying = tenacity.Retrying(stop=tenacity.stop_after_attempt(3), **options)

    def on_threads(functions):
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(retrying, functions))

    return retrying, on_threads


def flaky(n, failures):
    if failures:
        raise ConnectionError(failures.pop())
    return n


def main(library, work, count, setting):
    logging.basicConfig(filename=os.devnull, level="ERROR" if setting == "tuned" else "WARNING")
    one, many = {"treadle": with_treadle, "tenacity": with_tenacity}[library](setting)
    one(partial(flaky, 0, ["to warm up"]))
    numbers = range(int(count))
    began = time.perf_counter()
    if work == "ensure":
        values = [one(partial(flaky, n, ["refused", "reset"])) for n in numbers]
    else:
        values = many(partial(flaky, n, ["reset"] * (n % 10 == 0)) for n in numbers)
    print(len(values) / (time.perf_counter() - began))
    assert values == list(numbers)


main(*sys.argv[1:])
