"""Workflows that act on results."""

from benchmarks.entrants import DBOS, TREADLE
from benchmarks.sections.peers import flow_seconds


def resolving(venue):
    """One run that loops 1,000 times, passing a two-field model from each step to the next. And
    200 runs of ten steps, each given the result of the one before, from the first submission to an
    idle worker until every result is read and checked."""
    turns, runs = venue.scaled(1000), venue.scaled(200)
    for entrant in venue.turns([TREADLE, *[DBOS] * (venue.kind != "redis")]):
        seconds = flow_seconds(venue, entrant, "decisions", runs)
        yield f"{entrant.label}, ten steps", "runs/s", runs / seconds
        if entrant is TREADLE:
            yield "1,000 turns", "s", flow_seconds(venue, entrant, "loop", turns)
