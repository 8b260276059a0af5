"""Text files, however they were saved."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..console import UserError, say

MAX_FILE_BYTES = 100_000_000
_say_once = functools.cache(say)


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size <= MAX_FILE_BYTES:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)  # a pipe does not say how long it is
        if len(content) <= MAX_FILE_BYTES:
            return content
    raise UserError(
        f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB, the limit. Give a part of it: a "
        "lesson reads far less than that in its minute of training."
    )


def read_text(path: Path) -> str:
    """A file's text, with "\\n" line ends and composed letters."""
    import chardet

    content = read_bytes(path)
    encoding = chardet.detect(content, max_bytes=len(content) or 1)["encoding"]
    try:
        text = content.decode(encoding or "no encoding")
    except LookupError, UnicodeDecodeError:
        raise UserError(
            f"{path} is not a text file in any one encoding. Save it as UTF-8 text; from a "
            "spreadsheet, as CSV."
        ) from None
    if not re.match("ascii|utf", str(encoding), re.I):
        _say_once(f"{path}: read as {encoding}. If its letters come out wrong, save it as UTF-8.")
    return normalise(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))


def read_lines(path: Path) -> list[str]:
    """Every line, blank ones too, so that answers can match the file line for line."""
    text = read_text(path)
    return text.removesuffix("\n").split("\n") if text else []


def names_of(paths: Sequence[Path] | None) -> str:
    """The files as a page names them, without their folders. Empty if there are none."""
    return ", ".join(path.name for path in paths or [])


def normalise(text: str) -> str:
    """One spelling for é and for 한, whether typed composed or in parts, and one for a space."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="replace", newline="\n")
