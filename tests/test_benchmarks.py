import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.entrants import ROOT
from benchmarks.report import judge
from benchmarks.targets import TARGETS, Target


@pytest.mark.skipif(sys.platform != "linux", reason="the suite reads /proc")
@pytest.mark.timeout(900)
def test_every_target_has_its_figure_after_a_tiny_run(tmp_path):
    saved, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    command = [sys.executable, "-m", "benchmarks", "--stores=sqlite", "--contestants=treadle"]
    command += ["--rounds=1", "--scale=0.001", f"--results={saved}", f"--chart={chart}"]

    printed = subprocess.check_output(command, cwd=ROOT, text=True)

    results = json.loads(saved.read_text())
    for target in TARGETS:
        if target.section != "contention" and "1 ms away" not in target.figure:
            assert target.figure in results[target.section]["sqlite"]["figures"]
    assert "| Drain `def` jobs | SQLite |" in printed
    assert "Treadle" in ElementTree.parse(chart).getroot().itertext()
    assert subprocess.check_output([*command, "--report"], cwd=ROOT, text=True) == printed


@pytest.mark.parametrize(("unit", "verdict"), [("jobs/s", "met"), ("ms", "**short**")])
def test_a_ratio_is_taken_to_the_best_peer(unit, verdict):
    figures = {
        label: {"unit": unit, "values": [x]} for label, x in {"a": 2, "b": 1, "c": 4}.items()
    }

    assert judge(Target("", "", "a", ("b", "c"), most=1), figures)[-1] == verdict
