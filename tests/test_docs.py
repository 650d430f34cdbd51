"""The manual's code runs, and its hook reference is up to date.

A page opts in with the comment `<!-- tested -->`. Its Python blocks then run in order, as one
script, in an empty folder. A comment on the line before a block changes that:

- `<!-- file: name.py -->` appends the block to that file, at that point of the script;
- `<!-- run -->` runs the `backend-core` lines of a shell block;
- `<!-- untested -->` leaves the block out.

Code between `<!-- hidden` and `-->` runs too: set-up that a reader does not need. It may use
`ROOT`, the checkout. A page that says `<!-- tested: long -->` is left out of the default run.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from backend_core.registry.plugin import HOOKS
from docs import hook_reference

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```"
    r"|^<!-- hidden\n(?P<hidden>.*?)^-->",
    re.DOTALL | re.MULTILINE,
)
PRELUDE = f"""
import importlib as _importlib, pathlib as _pathlib, subprocess as _subprocess, sys as _sys
ROOT = _pathlib.Path({str(ROOT)!r})

def _append(name, code):
    with open(name, "a", encoding="utf-8") as file:
        file.write(code + "\\n\\n")
    _sys.modules.pop(name.removesuffix(".py"), None)
    _importlib.invalidate_caches()

def _command(words):
    _subprocess.run([_sys.executable, "-m", "backend_core", *words], check=True)
"""


def script(text):
    parts = []
    for block in BLOCK.finditer(text):
        note, code = block["note"] or "", block["code"]
        if note.startswith("file: "):
            parts.append(f"_append({note.removeprefix('file: ')!r}, {code!r})")
        elif note == "run":
            lines = (shlex.split(line, comments=True) for line in code.splitlines())
            parts += [f"_command({words[1:]})" for words in lines if words[:1] == ["backend-core"]]
        elif block["hidden"] or (block["language"] == "python" and note != "untested"):
            parts.append(block["hidden"] or code)
    return "\n".join(parts)


def pages():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        if mark := re.search(r"<!-- tested(: long)? -->", page.read_text(encoding="utf-8")):
            yield pytest.param(page, id=page.name, marks=[pytest.mark.long] if mark[1] else [])


@pytest.mark.parametrize("page", list(pages()))
def test_the_code_of_a_page_runs(page, tmp_path):
    code = script(page.read_text(encoding="utf-8"))
    assert code
    (tmp_path / "page.py").write_text(PRELUDE + code, encoding="utf-8")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def test_which_blocks_run():
    text = (
        "```python\na\n```\n<!-- untested -->\n```python\nb\n```\n```sh\nbackend-core c\n```\n"
        "<!-- hidden\nd\n-->\n<!-- run -->\n```sh\npip e\nbackend-core f  # g\n```\n"
    )
    assert script(text).split() == ["a", "d", "_command(['f'])"]


def test_the_hook_reference_is_current_and_complete():
    text = hook_reference.PAGE.read_text(encoding="utf-8")
    assert text == hook_reference.page(), "run python docs/hook_reference.py"
    assert [hook for hook in HOOKS if f"\n### {hook}\n" not in text] == []
