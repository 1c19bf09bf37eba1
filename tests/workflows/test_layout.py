"""Mistakes in a workflow's function are refused before any step runs, and graphs are drawn."""

import dataclasses
import itertools
import json

import pytest
from pydantic import BaseModel

from treadle import App, JobFailed, UsageError, build, each

app, other_app = App("memory://"), App("memory://")
ran = []


class Stats(BaseModel):
    total: int
    names: list[str] = []


@dataclasses.dataclass
class Box:
    n: int


@app.job
def stats() -> Stats:
    ran.append("stats")
    return Stats(total=1)


@app.job
def take(n: int) -> int:
    return n


@app.job
def take_all(numbers: list[int], box: Box | None = None) -> int:
    return sum(numbers)


@other_app.job
def foreign() -> None: ...


@app.workflow
def leaky() -> None:
    leaked.append(take.step(1))


leaked = []
leaky.graph()

MISTAKES = [
    (lambda s: 1 if s.total else 2, "when="),
    (lambda s: 0 < s.total < 5, "when="),
    (lambda s: list(s.names), r"each\(job, items\)|measured"),
    (lambda s: [name for name in s.names], r"each\(job, items\)"),  # noqa: C416
    (lambda s: s.total + 1, "arithmetic"),
    (lambda s: 2 * s.total, "arithmetic"),
    (lambda s: range(s.total), "arithmetic"),
    (lambda s: f"{s.total}", "formatted"),
    (lambda s: f"{s.total!r}", "formatted"),
    (lambda s: ",".join([s.names[0]]), "no value yet"),
    (lambda s: json.dumps(s), "no value yet"),
    (lambda s: {s.total}, "go in a set"),
    (lambda s: "a" in s.names, "searched"),
    (lambda s: s.names[0].upper(), "be called"),
    (lambda s: (s.total > 1) & (s.total < 5), "combined"),
    (lambda s: s.total == s.total, "another placeholder"),
    (lambda s: s.total > "ten", "is int"),
    (lambda s: s.names[s.total], "constant"),
    (lambda s: s.totl, "no field 'totl'. Did you mean 'total'"),
    (lambda s: s["total"], r"write \.name"),
    (lambda s: Stats(total=s.total), r"build\(Stats"),
    (lambda s: take_all.step([], Box(s.total)), r"build\(Box"),
    (lambda s: build(Stats, totl=1), "Did you mean 'total'"),
    (lambda s: build(Box), "needs a value for n"),
    (lambda s: take.step(), "missing a required argument"),
    (lambda s: take.step("x"), "argument n"),
    (lambda s: take_all.step(s), r"`stats` is Stats, where list\[int\] is wanted"),
    (lambda s: take_all.step(s.names), r"list\[str\]"),
    (lambda s: take_all.step([s.total, "x"]), r"numbers\[1\]"),
    (lambda s: take.step([s.total]), "a list"),
    (lambda s: each(take, s), "is Stats"),
    (lambda s: each(take, s.names), r"list\[str\]"),
    (lambda s: each(take, [1, "x"]), r"n\[1\]"),
    (lambda s: each(take, "123"), "not str"),
    (lambda s: each(take, itertools.count()), "250,000"),
    (lambda s: each(take.using(ends_run=True), []), "ends_run"),
    (lambda s: take.using(concurrency=2).step(1), r"each\(\)"),
    (lambda s: take.using(idempotency_key="k").step(1), "give them to the run"),
    (lambda s: take.using(when="yes").step(1), "when= takes a bool"),
    (lambda s: take.using(after=[stats]).step(1), r"what \.step\(\)"),
    (lambda s: take.step(leaked[0]), "another run"),
    (lambda s: foreign.step(), "another App"),
    (lambda s: take(1), r"\.step\("),
    (lambda s: take.enqueue(1), r"\.step\("),
    (lambda s: take.run(1), r"\.step\("),
    (lambda s: leaky(), "is a workflow"),
]


@app.workflow(retry=3)
def mistaken(n: int) -> None:
    MISTAKES[n][0](stats.step())


@pytest.mark.parametrize("n", range(len(MISTAKES)))
def test_a_mistake_is_refused_with_its_line_and_the_remedy(n):
    mistake, message = MISTAKES[n]
    with pytest.raises(UsageError, match=message) as raised:
        mistaken.graph(n)
    assert str(raised.value).startswith(f"{__file__}:{mistake.__code__.co_firstlineno}: ")


def test_a_mistake_fails_the_run_for_good_before_any_step():
    status = mistaken.execute(0)
    assert (status.error.type, status.attempts, ran) == ("UsageError", 1, [])
    assert not status.steps


def test_a_wrong_result_is_refused_at_layout(memory_app):
    @app.workflow
    def wrong() -> list[int]:
        return stats.step()

    with pytest.raises(JobFailed, match="result: `stats` is Stats"):
        wrong.run()


def test_too_many_steps(monkeypatch):
    monkeypatch.setattr("treadle.workflows.layout.MAX_STEPS", 100)

    @app.workflow
    def endless() -> None:
        while True:
            take.step(1)

    with pytest.raises(UsageError, match="steps in one layout, which is the limit"):
        endless.graph()


@app.workflow
def drawn() -> None:
    found = stats.step()
    items = each(take, [1, 2])
    take.using(name='<b>"x"\x1b]', when=found.total > 1, after=[items], optional=True).step(1)


def test_drawings_have_one_node_for_an_each_and_keep_names_as_text():
    assert drawn.graph().to_mermaid().splitlines() == [
        "flowchart TD",
        '    n0["stats"]',
        '    n1[["each take"]]',
        '    n2["#60;b#62;#34;x#34;#92;x1b]<br>when stats.total #62; 1<br>optional"]',
        "    n0 --> n2",
        "    n1 -. after .-> n2",
    ]
    dot = drawn.graph().to_dot()
    assert r'n2 [label="<b>\"x\"\\x1b]\nwhen stats.total > 1\noptional" shape=box];' in dot
    assert "n0 -> n2;" in dot
