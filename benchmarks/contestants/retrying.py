"""`ensure` or tenacity, each in a process of its own, with no store.

The arguments are the library, the work, the number of calls and the logging level. It prints how
many calls it made in a second.
"""

import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

THREADS = 10


def with_treadle(logs):
    from treadle import Retry, ensure, ensure_all

    retry = Retry(attempts=3, delay=0)
    return (
        lambda function: ensure(function, retry=retry).value,
        lambda functions: [x.value for x in ensure_all(functions, THREADS, retry=retry)],
    )


def with_tenacity(logs):
    import tenacity

    log = tenacity.before_sleep_log(logging.getLogger("tenacity"), logging.WARNING)
    # Its own way to wait for no time is `time.sleep(0)`, which would cost more than all the rest.
    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(3), sleep=lambda _: 0, before_sleep=log if logs else None
    )

    def on_threads(functions):
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(retrying, functions))

    return retrying, on_threads


def flaky(n, failures):
    if failures:
        raise ConnectionError(failures.pop())
    return n


def main(library, work, count, level):
    logging.basicConfig(filename=os.devnull, level=level)
    one, many = {"treadle": with_treadle, "tenacity": with_tenacity}[library](level == "WARNING")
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
