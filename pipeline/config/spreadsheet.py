"""Reads a CSV file as spreadsheets save it. What could be read in two ways is refused, by line."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from pipeline.errors import InputError

_FLAGS = {"true": True, "false": False}
_POINT = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?)([eE][-+]?\d+)?")
_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_DAYS += [
    f"{first}{mark}{second}{mark}{year}"
    for first, second in (("%d", "%m"), ("%m", "%d"))
    for mark in "/-"
    for year in ("%Y", "%y")
]


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str) -> list[dict[str, Any]]:
    """A map for each row, without its empty cells. Errors start with their line."""
    separator, (header, *rows) = _table(text)
    columns = {}
    for index in range(max(len(row.cells) for row in (header, *rows))):
        cells = {row.line: row.cells[index] for row in rows if index < len(row.cells) and row.cells[index]}
        if not (name := header.cells[index] if index < len(header.cells) else ""):
            if cells and index:  # an unnamed first column is an index, as pandas writes it
                raise InputError(
                    f"line {min(cells)}: column {index + 1} has no name in the header, on line {header.line}."
                )
        elif name in columns:
            raise InputError(f"line {header.line}: there are two columns called {name}. Rename one.")
        else:
            columns[name] = cells
    if numeric := [name for name in columns if _POINT.fullmatch(name)]:
        raise InputError(f"line {header.line}: {numeric[0]} is no name for a column. Put a header above the values.")
    has_commas = _has_decimal_commas([cell for own in columns.values() for cell in own.values()], separator)
    values = {name: _column(name, cells, has_commas) for name, cells in columns.items()}
    return [{name: own[row.line] for name, own in values.items() if row.line in own} for row in rows]


def _table(text: str) -> tuple[str, list[_Row]]:
    """The separator, and the rows from the header on. A title above the header has one cell, and is dropped."""
    text = re.sub(r"\A\"?sep=.\"?(?=[\r\n])", "", text)  # Excel's hint
    for separator in "\t;,|":
        rows = _rows(text, separator)
        start = next((index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), None)
        if start is not None and start < len(rows) - 1 and not _is_data(rows[start]):
            return separator, rows[start:]
        if rows and all(len(row.cells) > 1 for row in rows):  # one column, and empty ones; or no header
            return separator, rows
    return "", _rows(text, "\x1f") or [_Row(1, [])]


def _is_data(row: _Row) -> bool:
    return any(cell[:1].isdigit() and not re.search(r"[^\W\d]", cell) for cell in row.cells)


def _rows(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Save it again as CSV.") from None
    return [row for row in rows if any(row.cells)]


def _has_decimal_commas(cells: Sequence[str], separator: str) -> bool | None:
    """None if nothing shows it, so that 1,500 could be either."""
    if any(_COMMA.fullmatch(cell) and not _POINT.fullmatch(cell) for cell in cells):
        return True
    return False if separator == "," or any(_POINT.fullmatch(c) and not _COMMA.fullmatch(c) for c in cells) else None


def _column(name: str, cells: dict[int, str], has_commas: bool | None) -> dict[int, Any]:
    """A column has one type: flags, whole numbers, numbers, dates or text. A number such as 007 is text."""
    if all(cell.casefold() in _FLAGS for cell in cells.values()):
        return {line: _FLAGS[cell.casefold()] for line, cell in cells.items()}
    found = {line: _number(line, cell, has_commas) for line, cell in cells.items()}
    numbers = {line: value for line, value in found.items() if value is not None}
    if len(numbers) == len(cells):
        are_whole = all(isinstance(value, int) for value in numbers.values())
        return {line: value if are_whole else float(value) for line, value in numbers.items()}
    odd = [line for line in cells if line not in numbers and not cells[line].isdecimal()]
    if numbers and odd:
        fix = "Remove any title or total, or use JSON Lines for mixed values."
        raise InputError(f"line {odd[0]}: {cells[odd[0]]!r:.80} is no number, but others under {name!r:.80} are. {fix}")
    return _dates(cells) or dict(cells)


def _number(line: int, cell: str, has_commas: bool | None) -> int | float | None:
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", cell.replace("\N{MINUS SIGN}", "-"))
    if has_commas is None and "," in cell and _POINT.fullmatch(cell):
        raise InputError(f"line {line}: {cell} could have a decimal comma or a thousands one. Write it without.")
    if has_commas and _COMMA.fullmatch(cell):
        cell = cell.replace(".", "").replace(",", ".")
    elif _POINT.fullmatch(cell):
        cell = cell.replace(",", "")
    else:
        return None
    return int(cell) if cell.lstrip("+-").isdecimal() and len(cell) < 100 else float(cell)


def _dates(cells: dict[int, str]) -> dict[int, Any] | None:
    """As YYYY-MM-DD, which a spreadsheet will have turned into its own spelling."""
    readings = []
    for spelling in _DAYS:
        with suppress(ValueError):
            readings.append(
                {line: datetime.strptime(cell, spelling).date().isoformat() for line, cell in cells.items()}
            )
    for line in (line for line in cells if len({reading[line] for reading in readings}) > 1):
        raise InputError(
            f"line {line}: {cells[line]} could have the day or the month first. Write dates as YYYY-MM-DD."
        )
    return readings[0] if readings else None
