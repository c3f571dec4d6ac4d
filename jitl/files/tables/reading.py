"""Finds the table in a CSV, TSV, Parquet or xlsx file."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from jitl.files.tables.numbers import TEXT, as_text
from jitl.files.tables.paths import WORKBOOKS, split_sheet
from jitl.files.tables.sheet import Sheet, key_of

_SEPARATORS = "\t;,|"
_HEADER_WITHIN, _ROWS_AT_ONCE = 100, 20_000
_NUMBER = re.compile(r"[\s\d.,+\-eE%$€£]*")
_COMMENT = re.compile(r"#(?!\d+$)")
_TOTAL, _STATISTIC = r"(?:grand |sub)?totals?\b", r"(?:sum|mean|average|median|std|overall)\b"
UNNAMED = "Unnamed: "

Row = tuple[int, list]  # a line's number, and its cells


def read_sheet(path: str, expected: Sequence[Any] = (), decimal: str | None = None, encoding: str = "utf-8") -> Sheet:
    """The names of some `expected` columns help to find the header."""
    (file, sheet), keys, separator = split_sheet(path), set(map(key_of, expected)), None
    if not file.is_file():
        raise FileNotFoundError(f"{path}: there is no such file.")
    try:
        if file.suffix.lower() in (".parquet", ".pq"):
            cells = _from_parquet(file)
        elif file.suffix.lower() in WORKBOOKS:
            cells = _from_workbook(file, sheet, keys)
        else:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with io.TextIOWrapper(pa.input_stream(file), codec, newline="") as lines:
                cells, separator = _from_text(path, lines, keys)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV UTF-8, or pass --encoding cp1252, utf-16 or the like."
        ) from error
    except (ValueError, LookupError, OSError, CalamineError, pa.ArrowException) as error:
        raise ValueError(f"{path}: {error}") from error
    cells = _without_notes(path, cells)
    if cells.empty:
        raise ValueError(f"{path} has no rows below its header.")
    return Sheet(path, cells, separator, decimal)


def _from_parquet(file: Path) -> pd.DataFrame:
    table = pd.read_parquet(file)
    named = [name for name in table.index.names if name is not None and name not in table]
    table = (table.reset_index(named) if named else table).reset_index(drop=True).rename(columns=str)
    for name, cells in table.items():
        if pd.api.types.infer_dtype(cells) == "bytes":
            table[name] = cells.map(bytes.hex, na_action="ignore")
    return table.set_axis(table.index + 1).dropna(how="all")


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _header_of(rows: list[Row], keys: set[str]) -> tuple[tuple[float, ...], int]:
    """How much the rows look like the expected table, and its header's position. Title rows may come before it."""
    filled = {index: count for index, (_, cells) in enumerate(rows) if (count := sum(not _is_blank(c) for c in cells))}
    if not filled:
        return (), 0
    width, agreeing = Counter(len(rows[index][1]) for index in filled).most_common(1)[0]
    matches = {index: len(keys.intersection(map(key_of, rows[index][1]))) for index in filled}
    # The header may leave an index column without a name.
    full = max(max(filled.values()) - 1, 2)
    position = max(filled, key=lambda i: (matches[i], len(rows[i][1]) == width or matches[i] > 0, filled[i] >= full))
    return (matches[position], (width > 1) * agreeing / len(filled)), position


def _check_quotes(cells: list[str], separator: str, line: int) -> None:
    """Two stray quotation marks pair up, and make one record of several rows."""
    rows = [text.split(separator) for text in separator.join(cells).splitlines() if text]
    numbers = {tuple(bool(_NUMBER.fullmatch(cell)) for cell in row) for row in rows}
    whole_rows = len(rows) > 1 and min(map(len, rows)) >= len(cells) > 1
    if whole_rows and len(numbers) == 1 and any(*numbers):
        raise ValueError(f"line {line} opens a quotation mark that takes in the rows below. Close it, or remove it.")
    if whole_rows or any(cell.count(separator) >= len(cells) - 1 > 0 for cell in cells):
        warnings.warn(f"A quoted cell that begins at line {line} runs over what may be several rows.", stacklevel=2)


def _records(lines: Iterable[str], separator: str, skipped: int = 0, strict: bool = False) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), skipped + 1
    try:
        for cells in reader:
            if strict and skipped + reader.line_num > line:
                _check_quotes(cells, separator, line)
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a quotation mark that is not closed, or not doubled ({error}).") from error


def _from_text(name: str, lines: Iterator[str], keys: set[str]) -> tuple[pd.DataFrame, str]:
    head = list(islice(lines, _HEADER_WITHIN))
    found = {}
    for separator in _SEPARATORS:
        # Under the wrong separator, a wide row is one cell, and too long for the reader.
        with suppress(ValueError):
            found[separator] = list(_records(head, separator))
    if not found:
        raise ValueError("it is not a table: a cell is too long, or a quotation mark is not closed.")
    headers = {separator: _header_of(rows, keys) for separator, rows in found.items()}
    separator = max(headers, key=lambda separator: headers[separator][0])
    if not headers[separator][0]:
        raise ValueError("the file is empty.")
    skipped = found[separator][headers[separator][1]][0] - 1
    return _table(name, _records(chain(head[skipped:], lines), separator, skipped, strict=True), TEXT), separator


def _rows_of(sheet: CalamineSheet) -> list[Row]:
    """A cell that is merged downwards holds its value in each of its rows."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return list(enumerate(rows, 1))


def _from_workbook(file: Path, sheet: str | None, keys: set[str]) -> pd.DataFrame:
    with CalamineWorkbook.from_path(file) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"there is no such sheet, only {book.sheet_names}.")
        sheets = {
            name: _rows_of(book.get_sheet_by_name(name, load_merged_cells=file.suffix.lower() != ".ods"))
            for name in ([sheet] if sheet else book.sheet_names)
        }
    headers = {name: _header_of(rows[:_HEADER_WITHIN], keys) for name, rows in sheets.items()}
    matches = {name: likeness[0] for name, (likeness, _) in headers.items() if likeness}
    names = [name for name, count in matches.items() if count == max(matches.values())]
    if len(names) != 1:
        raise ValueError(
            f"the sheets {names} could each be meant: write '{file}#{names[0]}'." if names else "it is empty."
        )
    rows = sheets[names[0]][headers[names[0]][1] :]
    # A workbook keeps whole numbers as floats.
    whole = ((line, [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]) for line, cells in rows)
    return _table(str(file), whole, object)


def _table(name: str, rows: Iterator[Row], dtype: Any) -> pd.DataFrame:
    """From the header and what follows it."""
    header = [" ".join(str(cell).split()) for cell in next(rows)[1]]
    repeated = [title for title, count in Counter(filter(None, header)).items() if count > 1]
    if repeated:
        raise ValueError(
            f"the header names the column {repeated[0]!r} twice. Rename one, or add a header if it has none."
        )
    titles = [
        title or f"{UNNAMED}{position}" + ".1" * (f"{UNNAMED}{position}" in header)
        for position, title in enumerate(header)
    ]
    data, parts = _data_rows(name, header, rows), [pd.DataFrame(columns=titles, dtype=dtype)]
    while chunk := dict(islice(data, _ROWS_AT_ONCE)):
        parts.append(pd.DataFrame(list(chunk.values()), list(chunk), titles, dtype=dtype))
    table = pd.concat(parts[1:] or parts)
    return table[
        [title for title, given in zip(titles, header, strict=True) if given or not all(map(_is_blank, table[title]))]
    ]


def _data_rows(name: str, header: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    """Leaves out empty rows, repeats of the header, and notes that are not laid out as rows."""
    named, notes = [position for position, title in enumerate(header) if title], {}
    for line, cells in rows:
        first = next((cell for cell in cells if not _is_blank(cell)), None)
        if first is None or (first == header[named[0]] and [str(cell).strip() for cell in cells] == header):
            continue
        if len(cells) > named[-1] and all(map(_is_blank, cells[len(header) :])):
            yield line, cells if len(cells) == len(header) else [*cells, *[""] * len(header)][: len(header)]
        elif _COMMENT.match(first) or (all(map(_is_blank, cells[1:])) and not _NUMBER.fullmatch(first)):
            notes[line] = first
        else:
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header has {len(header)}. Is it cut short, or does a "
                "separator or decimal comma lack quotation marks?"
            )
    _warn_of_notes(name, pd.Series(notes))


def _without_notes(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Leaves out rows that hold only a remark, and the totals at the end."""
    if table.empty or table.shape[1] < 2 or pd.api.types.is_numeric_dtype(table.iloc[:, 0]):
        return table
    first = as_text(table.iloc[:, 0])
    is_word = ~first.str.fullmatch(_NUMBER.pattern)
    remarks = is_word & (first.str.contains("^#|:| .* ") | (is_word.mean() < 0.5))
    for column in table.columns[1:]:
        remarks.loc[remarks] = as_text(table.loc[remarks, column]) == ""
    # Among categories, "Average" is one more.
    is_category = is_word.mean() >= 0.5 and first.nunique() < max(8, len(first) / 2)
    totals = first.str.match(_TOTAL if is_category else f"{_TOTAL}|{_STATISTIC}") & ~first.duplicated(keep=False)
    notes = remarks | (remarks | totals).astype(bool)[::-1].cummin()[::-1]
    _warn_of_notes(name, table.iloc[:, 0][notes])
    return table[~notes]


def _warn_of_notes(name: str, notes: pd.Series) -> None:
    if len(notes):
        example = f"such as {notes.iloc[0]!r} at line {notes.index[0]}"
        warnings.warn(f"{name}: left out {len(notes)} row(s) of notes or totals, {example}.", stacklevel=2)
