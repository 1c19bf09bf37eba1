import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.dashboard.drawings.charts import PERIODS, chart
from treadle.dashboard.drawings.graph import NODE_HEIGHT, NODE_WIDTH, draw
from treadle.dashboard.drawings.labels import shortened
from treadle.model.queries import Activity
from treadle.model.time import DAY, MINUTE


@st.composite
def graphs(draw):
    size = draw(st.integers(1, 14))
    earlier = (st.sets(st.integers(0, node - 1), max_size=3) for node in range(1, size))
    return [[], *(sorted(draw(sources)) for sources in earlier)]


@settings(max_examples=60)
@given(graphs())
def test_nodes_never_overlap_and_edges_go_right_without_crossing_one(sources):
    drawing = draw(range(len(sources)), sources)
    corners = [(x, y) for _, x, y in drawing.nodes]
    for x, y in corners:
        assert 0 <= x <= drawing.width - NODE_WIDTH
        assert 0 <= y <= drawing.height - NODE_HEIGHT
    for (x1, y1), (x2, y2) in combinations(corners, 2):
        assert abs(x1 - x2) > NODE_WIDTH or abs(y1 - y2) > NODE_HEIGHT

    assert len(drawing.edges) == sum(map(len, sources))
    for edge in drawing.edges:
        assert corners[edge.source][0] < corners[edge.target][0]
        for lane, end in re.findall(r"(\d+)H(\d+)", edge.path)[1:]:
            assert 0 < int(lane) < drawing.height
            column = [y for x, y in corners if x + NODE_WIDTH == int(end)]
            assert column
            assert not any(y <= int(lane) <= y + NODE_HEIGHT for y in column)


def test_a_chart_adds_up_the_minutes_of_each_bar_and_leaves_out_older_ones():
    now = DAY + 7 * MINUTE
    ages = {0: 1, 2: 2, 3: 40, 7 * 60: 999}
    activity = [Activity(now - age * MINUTE, "failed", jobs) for age, jobs in ages.items()]
    drawn = chart([*activity, Activity(now, "succeeded", 5)], {"failed"}, PERIODS["6h"], now)
    assert [(bar.jobs, bar.height) for bar in drawn.bars[-3:]] == [(0, 0), (40, 100), (3, 7.5)]
    assert (drawn.total, drawn.top) == (43, 40)


@given(st.lists(st.from_regex(r"(x{30})?[ab_]{0,3}(y{30})?[ab]{1,2}", fullmatch=True), unique=True))
def test_labels_are_short_and_differ(names):
    labels = shortened(names, 22)
    assert len(set(labels)) == len(names)
    assert all(len(label) <= 22 for label in labels)


def test_a_label_keeps_the_word_that_tells_it_apart():
    names = [f"export_customer_data_for_{x}_region_to_warehouse" for x in ("north", "south")]
    assert shortened([*names, "short"], 22) == [
        "export…north_region_t…", "export…south_region_t…", "short",
    ]  # fmt: skip
