"""The steps of a run or the items of an `each`, at a cost that a large one does not raise much."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from starlette.requests import Request

from treadle.client.abridging import get_abridged
from treadle.client.status import Status
from treadle.dashboard.drawings.graph import Drawing
from treadle.dashboard.drawings.timeline import Period, Timeline, time_at_work, timeline
from treadle.dashboard.pages.nodes import Node, graph_of, tally
from treadle.dashboard.pages.outline import Outline, is_optional
from treadle.dashboard.pages.rows import Pager, brief, given_state
from treadle.model.ids import step_id
from treadle.model.records import Record
from treadle.model.states import State, stored_states
from treadle.model.time import moment
from treadle.signals.steps import awaited
from treadle.stores import Store
from treadle.workflows.steps import only_waits


class StepRow(NamedTuple):
    step: Status
    marks: Sequence[str]
    signal: str | None
    """In words, the signal that it waits for."""
    waited: timedelta | None
    """For a signal or a timer."""


@dataclass(frozen=True, slots=True)
class Run:
    counts: Counter[State]
    state: State | None
    pager: Pager
    rows: Sequence[StepRow]
    timeline: Timeline
    graph: Drawing[Node] | None
    outline: Outline | None
    work: timedelta | None
    """For how long any step ran, if all of them are on this page."""


def steps_of(run: Record, store: Store, request: Request, now: datetime) -> Run:
    expansion_id, state = run.expansion_id or "", given_state(request)
    counts, outline = tally(store, expansion_id), Outline.of(run, store)
    if state:
        pager = Pager.of(request, counts[state])
        found = pager.total and store.find_steps(expansion_id, stored_states(state), pager.stop)
        ids = (found or [])[pager.start :]
    else:
        pager = Pager.of(request, run.size, outline.attention() if outline else 0)
        pager = replace(pager, fills_last=bool(outline))  # A loop's latest turns stay in view.
        ids = [step_id(expansion_id, position) for position in range(pager.start, pager.stop)]

    rows, waits = [], {}
    for record in get_abridged(store, ids):
        position, waited = int(record.id.rpartition(".")[2]), None
        marks = outline.marks(position) if outline else ["optional"] * is_optional(record)
        if period := _wait_of(record, outline, now):
            waits[record.id], waited = period, period[1] - period[0]
        rows.append(StepRow(brief(record, store), marks, awaited(store, record), waited))
    steps = [row.step for row in rows]
    return Run(
        counts, state, pager, rows, timeline(steps, waits, now),
        graph_of(outline, store, now) if outline else None, outline,
        time_at_work(steps, now) if len(steps) == run.size else None,
    )  # fmt: skip


def _wait_of(step: Record, outline: Outline | None, now: datetime) -> Period | None:
    """From when a signal or timer step was ready, until it ended."""
    if not only_waits(step.name) or step.state == State.WAITING:
        return None
    before = [outline.all[at].finished_at or 0 for at in step.upstreams] if outline else []
    ready = moment(max([step.enqueued_at, *before]))
    end = now if step.finished_at is None else moment(step.finished_at)
    return (ready, end) if end > ready else None
