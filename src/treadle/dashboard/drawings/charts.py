"""Bar charts of the jobs that finished. Lengths are percentages, so they fit any width."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import count
from typing import NamedTuple

from treadle.model.queries import Activity
from treadle.model.time import HOUR, MINUTE, Micros, moment


class Period(NamedTuple):
    words: str
    bars: int
    step: Micros
    label_every: Micros


PERIODS = {
    "1h": Period("hour", 60, MINUTE, 15 * MINUTE),
    "6h": Period("6 hours", 72, 5 * MINUTE, 2 * HOUR),
    "24h": Period("24 hours", 72, 20 * MINUTE, 6 * HOUR),
}


class Bar(NamedTuple):
    start: datetime
    jobs: int
    x: float
    height: float
    labelled: bool


class Chart(NamedTuple):
    bars: Sequence[Bar]
    bar_width: float
    minutes: int
    """How many one bar covers."""
    top: int
    total: int


def chart(
    activity: Sequence[Activity], states: Collection[str], period: Period, now: Micros
) -> Chart:
    first = now - now % period.step - (period.bars - 1) * period.step
    sums = [0] * period.bars
    for minute, state, jobs in activity:
        if state in states and 0 <= (bar := (minute - first) // period.step) < period.bars:
            sums[bar] += jobs
    # Even tops, so that the line halfway up is a whole number too.
    tops = (size * 10**power for power in count() for size in (2, 4, 6, 8, 10))
    top = next(top for top in tops if top >= max(sums))
    pitch, bars = 100 / period.bars, []
    for bar, jobs in enumerate(sums):
        start = first + bar * period.step
        height = max(1.5, round(100 * jobs / top, 2)) if jobs else 0
        labelled = start % period.label_every == 0 and 1 < bar < period.bars - 2
        bars.append(Bar(moment(start), jobs, round(bar * pitch, 2), height, labelled))
    return Chart(bars, round(pitch * 0.76, 2), period.step // MINUTE, top, sum(sums))
