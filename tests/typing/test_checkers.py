import re
import subprocess
import sys
from pathlib import Path

import pytest

FILE = Path(__file__).with_name("checked.py")


@pytest.mark.parametrize(
    "checker",
    [
        ["mypy", "--strict", "--follow-imports=silent"],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=lambda checker: checker[0],
)
def test_types_are_inferred_and_wrong_wiring_is_rejected(checker):
    output = subprocess.run([sys.executable, "-m", *checker, FILE], capture_output=True, text=True)
    objections = {int(n) for n in re.findall(r"checked\.py:(\d+)\S* (?:- )?error", output.stdout)}
    lines = enumerate(FILE.read_text().splitlines(), 1)
    assert objections == {n for n, line in lines if line.endswith("# wrong")}, output
