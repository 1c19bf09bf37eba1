"""Measure Treadle and its peers. Markdown goes to standard output, progress to standard error.

With no section, all run but `tuning` and `pages`. A run replaces the saved figures of its own
sections and stores, and keeps the rest.
"""

import argparse
import json
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks import chart, report
from benchmarks.arena import Venue
from benchmarks.entrants import GUARANTEES, ROOT, TENACITY, TOOLS
from benchmarks.sections import (
    alone,
    bridge,
    copying,
    ensuring,
    listing,
    long_jobs,
    peers,
    resolving,
    sharing,
    signals,
    steering,
    triage,
    triggers,
    variety,
    waiting,
)

USUAL = [
    *(peers.drain, peers.enqueue, peers.latency, peers.flows, variety.options, variety.spread),
    *(alone.growth, alone.contention, alone.idle, alone.limits, alone.workflows),
    *(alone.schedules, alone.recovery),
    variety.batches,
    resolving.resolving,
    sharing.sharing,
    signals.signals,
    waiting.waiting,
    triggers.triggers,
    long_jobs.streams,
    triage.triage,
    listing.listing,
    steering.steering,
    bridge.bridge,
    copying.copying,
    ensuring.ensuring,
]
SECTIONS = {section.__name__: section for section in [*USUAL, peers.tuning]}
CONTESTANTS = [*(entrant.module for entrant, *_ in GUARANTEES), TENACITY.module]


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    known = {"sections": [*SECTIONS, "pages"], "stores": report.STORES, "contestants": CONTESTANTS}
    add("sections", nargs="*", metavar="SECTION", help=", ".join(known["sections"]))
    add("--stores", nargs="+", default=[*report.STORES], help=", ".join(report.STORES))
    add("--contestants", nargs="+", default=CONTESTANTS, help=", ".join(CONTESTANTS))
    add("--only", default="", metavar="PATTERN", help="of the contestants' lines to measure")
    add("--rounds", type=int, default=3, help="turns that each contestant takes (default: 3)")
    add("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    add("--appendfsync", choices=["always", "everysec", "no"], default="always", help="Redis's")
    add("--results", type=Path, default=TOOLS / "results.json", help="where figures are saved")
    add("--report", action="store_true", help="measure nothing, and print the saved figures")
    add("--chart", type=Path, help="write the drain rates to this SVG file")
    options = parser.parse_args()
    for what, names in known.items():
        given = ",".join(getattr(options, what)).lower().replace(",", " ").split()
        if unknown := [name for name in given if name not in names]:
            parser.error(f"{unknown[0]!r} is not one of the {what}: {', '.join(names)}")
        setattr(options, what, given)
    if options.rounds < 1 or not options.scale > 0:
        parser.error("--rounds and --scale must be above zero")
    if options.report and not options.results.exists():
        parser.error(f"{options.results} does not exist; run without --report first")
    return options


def measure(name, kind, options):
    figures = {}
    with Venue(kind, options) as venue:
        for label, unit, value in SECTIONS[name](venue):
            print(f"{name}, {kind}: {label}: {report.number(value)} {unit}", file=sys.stderr)
            figures.setdefault(label, {"unit": unit, "values": []})["values"].append(value)
    sizes = "full size" if options.scale == 1 else f"**{options.scale:g} of the stated sizes**"
    conditions = [report.hardware(), report.server(kind, options.appendfsync)]
    return {
        "conditions": [*conditions, f"Rounds: {options.rounds}, at {sizes}"],
        "figures": figures,
    }


def main():
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    names = options.sections or [section.__name__ for section in USUAL]
    sections = {name: SECTIONS[name] for name in names if name != "pages"}
    options.results.parent.mkdir(parents=True, exist_ok=True)
    for name in [] if options.report else sections:
        for kind in options.stores:
            if (run := measure(name, kind, options))["figures"]:
                results.setdefault(name, {})[kind] = run
                options.results.write_text(json.dumps(results, indent=1))
    if sections:
        print(report.markdown(results, sections), flush=True)
    if options.chart:
        if "drain" not in results:
            return "--chart needs the figures of the drain section; run that first"
        options.chart.write_text(chart.draw(report.runs(results, "drain")))
    if "pages" in names and not options.report:
        flags = [
            f"--jobs={max(100, round(1_000_000 * options.scale))}",
            "--stores",
            *options.stores,
        ]
        return subprocess.call([sys.executable, "-m", "benchmarks.pages", *flags], cwd=ROOT)
    return 0


sys.exit(main())
