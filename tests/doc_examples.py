"""The Python examples of the manual. A page's blocks run in order, in one namespace."""

import re
import sys
import types
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with_examples(torch):
    having = [page for page in PAGES if examples(page)]
    return [page for page in having if ("import torch" in "".join(examples(page))) == torch]


def run_examples(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for number, example in enumerate(examples(page), start=1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), vars(module))
