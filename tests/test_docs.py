"""A page's Python blocks run in order, as one script, in an empty folder.

A block after `<!-- fragment -->` cannot run, and is only compiled. Recipes have several files and
commands, and are run by `test_recipes.py`.
"""

import ast
import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "chaos/README.md"])
RECIPES = sorted(ROOT.glob("docs/recipes/*.md"))
BLOCK = re.compile(r"(<!-- fragment -->\s*)?```python\n(.*?)```", re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name
)
def test_code_runs(page, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    for _, code in blocks:
        compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    script = tmp_path / "tasks.py"
    script.write_text("\n\n".join(code for fragment, code in blocks if not fragment))
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + RECIPES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
