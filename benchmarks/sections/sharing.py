"""Many steps that each use a little of one large value."""

from benchmarks.entrants import TREADLE

WAYS = ("shared tuple", "shared list", "copied list", "indexed result")
EXECUTORS = ("async", "thread", "process")


def sharing(venue):
    """One run of 500 steps over a table of 10,000 numbers, and one with four times as many of both.
    The table is an argument that the items of an `each` share, or a result that each step indexes.
    A list is copied for each item of a job that does more than look things up in it. The figure is
    the larger run's time over the smaller's."""
    steps = venue.scaled(500)
    for entrant in venue.turns([TREADLE.on(x, sharing=x) for x in EXECUTORS]):
        with venue.arena() as arena:
            client = arena.client(entrant)
            arena.worker(entrant.tuned(concurrency=32))
            for way in WAYS:
                client.ask("share", way, min(steps, 50))
                small, large = (client.seconds("share", way, n) for n in (steps, 4 * steps))
                yield f"{entrant.label}, {way}", "times", large / small
