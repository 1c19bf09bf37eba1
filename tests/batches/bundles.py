"""Batch jobs that a child process can import."""

import os
import time

from treadle import App, Throttle, current

app = App()


@app.batch(size=4, wait=60, timeout=60)
def lengths(texts: list[str]) -> list[tuple[int, int, int] | ValueError]:
    current().log.info("measuring", items=len(texts))
    return [(len(text), len(texts), os.getpid()) if text else ValueError("empty") for text in texts]


@app.batch(size=3, wait=60, timeout=1)
def hangs(items: list[int]) -> None:
    time.sleep(100)


@app.batch(size=2, wait=0, executor="process")
def fragile(texts: list[str]) -> list[str]:
    if "die" in texts:
        os._exit(1)
    return texts


@app.batch(size=64, wait=86_400)
def patient(items: list[int]) -> list[int]:
    return [len(items)] * len(items)


@app.batch(size=64, wait=86_400, throttle=Throttle(3, per=1))
async def throttled(items: list[int]) -> list[int]:
    return [len(items)] * len(items)
