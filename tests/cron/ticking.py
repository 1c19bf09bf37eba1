import os
from pathlib import Path

from tests.support.chores import mark
from treadle import App, Retry, current

app = App(retention=0.001)


@app.cron("* * * * * *", catch_up="all", retry=Retry(attempts=2, delay=0.01))
def tick() -> None:
    context = current()
    mark(Path(os.environ["TICKS"]), context.scheduled_for.timestamp(), context.id)
    if context.scheduled_for.second % 2:
        raise ValueError("a failing job does not stop its schedule")
