"""Tagged sentences from users' files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...console import UserError, say
from ..files import read_text
from .examples import unify
from .rows import FileRow, delimited_rows, find_delimiter

CONLL_U = 10  # columns
TAGGED_NAMES = ("word", "token", "form", "tag", "label", "pos", "upos", "ner")


def read_tagged(
    paths: Sequence[Path], like: Sequence[str] = (), column: int | None = None
) -> list[tuple[list[str], list[str]]]:
    """(tokens, tags) for each sentence: a token and its tag on each line, and blank lines between.

    `column` numbers the tags' column from 1. In CoNLL-U they are by default the parts of speech.
    """
    sentences = [sentence for path in paths for sentence in _tagged_sentences(path, column)]
    tags = iter(unify([tag for sentence in sentences for _, tag in sentence], like))
    return [([token for token, _ in s], [next(tags) for _ in s]) for s in sentences]


def _tagged_sentences(path: Path, column: int | None) -> Iterator[list[tuple[str, str]]]:
    text = read_text(path)
    lines = [line.strip() for line in text.split("\n", 200)[:200] if line.strip()]
    spaced = sum(bool(re.fullmatch(r"\S+( +\S+)+", line)) for line in lines) > len(lines) / 2
    if not spaced and (delimiter := find_delimiter(path, text)):
        rows = delimited_rows(path, text, delimiter)
    else:
        rows = [FileRow(n, line.split()) for n, line in enumerate(text.split("\n"), start=1)]
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = max(widths, key=widths.__getitem__, default=0)
    if width < 2:
        raise UserError(
            f"{path} has no tags. Put a token, a tab and its tag on each line, and a blank line "
            "after each sentence."
        )
    token, tag = _token_and_tag(path, [row for row in rows if len(row.cells) == width], column)
    sentence, started = list[tuple[str, str]](), False
    for line, cells in [*rows, FileRow(0, [])]:
        if not cells:
            yield from [sentence] if sentence else []
            sentence = []
        elif len(cells) != width and cells[0].startswith("#") and cells[0] != "#":
            continue  # a comment
        elif not started and (len(cells) == 1 or all(c.lower() in TAGGED_NAMES for c in cells)):
            say(f"{path}, line {line}: took this for a title or header: {', '.join(cells)[:60]}")
        elif len(cells) != width or not cells[0]:
            raise UserError(
                f"{path}, line {line}: expected a token and its tag in {width} cells, as on other "
                f"lines, but found {cells}. Correct the line, or delete it."
            )
        elif width != CONLL_U or cells[0].isdecimal():  # a row "1-2" repeats the next two
            sentence.append((cells[token], cells[tag]))
            started = True


def _token_and_tag(path: Path, rows: list[FileRow], column: int | None) -> tuple[int, int]:
    """The columns of the tokens and of their tags."""
    width = len(rows[0].cells)
    if column and not 2 <= column <= width:
        raise UserError(
            f"{path} has tokens in its first column, and {width} columns in all. Give --tag-column "
            f"a number from 2 to {width}."
        )
    if width == CONLL_U:
        return 1, (column or 4) - 1
    kinds = [len({row.cells[i] for row in rows}) for i in range(width)]
    varied = [column - 1] if column else [i for i in range(1, width) if kinds[i] > 1] or [1]
    if len(varied) > 1:
        raise UserError(
            f"{path}, from line {rows[0].line}: columns {', '.join(str(i + 1) for i in varied)} "
            "could each hold the tags. Choose one with --tag-column, by number."
        )
    if kinds[varied[0]] > max(2 * kinds[0], 20):
        raise UserError(
            f"{path} has {kinds[varied[0]]:,} different tags for {kinds[0]:,} different tokens. "
            "Put the token in the first column, and its tag after it."
        )
    return 0, varied[0]
