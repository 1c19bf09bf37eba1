import pytest

from tests.dashboard.reading import ended, read
from tests.support.waiting import eventually
from treadle import each


@pytest.fixture
def invert(app):
    @app.job
    async def invert(n: int) -> float:
        return 1 / n

    return invert


@pytest.fixture
def total(app):
    @app.job
    async def total(parts: list[float]) -> float:
        return sum(parts)

    return total


def test_an_each_is_one_node_that_leads_to_its_items(app, client, invert, total):
    @app.workflow
    def flow() -> float:
        invert.using(name="first").step(1)
        return total.step(each(invert, range(-110, 10)))

    with app.worker():
        run = ended(flow.enqueue())
    steps = run.status().steps

    page = read(client, f"/jobs/{run.id}")
    assert page.nodes == ["succeeded", "failed", "cancelled"]
    assert "1 of 120 failed" in page["graph"]
    assert page.jobs == [steps[name].id for name in ("first", "invert", "total")]
    assert f"/jobs/{steps['invert[110]'].id}" in page.values("href")

    node, items = f"/jobs/{steps['invert'].id}", [s.id for s in steps["invert"].steps.direct()]
    assert read(client, node).jobs == items[:50]
    assert read(client, node, page=99).jobs == items[100:]
    assert read(client, node, state="failed").jobs == [items[110]]
    assert read(client, node, state="succeeded", page=3).jobs == items[100:110] + items[111:]
    assert "No item is running" in read(client, node, state="running")["steps"]
    assert read(client, "/jobs", steps="hide").jobs == [run.id]


@pytest.mark.stores("sqlite")
def test_the_like_steps_of_a_loop_are_stacked_in_one_node(app, client, invert, total):
    @app.workflow
    def flow() -> float:
        return total.step([invert.step(n) for n in range(-150, 50)])

    with app.worker():
        page = read(client, f"/jobs/{ended(flow.enqueue()).id}")
    assert page.nodes == ["failed", "cancelled"]
    assert "invert +199 1 of 200 failed" in page["graph"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("size", "chained"), [(1500, False), (150, True)])
def test_a_run_too_large_to_draw_is_counted_and_paged(app, client, invert, size, chained):
    @app.workflow
    def flow() -> None:
        last = []
        for _ in range(size):
            last = [invert.using(queue="later", after=last if chained else []).step(1)]

    with app.worker(queues=["default"]):
        run = flow.enqueue()
        eventually(lambda: run.status().steps)
    page = read(client, f"/jobs/{run.id}")
    assert f"{size:,} steps, too many to draw" in page["graph"]
    assert len(page.jobs) == 50


@pytest.mark.stores("sqlite")
def test_a_step_of_a_nested_run_leads_back_up_and_redrives_the_top(app, client, invert):
    @app.workflow
    def inner(n: int) -> float:
        return invert.step(n)

    @app.workflow
    def outer() -> list[float]:
        return each(inner, [1, 0])

    with app.worker():
        run = ended(outer.enqueue())
    nested = run.status().steps["inner[1]"]
    step = f"/jobs/{nested.steps['invert'].id}"

    assert step in read(client, f"/jobs/{run.id}").values("href")
    page = read(client, step)
    assert {f"/jobs/{run.id}", f"/jobs/{nested.id}"} <= set(page.values("href"))
    assert f"/jobs/{run.id}/redrive" in page.values("action")
