"""The exercises as students get them. One file holds both the starter and the solution.

The lines from `# answer` to `# starter` go into the solution alone. Those from `# starter` to
`# end` are commented out here, and take their place in the starter.
"""

import re
from pathlib import Path

FILES = sorted(Path(__file__).parent.glob("ex*.py"))
NAMES = [file.stem.partition("_")[2] for file in FILES]

_GAP = re.compile(r"^ *# answer\n(.*?)^ *# starter\n(.*?)^ *# end\n", re.MULTILINE | re.DOTALL)


def solution(file: Path) -> str:
    return _GAP.sub(r"\1", file.read_text(encoding="utf-8"))


def starter(file: Path) -> str:
    def uncomment(gap: re.Match[str]) -> str:
        return re.sub(r"(?m)^( *)# ?", r"\1", gap[2])

    return _GAP.sub(uncomment, file.read_text(encoding="utf-8"))


def exercise_of(file: Path) -> str | None:
    """Which exercise a file answers, whatever it has been renamed to. The file is not run."""
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    found = re.search(r"""(?m)^EXERCISE *= *["'](\w+)["']""", text)
    return found[1] if found and found[1] in NAMES else None
