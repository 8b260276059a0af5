"""A table among the rows of a file: where it starts, its columns' names, and what is missing."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...console import UserError, say
from ..files import read_text
from .rows import DELIMITERS, FileRow, delimited_rows, find_delimiter, is_json, json_rows

MAX_ROWS = 1_000_000
MAX_TITLE_ROWS = 12
MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}

_NUMBER = re.compile(
    r"[$€£¥₩]?\s?[-+−(]?[$€£¥₩]?[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?\)?\s?[%$€£¥₩]?", re.I
)
_DATE = re.compile(
    r"\d{4}[-/]\d\d?|\d{1,4}([-/.]) ?\d\d?\1 ?\d{1,4}\.?([ T,].*)?|\d\d?:\d\d.*|"
    r"(\w+,? )?(\d\d?\.?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d.*|"
    r"\d{4}[- ]?q[1-4]|q[1-4][- ]?\d{4}",
    re.I,
)


@dataclass
class Table:
    path: Path
    header: list[str]  # empty if the file has none
    rows: list[FileRow]  # all of one width
    delimiter: str = ""
    list_columns: set[int] = field(default_factory=set)

    @property
    def columns(self) -> range:
        return range(len(self.rows[0].cells))

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def sample(self, column: int) -> list[str]:
        return _sample(self.rows, column)

    def describe(self, *columns: int) -> str:
        named = self.header or [""] * len(self.columns)
        return ", ".join(f"{i + 1} ({named[i]})" if named[i] else str(i + 1) for i in columns)

    def named(self, names: Collection[str]) -> list[int]:
        return [i for i, name in enumerate(self.header) if _key(name) in map(_key, names)]

    def choose(self, choice: str | None, candidates: Sequence[int], what: str, flag: str) -> int:
        """The column that the user chose with `flag`, or else the only candidate."""
        if choice is not None:
            candidates = self.named([choice])
            if not candidates and choice.isdecimal() and int(choice) - 1 in self.columns:
                candidates = [int(choice) - 1]
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            problem = f"columns {self.describe(*candidates)} could each hold {what}"
        else:
            problem = (
                f"no column is called {choice!r}" if choice else f"no column looks like {what}"
            )
            problem += f". The columns are {self.describe(*self.columns[:20])}"
        raise UserError(
            f"{self.path}, from line {self.rows[0].line}: {problem}. Choose one with {flag}, by "
            "name or number."
        )

    def complete_rows(self, columns: Sequence[int], skip: bool, label: int = -1) -> list[FileRow]:
        """The rows with a value in these columns. In a text, "NA" is a value; as a label, not."""

        def gaps(row: FileRow) -> list[int]:
            return [i for i in columns if row.cells[i].lower() in (MISSING if i == label else {""})]

        faulty = [row for row in self.rows if gaps(row)]
        if faulty and (not skip or len(faulty) == len(self.rows)):
            raise UserError(
                f"{self.path}, line {faulty[0].line}: column {self.describe(gaps(faulty[0])[0])} "
                f"has no value ({len(faulty):,} such row(s) in all). Fill it in, or leave such "
                "rows out with --skip-missing."
            )
        if faulty:
            say(f"{self.path}: left out {len(faulty):,} row(s), first line {faulty[0].line}.")
        return [row for row in self.rows if not gaps(row)] if faulty else self.rows


def read_table(path: Path, names: Collection[str | None], delimiters: str = DELIMITERS) -> Table:
    """`names` are those that the caller would expect in a header."""
    text = read_text(path)
    if text.count("\n") > MAX_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS:,} lines, the limit. Give a part of it.")
    if is_json(path, text):
        header, rows, lists = json_rows(path, text)
        table = Table(path, header, rows if header else [], list_columns=lists)
    else:
        delimiter = find_delimiter(path, text, delimiters)
        rows = [row for row in delimited_rows(path, text, delimiter) if row.cells]
        table = _find_table(path, rows, {_key(name) for name in names if name})
        table.delimiter = delimiter
    if not table.rows:
        raise UserError(f"{path} has no rows of data. Check that it is the right file.")
    return table


def _find_table(path: Path, rows: list[FileRow], names: set[str]) -> Table:
    if not rows:
        return Table(path, [], [])
    start, header = _start(rows, names)
    for row in rows[: start - bool(header)]:
        say(f"{path}, line {row.line}: took this for a title: {', '.join(row.cells)[:60]}")
    if header:
        say(
            f"{path}, line {rows[start - 1].line}: took this for a header: {', '.join(header)[:60]}"
        )
    body = [row for row in rows[start:] if row.cells != header]
    if len(body) < len(rows) - start:
        say(f"{path}: passed over {len(rows) - start - len(body)} repeat(s) of the header.")
    widths = Counter(len(row.cells) for row in body)
    width = max([len(header), *(w for w, count in widths.items() if 3 * count >= len(body))])
    width = width or max(widths)
    for row in body:
        if len(row.cells) > width:
            raise UserError(
                f"{path}, line {row.line}: this row has {len(row.cells)} cells, and the table has "
                f"{width} column(s). If a text holds the separator, put quotes around it."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    return Table(path, header and header + [""] * (width - len(header)), body)


def _start(rows: list[FileRow], names: set[str]) -> tuple[int, list[str]]:
    """The first row of data, and the header. Above them there may be titles."""
    usual = Counter(row.filled for row in rows[:1000]).most_common(1)[0][0]
    start, header = 0, list[str]()
    for i, row in enumerate(rows[:MAX_TITLE_ROWS]):
        is_title = row.filled == 1 < usual or row.cells[0].startswith("# ")
        votes = [_differs(cell, _sample(rows[i + 1 :], k)) for k, cell in enumerate(row.cells)]
        known = sum(_key(cell) in names for cell in row.cells)
        if not is_title and (known >= min(2, usual) or (known and True in votes)):
            return i + 1, row.cells
        if False in votes and not is_title:  # a row of data
            break
        if not is_title and True in votes:
            start, header = i + 1, row.cells
        elif is_title and not header:
            start = i + 1
        else:
            break
    return start, header


def _differs(cell: str, below: list[str]) -> bool | None:
    """Whether a cell is unlike those below it. In a column of free text there is no telling."""
    if cell.lower() in MISSING or not below:
        return None
    if (usual := column_kind(below)) != "text":
        return kind(cell) != usual
    return cell.casefold() not in map(str.casefold, below) if is_categorical(below) else None


def kind(cell: str) -> str:
    if len(cell) > 40:
        return "text"
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def column_kind(cells: list[str]) -> str:
    kinds = Counter(kind(cell) for cell in cells[:: 1 + len(cells) // 100])
    return next((name for name, count in kinds.items() if count >= 0.7 * kinds.total()), "text")


def is_categorical(cells: list[str]) -> bool:
    """Few values, each used often, and none as long as a sentence."""
    values = set(map(str.casefold, cells))
    few = len(values) <= max(2, len(cells) // 4)
    return few and len(values) < len(cells) and all(len(value.split()) <= 4 for value in values)


def _sample(rows: list[FileRow], column: int) -> list[str]:
    """A column's values, from the top and from all through the file."""
    rows = rows[:500] + rows[500 :: 1 + len(rows) // 2000]
    cells = (row.cells[column] for row in rows if column < len(row.cells))
    return [cell for cell in cells if cell.lower() not in MISSING]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()
