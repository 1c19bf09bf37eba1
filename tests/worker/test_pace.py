"""When a worker wants wake-ups."""

import math
from types import SimpleNamespace

from treadle.model.exchanges import Exchanged
from treadle.worker.pace import Pace

JOB = SimpleNamespace(parent=None, expansion_id=None)


def test_a_full_worker_wants_none_until_it_has_room_and_finds_nothing():
    pace = Pace(None)
    assert (pace.note(2, [], 0), pace.idle.is_set()) == (math.inf, True)
    assert (pace.note(2, [JOB], 0), pace.idle.is_set()) == (math.inf, True)
    for asked, claims in [(1, [JOB]), (0, [])]:
        assert (pace.note(asked, claims, 0), pace.idle.is_set()) == (math.inf, False)
    assert pace.note(2, [JOB], 0) < 0.01  # Nothing would wake it.
    assert (pace.note(1, [], 0), pace.idle.is_set()) == (math.inf, True)


def test_while_jobs_keep_coming_it_asks_again_soon_instead():
    pace = Pace(None)
    pace.note(9, [], 0)
    *_, pause = [pace.note(9, [JOB], 0) for _ in range(20)]
    assert (pause < 0.01, pace.idle.is_set()) == (True, False)
    assert (pace.note(9, [], 0), pace.idle.is_set()) == (math.inf, True)


def test_it_makes_more_way_while_it_keeps_meeting_a_producer():
    pace, empty = Pace(None), Exchanged([], (), (), None)
    alone = empty._replace(claims=[JOB])
    met = alone._replace(crowded=True)
    replies = [alone, met, alone, *[met] * 6, alone, empty]
    assert [1000 * pace.make_way(x) for x in replies] == [0, 1, 0, 1, 2, 4, 8, 16, 16, 8, 0]
