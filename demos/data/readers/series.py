"""One column of numbers from a user's table, in time order."""

import re
from collections.abc import Callable
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinygrad_rnn.core.tensor import Array

from ...console import UserError, say
from ..files import read_text
from .rows import DELIMITERS
from .tables import MISSING, Table, column_kind, kind, read_table

TIME_NAMES = ["date", "time", "datetime", "timestamp", "period", "t", "index", "id"]
TIME_NAMES += ["year", "quarter", "month", "week", "day"]
DATES_CHECKED = 2000


class Series(NamedTuple):
    name: str
    values: Array  # NaN where one is missing


def read_series(
    path: Path, column: str | None = None, decimal: str | None = None, allow_missing: bool = False
) -> Series:
    """`decimal` is "point" or "comma", for a file whose numbers do not settle that themselves."""
    # Under a heading with no comma in it, 12,5 is one number and not two columns.
    first, *rest = read_text(path)[:2000].strip().split("\n")[:-1] or [""]
    lone = all(re.fullmatch(r"\s*(-?\d+(,\d+)?|NA)?\s*", line) for line in rest)
    lone = lone and (decimal == "comma" or "," not in first)
    delimiters = DELIMITERS.replace(",", "") if lone else DELIMITERS
    table = read_table(path, [column] if column and not column.isdecimal() else [], delimiters)
    if table.delimiter == "," and len(table.columns) == 2 and not table.header:
        _refuse_split_decimals(table, column)
    if len(table.columns) == 1 and table.rows[-1].line - table.rows[0].line >= len(table.rows):
        say(f"{path}: passed over blank lines. If they stand for missing values, write NA there.")
    kinds = [column_kind(table.sample(i)) for i in table.columns]
    numeric = [i for i in table.columns if kinds[i] == "number"]
    clocks = [i for i in numeric if i in table.named(TIME_NAMES) or _counts(table.sample(i))]
    candidates = [i for i in numeric if i not in clocks] or numeric
    chosen = table.choose(column, candidates, "the series", "--column")

    def place(i: int) -> str:
        return f"{path}, line {table.rows[i].line}, column {table.describe(chosen)}"

    decimal = decimal or (
        "point" if table.delimiter == "," and "," not in "".join(table.cells(chosen)) else None
    )
    values = to_numbers(table.cells(chosen), place, decimal, table.delimiter == ";")
    if len(gaps := np.flatnonzero(np.isnan(values))) and not allow_missing:
        raise UserError(
            f"{place(int(gaps[0]))}: there is no value ({len(gaps):,} missing in all). Fill it in, "
            "or repeat the value before it with --fill-missing."
        )
    dates = [i for i in table.columns if kinds[i] == "date"]
    falling = (_falls(table.sample(i)) for i in clocks if i != chosen)
    if _is_newest_first(table, dates[0]) if dates else any(falling):
        say(f"{path} has the newest row first, so it is read from the bottom up.")
        values = values[::-1]
    return Series((table.header and table.header[chosen]) or f"column {chosen + 1}", values)


def _refuse_split_decimals(table: Table, column: str | None) -> None:
    """A lone column of 12,5 looks like two columns of whole numbers."""
    whole, fraction = table.sample(0), table.sample(1)
    if (
        not column
        and not _counts(whole)
        and all(re.fullmatch(r"-?\d+", c) for c in whole + fraction)
    ):
        raise UserError(
            f"{table.path}, line {table.rows[0].line}: is {','.join(table.rows[0].cells)} one "
            "number or two columns? Say --decimal comma, or choose a column with --column."
        )


def to_numbers(
    cells: list[str],
    place: Callable[[int], str],
    decimal: str | None,
    points_may_group: bool = False,
) -> Array:
    """Read the whole column with decimal points or with decimal commas, whichever fits it all."""
    marks = {"point": ".,", "comma": ",."}
    readings = {
        d: [_number(c, *marks[d]) for c in cells] for d in ([decimal] if decimal else marks)
    }
    best = min(readings.values(), key=lambda reading: reading.count(None))
    if None in best:
        i = best.index(None)
        advice = (
            "Write all the numbers in one way"
            if kind(cells[i]) == "number"
            else "Correct it, or choose another --column"
        )
        raise UserError(f"{place(i)}: {cells[i][:40]!r} does not read as a number. {advice}.")
    if all(None not in reading for reading in readings.values()) and not decimal:
        for i, (point, comma) in enumerate(zip(*readings.values(), strict=True)):
            if abs(point - comma) > 0 and (points_may_group or "," in cells[i]):
                raise UserError(
                    f"{place(i)}: {cells[i]!r} could be {point:g} or {comma:g}. Say which mark is "
                    "the decimal one, with --decimal point or --decimal comma."
                )
    return np.array(best, float)


def numbers_on_line(line: str, place: str, decimal: str | None) -> Array:
    """Commas separate the numbers, unless semicolons or spaces alone do."""
    commas_inside = decimal == "comma" or ";" in line or re.search(r"\d,\d+\s+[-+\d]", line)
    cells = re.findall(r"[^\s;]+" if commas_inside else r"[^\s,]+", line)
    values = to_numbers(cells, lambda _: place, decimal if commas_inside else "point")
    if np.isnan(values).all():
        raise UserError(f"{place}: there is no number. Give the latest values, oldest first.")
    return values


def _number(cell: str, decimal: str, group: str) -> float | None:
    """NaN if the value is missing, and None if it is not a number."""
    if cell.lower() in MISSING | {"-", "?"}:
        return np.nan
    cell = re.sub(r"[$€£¥₩%]", "", cell).replace("−", "-").strip()
    cell = re.sub(r"^\((.*)\)$", r"-\1", cell)  # as accountants write it
    whole = rf"[1-9]\d{{0,2}}(?:[{group}\s'’]\d{{3}})+|\d*"
    match = re.fullmatch(rf"([-+]?)({whole})(?:[{decimal}](\d*))?([eE][-+]?\d+)?", cell)
    if not match or not (match[2] or match[3]):
        return None
    sign, digits, fraction, exponent = match.groups("")
    value = float(sign + re.sub(r"\D", "", digits) + f".{fraction}{exponent}")
    return value if abs(value) < 1e150 else None


def _counts(cells: list[str]) -> bool:
    """Row numbers or years: whole numbers at an even pace."""
    cells = cells[:100]
    if len(cells) < 3 or not all(map(str.isdecimal, cells)):
        return False
    paces = {int(b) - int(a) for a, b in pairwise(cells)}
    return len(paces) == 1 and paces != {0}


def _falls(cells: list[str]) -> bool:
    """Whether whole numbers, such as years or 20240131, go down and never up."""
    paces = np.diff([float(cell) for cell in cells if cell.isdecimal()])
    return bool(paces.any() and (paces <= 0).all())


def _quarter_as_month(cell: str) -> str:
    year, quarter = re.search(r"\d{4}", cell), re.search(r"[qQ]([1-4])", cell)
    return f"{year[0]}-{3 * int(quarter[1]):02}" if year and quarter else cell


def _is_newest_first(table: Table, column: int) -> bool:
    """Only the order matters, so 01/02/2024 may be read in whichever way keeps the rows in one."""
    from dateutil.parser import parse  # type: ignore[import-untyped]

    rows = [*table.rows[: -1 : 1 + len(table.rows) // DATES_CHECKED], table.rows[-1]]
    if re.match(r"\d\d?:", rows[0].cells[column]):  # a time of day starts again at midnight
        return False
    slack, faults = timedelta(hours=1), []  # clocks go back an hour in the autumn
    # A spreadsheet writes January 2010 as Jan-10, which needs a day before it to read as a month.
    day = "1-" * all(re.fullmatch(r"[A-Za-z]+[- ]\d\d", row.cells[column]) for row in rows)
    for options in ({}, {"dayfirst": True}, {"yearfirst": True}):
        dates = []
        for row in rows:
            try:
                dates.append(
                    parse(day + _quarter_as_month(row.cells[column]), ignoretz=True, **options)
                )
            except ValueError, OverflowError:
                raise UserError(
                    f"{table.path}, line {row.line}: {row.cells[column][:40]!r} is not a date. "
                    "Correct it, or delete the row if it is a total or a note."
                ) from None
        falling = sum((b < a) - (b > a) for a, b in pairwise(dates)) > 0
        wrong = [
            i for i, (a, b) in enumerate(pairwise(dates)) if (b - a if falling else a - b) > slack
        ]
        if not wrong:
            return falling
        faults.append(rows[wrong[0] + 1])
    row = max(faults)
    raise UserError(
        f"{table.path}, line {row.line}: {row.cells[column]} is out of time order. Sort the rows "
        "by date, and keep one series to a file."
    )
