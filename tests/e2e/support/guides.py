"""Follows a page of docs/guides as its reader would.

```sh        is run, in one shell for the whole page
```text      is what the `sh` block before it prints: these lines in order, where … is anything
```python    is saved under the last name in backticks before it
"""

import re
import shlex
from dataclasses import dataclass

from support import host

FOLDER = host.ROOT / "docs/guides"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
END_OF_STEP = "--- end of step"
# The tests' own environment has these packages, and no route to PyPI.
NOT_RUN = "python3 -m venv"


@dataclass
class Step:
    commands: str
    prints: str = ""

    def check(self, output: str) -> None:
        lines = iter(output.splitlines())
        for wanted in self.prints.splitlines():
            pattern = ".*".join(map(re.escape, wanted.split("…")))
            found = wanted == "…" or any(re.fullmatch(pattern, line.strip()) for line in lines)
            assert found, f"no line is `{wanted}` in the output of\n{self.commands}\n{output}"


def blocks_of(name: str, language: str) -> list[str]:
    return [text for kind, text in BLOCK.findall((FOLDER / name).read_text()) if kind == language]


def steps_of(name: str) -> list[Step]:
    page = (FOLDER / name).read_text()
    steps: list[Step] = []
    for block in BLOCK.finditer(page):
        kind, text = block.groups()
        if kind == "sh" and not text.startswith(NOT_RUN):
            steps.append(Step(text))
        elif kind == "text":
            steps[-1].prints = text
        elif kind == "python":
            file = re.findall(r"`([^`]+)`", page[: block.start()].rstrip().rpartition("\n")[2])[-1]
            steps.append(Step(f"printf %s {shlex.quote(text)} >{file}\n"))
    return steps


def script_of(steps: list[Step]) -> str:
    return "".join(f"{step.commands}printf '\\n%s\\n' '{END_OF_STEP}'\n" for step in steps)


def check(steps: list[Step], output: str) -> None:
    for step, printed in zip(steps, output.split(END_OF_STEP)[:-1], strict=True):
        step.check(printed)
