import json
import os

from treadle import App, Retry, each

app = App()


@app.job(timeout=0.001)
def parse(text: str) -> int:
    stripped = text.strip()
    return json.loads(stripped)


@app.job(executor="process", retry=Retry(attempts=3, delay=0))
def pause(number: int) -> int:
    doubled = number * 2
    breakpoint()
    return doubled


@app.job(timeout=0.001)
async def apause(numbers: list[int]) -> list[int]:
    total = sum(numbers)
    breakpoint()
    return [total, os.getpid()]


@app.workflow(timeout=0.001)
def pauses() -> list[int]:
    return apause.step(each(pause.using(timeout=0.001), [1, 2]))


@app.workflow
def parses() -> int:
    return parse.step(" nonsense ")


def _number_in(text: str) -> int | Exception:
    try:
        return int(text) if text else LookupError("empty")
    except ValueError as error:
        return error


@app.batch(size=4, wait=3600)
def numbers(texts: list[str]) -> list[int | Exception]:
    found = {text: _number_in(text) for text in texts}
    return [found[text] for text in texts]


@app.workflow
def counts() -> list[int]:
    return each(numbers, ["1", "two", "two", ""])
