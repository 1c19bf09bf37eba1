"""Following a recipe of the manual as a reader would."""

import os
import re
import subprocess
import sysconfig

from tests.support.processes import ROOT


class Recipe:
    """A Python block is saved as the file that its first line names, as in `# shop/app.py`.

    In a `console` block, a line after `$ ` is a command, which must succeed. Any other is a line
    that the block's commands must print, in which `...` stands for any text.
    """

    def __init__(self, name, folder, **environment):
        self.text = (ROOT / f"docs/recipes/{name}.md").read_text()
        self.folder = folder
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        self.environment = os.environ | {"PATH": path, "no_proxy": "*"} | environment
        self.environment.pop("PYTHONUNBUFFERED", None)  # It makes two writes of one `print`.
        for code in self.blocks("python"):
            self.save(re.match(r"# (\S+)\n", code)[1], code)

    def save(self, path, code):
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_text(code)

    def blocks(self, language, section=None):
        text = self.text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else self.text
        return re.findall(rf"(?s)```{language}\n(.*?)```", text)

    def follow(self, *blocks):
        """Run these console blocks, or all, in one shell. Returns what they printed."""
        lines = "".join(blocks or self.blocks("console")).splitlines()
        script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        # In a pipe, a long write to standard error could be cut by a line of standard output.
        with (self.folder / "printed").open("w") as terminal:
            status = subprocess.call(
                ["bash", "-euc", script],
                cwd=self.folder, env=self.environment, stdout=terminal, stderr=terminal,
            )  # fmt: skip
        printed = (self.folder / "printed").read_text()
        assert status == 0, printed
        for shown in (line for line in lines if not line.startswith("$ ")):
            pattern = ".*".join(map(re.escape, shown.split("...")))
            assert re.search(rf"(?m)^{pattern} *$", printed), f"no {shown} in:\n{printed}"
        return printed
