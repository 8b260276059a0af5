"""A delimited or JSON Lines file as rows of cells, each with its line number."""

import csv
import io
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from ...console import UserError
from ..files import MAX_FILE_BYTES, normalise

DELIMITERS = "\t,;|"


class FileRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def find_delimiter(path: Path, text: str, candidates: str = DELIMITERS) -> str:
    """One of the candidates, or "" for a file of one column."""
    import clevercsv

    # A file of long reviews needs many characters to show a few rows.
    lines = [line for line in text[:300_000].split("\n")[:200] if line.strip(" " + DELIMITERS)]
    if path.suffix.lower() in (".tsv", ".tab") or 2 * sum("\t" in x for x in lines) > len(lines):
        candidates = "\t" if any("\t" in line for line in lines) else candidates
    # Only the outline of a row matters, and an apostrophe or a backslash is part of the text.
    outline = re.sub(r'[^\n"\t,;| ]+(?: +[^\n"\t,;| ]+)*', "x", "\n".join(lines))
    if candidates == "\t":
        return "\t"
    dialect = clevercsv.Detector().detect(outline, list(candidates)) if lines else None
    return (dialect and dialect.delimiter) or ""


def delimited_rows(path: Path, text: str, delimiter: str) -> list[FileRow]:
    """Every row, blank ones too. Cells are stripped, and empty ones at the end left out."""
    if delimiter != "\t":
        return _parse(path, text, delimiter or "\t", csv.QUOTE_MINIMAL)
    # Spreadsheets quote the cells of a TSV file. Most other programs leave quotes in as text.
    bare = _parse(path, text, "\t", csv.QUOTE_NONE)
    try:
        quoted = _parse(path, text, "\t", csv.QUOTE_MINIMAL) if '"' in text else bare
    except UserError:
        return bare
    swallowed_rows = any("\t" in cell and "\n" in cell for row in quoted for cell in row.cells)
    return bare if swallowed_rows or _misfits(bare) < _misfits(quoted) else quoted


def _parse(path: Path, text: str, delimiter: str, quoting: Any) -> list[FileRow]:
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows, line = [], 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            rows.append(FileRow(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quotation mark is out of place ({error}). In CSV, put quotes "
            'around the whole cell and write a quote inside it as "". Or save the file as TSV.'
        ) from None
    return rows


def _misfits(rows: list[FileRow]) -> int:
    widths = Counter(len(row.cells) for row in rows if row.cells)
    return widths.total() - max(widths.values(), default=0)


def is_json(path: Path, text: str) -> bool:
    suffixes = (".jsonl", ".ndjson", ".json")
    return path.suffix.lower() in suffixes or bool(re.match(r'\s*\{\s*"[^"]*"\s*:', text))


def json_rows(path: Path, text: str) -> tuple[list[str], list[FileRow], set[int]]:
    """The keys, the rows, and the columns that hold lists, which become one item to a line."""
    records: list[tuple[int, dict[str, Any]]] = []
    decoder, blank, at, line = json.JSONDecoder(), re.compile(r"[\s\[\],]*"), 0, 1
    before = 0
    while (at := blank.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, before = line + text.count("\n", before, at), at
        try:
            record, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            record, cause = None, getattr(error, "msg", "too large")
        else:
            cause = f"it is {type(record).__name__}"
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {line}: this is not a JSON object ({cause}). Write one "
                'to a line, such as {"text": "A fine film.", "label": "positive"}.'
            )
        records.append((line, record))
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    lists = {keys.index(k) for _, r in records for k, value in r.items() if isinstance(value, list)}
    return keys, [FileRow(n, [_as_text(r.get(key)) for key in keys]) for n, r in records], lists


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, (" ".join(_as_text(item).split()) for item in value)))
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return normalise(text.strip())
