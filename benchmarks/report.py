"""Saved figures as Markdown.

`results[section][store]` has the `conditions` of its run, and `figures`: for each label, a `unit`
and the `values`.
"""

import inspect
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from statistics import median

import apsw

from benchmarks.entrants import GUARANTEES, pins
from benchmarks.targets import TARGETS
from tests.support.binaries import find_binary

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "redis": "Redis"}


def hardware():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{os.cpu_count()} cores of {cpu[1] if cpu else platform.machine()}, {memory:.0f} GiB, "
        f"Linux, Python {platform.python_version()}"
    )


def server(kind, appendfsync):
    def version_of(*program):
        text = subprocess.check_output([find_binary(*program), "--version"], text=True)
        return re.search(r"\d+(\.\d+)+", text)[0]

    if kind == "sqlite":
        return f"SQLite {apsw.sqlite_lib_version()} (Huey uses Python's), WAL, `synchronous=FULL`"
    if kind == "postgres":
        return f"PostgreSQL {version_of('initdb', 'postgresql')} on loopback, `fsync=on`"
    redis = version_of("redis-server", "redis-server")
    return f"Redis {redis} on loopback, append-only file, `appendfsync {appendfsync}`"


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def runs(results, section):
    """The figures of each store that has any, by the store's name."""
    found = results.get(section, {})
    return {name: found[kind]["figures"] for kind, name in STORES.items() if kind in found}


def spread(figure):
    if not figure:
        return ""
    values = figure["values"]
    extent = f" ({number(min(values))} to {number(max(values))})" * (len(values) > 1)
    return number(median(values)) + extent


def figures_table(stores):
    units = {label: x["unit"] for figures in stores.values() for label, x in figures.items()}
    return table(
        ["Median (range)", "Unit", *stores],
        [[x, unit, *(spread(f.get(x)) for f in stores.values())] for x, unit in units.items()],
    )


def judge(target, figures):
    """The cells from Treadle's figure to the verdict, or `None` if one was not measured."""
    medians = {label: median(figure["values"]) for label, figure in figures.items()}
    rivals = [label for label in target.against if label in medians]
    if target.figure not in medians or (target.against and not rivals):
        return None
    value, unit = medians[target.figure], figures[target.figure]["unit"]
    cells, suffix = [f"{number(value)} {unit}", "", ""], f" {unit}"
    if rivals:
        best = (max if unit.endswith("/s") else min)(rivals, key=medians.get)
        value, suffix = value / medians[best], "\N{MULTIPLICATION SIGN}"
        cells[1:] = f"{best}: {number(medians[best])}", number(value) + suffix
    if target.least:
        return [*cells, f"≥ {number(target.least)}{suffix}", verdict(value >= target.least)]
    if target.most:
        return [*cells, f"≤ {number(target.most)}{suffix}", verdict(value <= target.most)]
    return [*cells, "", ""]


def verdict(met):
    return "met" if met else "**short**"


def targets_table(results):
    rows = [
        [target.work, store, *cells]
        for target in TARGETS
        for store, figures in runs(results, target.section).items()
        if (cells := judge(target, figures))
    ]
    return table(["Work", "Store", "Treadle", "Against", "Ratio", "Target", "Result"], rows)


def contestants_table():
    def release(module):
        if module == "treadle":
            return version(module)
        return re.search(rf"^{module}==(.*)", pins(module).read_text(), re.MULTILINE)[1]

    rows = [
        [f"{x.label} {release(x.module)}", ", ".join(f"{k}={v}" for k, v in x.tuning.items()), *has]
        for x, *has in GUARANTEES
    ]
    return table(["Queue", "Settings", "Stores results", "A job survives `kill -9`"], rows)


def markdown(results, sections):
    """Each distinct condition is listed, so that runs of different scales cannot pass for one."""
    results = {name: results[name] for name in sections if results.get(name)}
    conditions = [run["conditions"] for stores in results.values() for run in stores.values()]
    lines = dict.fromkeys(line for column in zip(*conditions, strict=True) for line in column)
    parts = ["## Targets", "\n".join(f"- {line}." for line in lines), targets_table(results)]
    parts += [
        "## Contestants",
        "All log at the warning level, but for Treadle with every default.",
        contestants_table(),
    ]
    for name in results:
        parts += [f"## {name.capitalize()}", inspect.getdoc(sections[name])]
        parts.append(figures_table(runs(results, name)))
    return "\n\n".join(parts)
