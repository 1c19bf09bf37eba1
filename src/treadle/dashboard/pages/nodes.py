"""The nodes of a run's graph. Steps that repeat, in a loop or side by side, share one node."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from treadle.client.abridging import get_abridged
from treadle.dashboard.drawings.graph import LINE_HEIGHT, NODE_HEIGHT, Drawing, draw
from treadle.dashboard.drawings.labels import shortened
from treadle.dashboard.formats import length_of_time, work
from treadle.dashboard.pages.outline import BY_URGENCY, Outline, is_undo
from treadle.dashboard.pages.rows import brief
from treadle.dashboard.pages.waits import waiting_words
from treadle.model.records import Ending, Record
from treadle.model.states import Kind, State, shown_state
from treadle.stores import Store
from treadle.support.text import clipped, counted
from treadle.workflows.steps import only_waits

MOST_READ_WHOLE = 1000
MOST_NODES = 100
MOST_EDGES = 500
_FEWEST_STACKED = 6
_MOST_DRAWN_SINGLY = 30
_LONGEST_LABEL, _LONGEST_LINE = 22, 30


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    state: str
    lines: Sequence[str]
    step_id: str | None = None
    """Of steps that are stacked in one node, the one that most needs a look."""
    counts: Mapping[State, int] = field(default_factory=dict)
    """Of what it stands for: items, nested steps or stacked steps."""
    looks: Collection[str] = ()
    """Any of `many`, `attention`, `excused`, `undone` and `undo`."""
    label: str = ""


def tally(store: Store, expansion_id: str | None) -> Counter[State]:
    counts = Counter[State]()
    for state, count in (store.count_steps(expansion_id) if expansion_id else {}).items():
        counts[shown_state(state)] += count
    return counts


def graph_of(outline: Outline, store: Store, now: datetime) -> Drawing[Node] | None:
    """`None` if there is too much to draw. Of a long loop, only a few turns are read whole."""
    steps = outline.steps
    loops = _repeats(steps)
    sampled = set(steps).difference(*loops)
    for loop in loops:
        sampled |= {*loop[:2], loop[-1], _most_urgent(loop, outline)}
    if not 0 < len(sampled) <= MOST_READ_WHOLE:
        return None
    ids = [steps[at].id for at in sorted(sampled)]
    records = {record.id: record for record in get_abridged(store, ids)}
    if len(records) < len(sampled):  # It is being laid out again, or deleted.
        return None
    upstreams = {at: outline.before(at, records[steps[at].id].upstreams) for at in sampled}
    stacks = sorted(loops + _alike(sampled.difference(*loops), steps, upstreams))
    node_at = {at: node for node, stack in enumerate(stacks) for at in stack}
    before = [{node_at[up] for at in stack for up in upstreams.get(at, ())} for stack in stacks]
    if len(stacks) > MOST_NODES or sum(map(len, before)) > MOST_EDGES:
        return None

    # An edge that leads back is not drawn. The nodes that it spans say that they are in a loop.
    looped = {at for node, own in enumerate(before) for at in range(node, max(own, default=-1) + 1)}
    attention, nodes = node_at[outline.attention()], []
    for number, stack in enumerate(stacks):
        record = records[steps[_most_urgent(stack, outline)].id]
        node = _node(stack, number in looped, outline, record, store, now)
        nodes.append(replace(node, looks=[*node.looks, *["attention"] * (number == attention)]))
    if outline.resolving is not None or outline.held:
        nodes.append(_what_follows(outline))
        before.append({node_at[at] for at in outline.resolving or () if at in node_at})
    labels = shortened([node.name for node in nodes], _LONGEST_LABEL)
    return draw(
        [replace(node, label=label) for node, label in zip(nodes, labels, strict=True)],
        [sorted(up for up in own if up < node) for node, own in enumerate(before)],
        NODE_HEIGHT + LINE_HEIGHT * max(len(node.lines) - 1 for node in nodes),
    )


def _most_urgent(stack: Sequence[int], outline: Outline) -> int:
    return min(stack, key=outline.urgency)


def _first_name(step: Ending) -> str:
    """`think` for `think#2`, and `undo:charge` for `undo:charge[7]`."""
    return re.sub(r"#[0-9]+|\[[0-9]+\]", "", step.step or "")


def _repeats(steps: Mapping[int, Ending]) -> list[list[int]]:
    """In a large run, the positions of each name that comes many times."""
    named = defaultdict(list)
    for at, step in steps.items() if len(steps) > _MOST_DRAWN_SINGLY else ():
        named[step.name, _first_name(step)].append(at)
    return [group for group in named.values() if len(group) >= _FEWEST_STACKED]


def _alike(
    positions: Collection[int], steps: Mapping[int, Ending], upstreams: Mapping[int, set[int]]
) -> list[list[int]]:
    """Many steps of one job between the same other steps make a stack. The rest stand alone."""
    dependents = defaultdict(set)
    for at, own in upstreams.items():
        for upstream in own:
            dependents[upstream].add(at)
    alike = defaultdict(list)
    for at in sorted(positions):
        alike[steps[at].name, frozenset(upstreams[at]), frozenset(dependents[at])].append(at)
    stacks = []
    for group in alike.values():
        stacks += [group] if len(group) >= _FEWEST_STACKED else [[at] for at in group]
    return stacks


def _node(
    stack: Sequence[int],
    in_loop: bool,
    outline: Outline,
    record: Record,
    store: Store,
    now: datetime,
) -> Node:
    """`record` is that of the step in the stack that most needs a look."""
    steps, status = [outline.steps[at] for at in stack], brief(record, store)
    # One that waits on steps of its own is under way.
    state = State.RUNNING if status.state is State.WAITING and record.pending else status.state
    waits = waiting_words(status, now)
    marks = Counter(mark for at in stack for mark in outline.marks(at))
    if len(steps) > 1:
        name, counts = _first_name(steps[0]), Counter(shown_state(one.state) for one in steps)
        name += "" if all(_first_name(one) == name for one in steps) else f" +{len(steps) - 1}"
        words = [counted(len(steps), "step") + " in a loop" * in_loop, *waits]
        notes = [f"{count:,} {mark}" for mark, count in marks.items()]
        notes += [f"{n:,} failed inside them" for n in [_failed_inside(steps, store)] if n]
    else:
        name, counts, notes = record.step or "", tally(store, record.expansion_id), []
        words, took = waits or [state], work(status, now)
        if counts:
            words.append(counted(counts.total(), "item" if record.kind == Kind.EACH else "step"))
        elif state.finished and took is not None and not only_waits(record.name):
            words.append(length_of_time(took))
        words += marks
    shares = [f"{counts[one]:,} {one}" for one in BY_URGENCY if counts[one]]
    looks = {
        "many": len(steps) > 1 or record.kind == Kind.EACH,
        "excused": min(map(outline.urgency, stack))[0],
        "undone": marks["undone"] == len(steps),
        "undo": is_undo(record.step),
    }
    lines = [*_packed(words, " · "), *_packed(shares, ", "), *_packed(notes, ", ")]
    return Node(name, state, lines, record.id, counts, [look for look in looks if looks[look]])


def _what_follows(outline: Outline) -> Node:
    """It stands for the steps that the function has yet to lay out."""
    if outline.held:
        return Node("held", "stuck", ["until its code agrees"])
    names = [outline.steps[at].step or "" for at in outline.resolving or () if at in outline.steps]
    subject = clipped(names[0], 18) if len(names) == 1 else counted(len(names), "step")
    return Node("resolve", State.WAITING, [f"waits for {subject}"])


def _failed_inside(stack: Sequence[Ending], store: Store) -> int:
    """A stacked `each` or nested run may have succeeded over failures that were optional."""
    parents = store.get(
        [step.id for step in stack if step.kind != Kind.JOB][:MOST_NODES], largest=0
    )
    return sum(tally(store, parent.expansion_id)[State.FAILED] for parent in parents)


def _packed(words: Sequence[str], between: str) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(longer := lines[-1] + between + word) <= _LONGEST_LINE:
            lines[-1] = longer
        else:
            lines.append(word)
    return lines
