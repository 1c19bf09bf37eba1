"""Random graphs on the real engine give what a sequential evaluator gives."""

import threading
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from treadle import JobCancelled, StepFailed, each

FAILED = "failed"


class Node(BaseModel):
    """Its references are to earlier nodes."""

    kind: str
    number: int
    takes: int | None
    lenient: bool
    needs: list[int]
    after: list[int]
    when: tuple[int, int] | None
    optional: bool
    broken: bool
    inner: list["Node"]


@st.composite
def graphs(draw, depth=2):
    nodes = []
    for position in range(draw(st.integers(1, 5))):
        earlier = st.integers(0, position - 1) if position else st.nothing()
        some = st.lists(earlier, max_size=min(position, 1))
        kind = draw(st.sampled_from(["job", "job", "each", "run"][: 4 if depth else 3]))
        nodes.append(
            Node(
                kind=kind,
                number=draw(st.integers(0, 3)),
                takes=draw(st.none() | earlier),
                lenient=draw(st.booleans()),
                needs=draw(some),
                after=draw(some),
                when=draw(st.none() | st.none() | st.tuples(earlier, st.integers(0, 4))),
                optional=draw(st.integers(0, 3)) == 3,
                broken=draw(st.integers(0, 3)) == 3,
                inner=draw(graphs(depth - 1)) if kind == "run" else [],
            )
        )
    return nodes


class Evaluator:
    """`done` is what earlier passes finished, by path; a redrive does not run that again."""

    def __init__(self):
        self.done, self.calls, self.mended = {}, Counter(), False

    def leaf(self, path, value, broken, optional):
        if path not in self.done:
            self.calls[path] += 1
            if not broken or self.mended:
                self.done[path] = value
            elif optional:
                self.done[path] = None
        return self.done.get(path, FAILED)

    def run(self, nodes, path, base):
        values = []
        for position, node in enumerate(nodes):
            values.append(self.step(node, f"{path}/{position}", values, base))
        return FAILED if FAILED in values else values[-1] or 0

    def step(self, node, path, values, base):
        value = base if node.takes is None else values[node.takes]
        watched = [values[n] for n in [*node.needs, *(node.when or ())[:1]]]
        if FAILED in [value, *watched, *(values[n] for n in node.after)]:
            return FAILED
        skipped = 0 if node.kind == "each" else None  # An `each` is added up, gaps and all.
        if None in watched or (node.when and not values[node.when[0]] >= node.when[1]):
            return skipped
        if value is None and not (node.lenient and node.kind == "job"):
            return skipped
        if node.kind == "job":
            return self.leaf(path, (value or 0) + node.number, node.broken, node.optional)
        if node.kind == "each":
            items = [
                self.leaf(f"{path}[{n}]", value + n, node.broken and n == 1, node.optional)
                for n in range(node.number)
            ]
            return FAILED if FAILED in items else sum(filter(None, items))
        if path not in self.done:
            result = self.run(node.inner, path, value)
            if result != FAILED or node.optional:
                self.done[path] = None if result == FAILED else result
        return self.done.get(path, FAILED)


class Engine:
    def __init__(self, app):
        self.calls, self.mended, self.on_call = Counter(), False, None
        lock = threading.Lock()

        def leaf(path, value, broken):
            with lock:
                self.calls[path] += 1
                if self.on_call:
                    self.on_call()
            if broken and not self.mended:
                raise ValueError(path)
            return value

        @app.job
        def strict(value: int, path: str, add: int, broken: bool) -> int:
            return leaf(path, value + add, broken)

        @app.job
        async def lenient(value: int | None, path: str, add: int, broken: bool) -> int:
            return leaf(path, (value or 0) + add, broken)

        @app.job
        def item(n: int, value: int, path: str, broken: bool) -> int:
            return leaf(f"{path}[{n}]", value + n, broken and n == 1)

        @app.job
        def add_up(items: list[int | None]) -> int:
            return sum(filter(None, items))

        @app.workflow
        def flow(nodes: list[Node], path: str, base: int) -> int:
            steps = []
            for position, node in enumerate(nodes):
                here, value = (
                    f"{path}/{position}",
                    base if node.takes is None else steps[node.takes],
                )
                options = {
                    "needs": [steps[n] for n in node.needs],
                    "after": [steps[n] for n in node.after],
                    "when": steps[node.when[0]] >= node.when[1] if node.when else True,
                    "optional": node.optional,
                }
                if node.kind == "job":
                    job = (lenient if node.lenient else strict).using(**options)
                    steps.append(job.step(value, here, node.number, node.broken))
                elif node.kind == "each":
                    items = each(
                        item.using(**options), range(node.number), value, here, node.broken
                    )
                    steps.append(add_up.step(items))
                else:
                    steps.append(flow.using(**options).step(node.inner, here, value))
            return add_up.step(steps[-1:])

        self.flow = flow

    def start(self, nodes, mended):
        self.calls, self.mended, self.on_call = Counter(), mended, None
        return self.flow.enqueue(nodes, "", 1)


def outcome(handle):
    try:
        return handle.result(60)
    except StepFailed:
        return FAILED


def test_failures_and_redrives(app):
    engine = Engine(app)

    @settings(max_examples=50)
    @given(graphs())
    def check(nodes):
        model, handle = Evaluator(), engine.start(nodes, mended=False)
        expected = model.run(nodes, "", 1)
        assert (outcome(handle), engine.calls) == (expected, model.calls)
        if expected == FAILED:
            engine.mended = model.mended = True
            handle.redrive()
            assert (outcome(handle), engine.calls) == (model.run(nodes, "", 1), model.calls)

    with app.worker(concurrency=3), app.worker(concurrency=3):
        check()


def test_a_cancel_at_any_moment_and_then_a_redrive(app):
    engine = Engine(app)

    @settings(max_examples=30)
    @given(graphs(), st.integers(1, 5), st.booleans())
    def check(nodes, calls, restart):
        model = Evaluator()
        model.mended = True
        app.queue().pause()
        handle = engine.start(nodes, mended=True)
        engine.on_call = lambda: engine.calls.total() == calls and handle.cancel()
        app.queue().resume()
        try:
            handle.result(60)
        except JobCancelled:
            handle.redrive(restart)
        assert handle.result(60) == model.run(nodes, "", 1)
        assert engine.calls.keys() == model.calls.keys()

    with app.worker(concurrency=3), app.worker(concurrency=3):
        check()
    assert app.queue().stats()["waiting"] == 0
