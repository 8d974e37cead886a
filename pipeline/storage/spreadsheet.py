"""Reads scenarios and logs from CSV files, as spreadsheets save them. What is ambiguous is refused, by line."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

_LINES_FOR_LAYOUT = 200
_EXCELS_HINT = re.compile(r"\A\"?sep=.\"?(?=[\r\n])")
_FLAGS = {"true": True, "false": False}
_POINT = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?)([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_TITLE = re.compile(r".+:|(export|creat|generat|prepar|print|download|updat|sav)ed (by|on|at|from)", re.IGNORECASE)
_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_DAYS += ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y", "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"]


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str) -> list[dict[str, Any]]:
    """Returns a map for each row, without its empty cells. Errors start with their line."""
    separator, (header, *rows), has_bare_title = _table(text)
    rows = [row for row in rows if not _repeats(header, row)]
    if len(rows) > 1 and _TOTAL.fullmatch(label := next(filter(None, rows[-1].cells))):
        raise InputError(f"line {rows[-1].line}: {label!r} seems to be a total, not a scenario. Remove or rename it.")
    columns = {name: _cells(rows, index) for name, index in _named_columns(header, rows).items()}
    is_all_text = not any(_is_value(cell) for row in rows[:1] for cell in row.cells)  # so no type marks the header
    for name in (n for n in columns if _is_value(n) or (is_all_text and _is_like_any(n, columns[n].values()))):
        raise InputError(f"line {header.line}: {name} is no name for a column. Put a header above the values.")
    marks = _marks_by_column(columns, separator)
    values = {name: _column(name, cells, marks[name]) for name, cells in columns.items()}
    if has_bare_title and all(isinstance(value, str) for own in values.values() for value in own.values()):
        raise InputError(f"line {header.line}: this may be the header, or a value. Quote it, or remove the line above.")
    if rows and is_all_text and _TITLE.fullmatch(header.cells[0]):
        fix = "Remove the line, or else rename the column."
        raise InputError(f"line {header.line}: {header.cells[0]!r:.80} seems to start a title, not the header. {fix}")
    return [{name: own[row.line] for name, own in values.items() if row.line in own} for row in rows]


def read_frame(text: str, is_wanted: Callable[[str], bool]) -> "DataFrame":
    """Reads a long table as `read_table` reads a short one. It is indexed by line, and only wanted columns get types.

    The first lines show the layout, and pandas parses the rest. Only a column that is not numbers is read by cell.
    """
    import pandas as pd

    lines = io.StringIO(text := _EXCELS_HINT.sub("", text), newline="")
    separator, (header, *rows), _ = _table("".join(islice(lines, _LINES_FOR_LAYOUT)))
    rows = [row for row in rows if not _repeats(header, row)]
    if not (places := _named_columns(header, rows)):
        return pd.DataFrame()
    for name in filter(_is_value, places):
        raise InputError(f"line {header.line}: {name} is no name for a column. Put a header above the values.")
    marks = _marks_by_column({name: _cells(rows, at) for name, at in places.items() if is_wanted(name)}, separator)
    decimal = "," if separator != "," and {","} in marks.values() else "."
    has_doubt = any(own != {decimal} for own in marks.values())  # then a cell such as 1.500 must be looked at
    layout: dict[str, Any] = {"sep": separator or "\x1f", "decimal": decimal, "skipinitialspace": True}
    layout |= {"header": None, "names": range(max(len(row.cells) for row in (header, *rows))), "index_col": False}
    layout |= {"skiprows": header.line, "skip_blank_lines": False, "keep_default_na": False, "na_values": [""]}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                io.StringIO(text, newline=None), low_memory=False, dtype=str if has_doubt else None, **layout
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(str(error).strip().rpartition("C error: ")[2]) from None
    frame = frame.set_axis(frame.index + header.line + 1)[list(places.values())].set_axis(list(places), axis=1)
    texts = [name for name in frame if frame[name].dtype.kind not in "biuf"]
    frame[texts] = frame[texts].map(lambda cell: str(cell).lstrip("\ufeff").strip() or None, na_action="ignore")
    frame = frame[frame.notna().any(axis=1) & (frame != list(places)).any(axis=1)]  # a header may be repeated
    _require_whole_rows(text, separator or "\x1f", frame.index[frame.iloc[:, -1].isna()], max(places.values()) + 1)
    for name in filter(is_wanted, texts):
        firsts = frame[name].dropna().drop_duplicates().to_dict()
        typed = _column(name, firsts, _decimal_marks(firsts.values()) or marks[name])
        frame[name] = frame[name].map({cell: typed[line] for line, cell in firsts.items()})
    return frame


def _require_whole_rows(text: str, separator: str, doubtful: Sequence[int], width: int) -> None:
    """Some programs leave out the empty cells at a row's end. If just one row is so short, it has lost a value."""
    lines = io.StringIO(text, newline=None).readlines() if len(doubtful) else []
    widths = [len(cells) for cells in csv.reader((lines[at - 1] for at in doubtful), delimiter=separator)]
    counts = Counter(widths)
    for line, own in zip(doubtful, widths, strict=False):
        if own < width and counts[own] == 1:
            raise InputError(f"line {line}: it has {own} cells, and the header has {width}. Complete it, or remove it.")


def _cells(rows: Iterable[_Row], index: int) -> dict[int, str]:
    return {row.line: row.cells[index] for row in rows if index < len(row.cells) and row.cells[index]}


def _named_columns(header: _Row, rows: list[_Row]) -> dict[str, int]:
    places: dict[str, int] = {}
    for index in range(max(len(row.cells) for row in (header, *rows))):
        if not (name := header.cells[index] if index < len(header.cells) else ""):
            cells = _cells(rows, index)
            is_row_number = index == 0 and all(map(str.isdecimal, cells.values()))  # as pandas writes it
            if cells and not is_row_number:
                fault = f"line {min(cells)}: column {index + 1} has no name on line {header.line}"
                raise InputError(f"{fault}. Give it one, or remove any title above the header.")
        elif name in places:
            raise InputError(f"line {header.line}: there are two columns called {name}. Rename one.")
        else:
            places[name] = index
    return places


def _marks_by_column(columns: dict[str, dict[int, str]], separator: str) -> dict[str, set[str]]:
    """Returns each column's decimal marks. One that shows none has those of the others."""
    marks = {name: _decimal_marks(cells.values()) for name, cells in columns.items()}
    usual = set[str]().union(*marks.values())

    def assumed(cells: dict[int, str]) -> set[str]:
        has_commas = "," in usual and any("," in cell for cell in cells.values())
        return usual if separator != "," or has_commas else {"."}

    return {name: own or assumed(columns[name]) for name, own in marks.items()}


def _table(text: str) -> tuple[str, list[_Row], bool]:
    """Returns the separator, the rows from the header on, and whether the line above could be the header itself.

    The separator is the one under which most rows are as wide as the first that it splits. Rows before that are titles.
    """
    text, found, faults = _EXCELS_HINT.sub("", text), [], []
    for separator in "\t;,|":
        try:
            rows = _rows(text, separator)
        except InputError as error:  # quotes make sense only with the right one
            faults.append(error)
            continue
        is_padded = bool(rows) and all(len(row.cells) > 1 for row in rows)  # as with one column, and empty ones
        start = next((index for index, row in enumerate(rows) if any(row.cells[1:])), 0 if is_padded else None)
        if start is not None and not (start and _is_data(rows[start])):
            start = _past_narrow_titles(rows, start)
            header, *body = rows[start:]
            fitting = sum(len(row.cells) == len(header.cells) for row in body)
            is_bare = start > 0 and len(rows[start - 1].cells) == 1 and rows[start - 1].line == header.line - 1
            found += [(fitting, -start, separator, rows[start:], is_bare)] * bool(fitting or not start)
    if found:
        return max(found, key=lambda each: each[:2])[2:]
    if len(faults) == 4:
        raise faults[0]
    return "", _rows(text, "\x1f") or [_Row(1, [])], False


def _past_narrow_titles(rows: list[_Row], start: int) -> int:
    """Returns the header's index. A title such as `Exported by,Anna` has several cells, but fewer than the header.

    The first of the widest rows is the header if it has only names, and the row beneath it has a value.
    """
    widths = [max(index for index, cell in enumerate(row.cells) if cell) + 1 for row in rows]
    widest = widths.index(width := max(widths[start:]), start)
    has_values = any(_is_value(cell) for row in rows[widest + 1 : widest + 2] for cell in row.cells)
    names = rows[widest].cells[:width]
    return widest if has_values and all(names[1:]) and not any(map(_is_value, names)) else start


def _repeats(header: _Row, row: _Row) -> bool:
    """Tells whether the row is the header again, as where two files were joined."""
    names, cells = ([cell.casefold() for cell in each.cells if cell] for each in (header, row))
    if sorted(names) == sorted(cells) and (names != cells or len(names) == 1):
        raise InputError(f"line {row.line}: this seems to repeat the header. Keep one, with its order of columns.")
    return names == cells


def _is_value(cell: str) -> bool:
    """Tells whether it is a flag, a number, a date or a time, which no column is named."""
    is_digits = re.fullmatch(r"[-+\N{MINUS SIGN}.]*\d[\W\d]*([eET][\W\d]+Z?)?", cell)
    return cell.casefold() in _FLAGS or bool(is_digits) or any(_day(cell, spelling) for spelling in _DAYS)


def _is_like_any(name: str, cells: Iterable[str]) -> bool:
    """Tells whether one of the cells differs from the name in its numbers at most, as `site_2` does from `site_1`."""
    return re.sub(r"\d+", "0", name) in {re.sub(r"\d+", "0", cell) for cell in cells}


def _is_data(row: _Row) -> bool:
    return any(cell[:1].isdigit() and not re.search(r"[^\W\d]", cell) for cell in row.cells)


def _rows(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [_Row(reader.line_num, [cell.lstrip("\ufeff").strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Look for a stray quotation mark.") from None
    return [row for row in rows if any(row.cells)]


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """Returns the decimal marks that some cell shows beyond doubt, as 1,5 does and 1,500 does not."""
    fits = ((bool(_POINT.fullmatch(cell)), bool(_COMMA.fullmatch(cell))) for cell in cells)
    return {"." if point else "," for point, comma in fits if point != comma}


def _column(name: str, cells: dict[int, str], marks: set[str]) -> dict[int, Any]:
    """A column has one type: flags, whole numbers, numbers, dates or text. A number such as 007 is text."""
    if flags := {line: _FLAGS[cell.casefold()] for line, cell in cells.items() if cell.casefold() in _FLAGS}:
        _require_all(name, cells, flags, "neither true nor false")
        return flags
    found = {line: _number(line, cell, marks) for line, cell in cells.items()}
    numbers = {line: value for line, value in found.items() if value is not None}
    if len(numbers) == len(cells):
        are_whole = all(isinstance(value, int) for value in numbers.values())
        return {line: value if are_whole else float(value) for line, value in numbers.items()}
    if numbers:
        _require_all(name, cells, {*numbers, *(line for line in cells if cells[line].isdecimal())}, "no number")
    return _dates(name, cells) or dict(cells)


def _require_all(name: str, cells: dict[int, str], fitting: Container[int], fault: str) -> None:
    for line in (line for line in cells if line not in fitting):
        fix = "Leave a missing value empty, and remove any title, units or total. Only JSON Lines can mix types."
        raise InputError(f"line {line}: {cells[line]!r:.80} is {fault}, unlike others under {name!r:.80}. {fix}")


def _number(line: int, cell: str, marks: set[str]) -> int | float | None:
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", cell.replace("\N{MINUS SIGN}", "-"))
    if len(marks) != 1 and re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
        raise InputError(f"line {line}: the mark in {cell} could be a decimal or a thousands one. Add a 0, or drop it.")
    if _COMMA.fullmatch(cell) and (marks == {","} or not _POINT.fullmatch(cell)):
        cell = cell.replace(".", "").replace(",", ".")
    elif _POINT.fullmatch(cell):
        cell = cell.replace(",", "")
    else:
        return None
    return int(cell) if cell.lstrip("+-").isdecimal() and len(cell) < 100 else float(cell)


def _day(cell: str, spelling: str) -> str | None:
    with suppress(ValueError):
        return datetime.strptime(cell, spelling).date().isoformat()
    return None


def _dates(name: str, cells: dict[int, str]) -> dict[int, Any] | None:
    """Spells a date as YYYY-MM-DD, since a spreadsheet will have turned it into its own spelling."""
    texts = list(cells.values())
    spellings = [each for each in _DAYS if any(_day(cell, each) for cell in texts[:1] + texts[-1:])]
    readings = [{line: day for line, cell in cells.items() if (day := _day(cell, each))} for each in spellings]
    if readings:
        fullest = max(readings, key=len)
        _require_all(name, cells, fullest, "no date in the same spelling")
    readings = [reading for reading in readings if len(reading) == len(cells)]
    for line in (line for line in cells if len({reading[line] for reading in readings}) > 1):
        fix = "Write dates as YYYY-MM-DD."
        raise InputError(f"line {line}: {cells[line]} could have the day or the month first. {fix}")
    return readings[0] if readings else None
