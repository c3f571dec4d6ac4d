"""Finds the table in a CSV, TSV, Parquet or xlsx file, and keeps every row and cell of it."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from jitl.files.tables.paths import WORKBOOKS, split_sheet
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.text import TEXT, key_of

_SEPARATORS = "\t;,|"
_HEADER_WITHIN, _ROWS_AT_ONCE = 100, 20_000
_COMMENT = re.compile(r"#(?!\d+$)")
NUMBER = re.compile(r"[\s\d.,+\-eE%$€£]*")
UNNAMED = "Unnamed: "

Row = tuple[int, list]  # a line's number, and its cells


def read_sheet(
    path: str,
    expected: Sequence[Any] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
    date_order: str | None = None,
) -> Sheet:
    """The names of some `expected` columns help to find the header."""
    (file, tab), keys = split_sheet(path), set(map(key_of, expected))
    if not file.is_file():
        raise FileNotFoundError(f"{path}: there is no such file.")
    try:
        if file.suffix.lower() in (".parquet", ".pq"):
            sheet = _from_parquet(file)
        elif file.suffix.lower() in WORKBOOKS:
            sheet = _from_workbook(file, tab, keys)
        else:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with io.TextIOWrapper(pa.input_stream(file), codec, newline="") as lines:
                sheet = _from_text(list(lines), keys)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV UTF-8 or, if all the text files are alike, pass "
            "--encoding cp1252, utf-16 or the like."
        ) from error
    except (ValueError, TypeError, LookupError, OSError, CalamineError, pa.ArrowException) as error:
        raise ValueError(f"{path}: {error}") from error
    if sheet.cells.empty:
        raise ValueError(f"{path} has no rows below its header.")
    return replace(sheet, name=path, decimal=decimal, date_order=date_order)


def _titles(header: Sequence[str]) -> list[str]:
    """A name of its own for each column."""
    titles = [" ".join(title.split()) for title in header]
    counts = Counter(filter(None, titles))
    if repeated := [title for title, count in counts.items() if count > 1]:
        raise ValueError(
            f"the header names the column {repeated[0]!r} twice. Rename one, or add a header if it has none."
        )
    return [
        title or f"{UNNAMED}{position}" + ".1" * (f"{UNNAMED}{position}" in counts)
        for position, title in enumerate(titles)
    ]


def _from_parquet(file: Path) -> Sheet:
    pq.read_table(file).validate(full=True)
    table = pd.read_parquet(file, dtype_backend="numpy_nullable")
    # Parquet itself has only categories of text.
    described = (pq.read_schema(file).pandas_metadata or {}).get("columns", ())
    coded = {column.get("name") for column in described if column.get("pandas_type") == "categorical"}
    table = table.astype({name: "category" for name in table if name in coded})
    header, index = list(map(str, table.columns)), table.index
    if index.names != [None] or not index.equals(pd.RangeIndex(len(table))):
        header[:0] = ["" if name is None or str(name) in header else str(name) for name in index.names]
        table = pd.concat(
            [pd.Series(index.get_level_values(level)) for level in range(index.nlevels)]
            + [table.reset_index(drop=True)],
            axis=1,
        )
    cells = table.set_axis(_titles(header), axis=1).set_axis(range(1, len(table) + 1))
    return Sheet("", cells, tuple(header), parquet=file)


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _header_of(rows: list[Row], keys: set[str]) -> tuple[tuple[float, ...], int]:
    """How much the rows look like the expected table, and its header's position. Title rows may come before it."""
    filled = {index: count for index, (_, cells) in enumerate(rows) if (count := sum(not _is_blank(c) for c in cells))}
    if not filled:
        return (), 0
    width, agreeing = Counter(len(rows[index][1]) for index in filled).most_common(1)[0]
    matches = {index: len(keys.intersection(map(key_of, rows[index][1]))) if keys else 0 for index in filled}
    # The header may leave an index column without a name.
    full = max(max(filled.values()) - 1, 2)
    position = max(filled, key=lambda i: (matches[i], len(rows[i][1]) == width or matches[i] > 0, filled[i] >= full))
    return (matches[position], (width > 1) * agreeing / len(filled)), position


def _check_quotes(cells: list[str], separator: str, line: int) -> None:
    """Two stray quotation marks pair up, and make one record of several rows."""
    rows = [text.split(separator) for text in separator.join(cells).splitlines() if text]
    numbers = {tuple(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows}
    whole_rows = len(rows) > 1 and min(map(len, rows)) >= len(cells) > 1
    if whole_rows and len(numbers) == 1 and any(*numbers):
        raise ValueError(f"line {line} opens a quotation mark that takes in the rows below. Close it, or remove it.")
    if whole_rows or any(cell.count(separator) >= len(cells) - 1 > 0 for cell in cells):
        warnings.warn(f"A quoted cell that begins at line {line} runs over what may be several rows.", stacklevel=2)


def _records(
    lines: Iterable[str], separator: str, skipped: int = 0, strict: bool = False, padded: bool = True
) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict), skipped + 1
    try:
        for cells in reader:
            if strict and skipped + reader.line_num > line:
                _check_quotes(cells, separator, line)
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a quotation mark that is not closed, or not doubled ({error}).") from error


def _pads_its_quotes(lines: list[str], separator: str) -> bool:
    """As in `1, "a"`. In other files, a cell's leading spaces are its own."""
    rows = _records((line for line in lines if ' "' in line), separator, padded=False)
    return any(cell.startswith(" ") and cell.lstrip().startswith('"') for _, cells in rows for cell in cells)


def _from_text(lines: list[str], keys: set[str]) -> Sheet:
    csv.field_size_limit(2**31 - 1)
    found = {separator: list(_records(lines[:_HEADER_WITHIN], separator)) for separator in _SEPARATORS}
    headers = {separator: _header_of(rows, keys) for separator, rows in found.items()}
    separator = max(headers, key=lambda separator: headers[separator][0])
    if not headers[separator][0]:
        raise ValueError("the file is empty.")
    skipped = found[separator][headers[separator][1]][0] - 1
    while not lines[-1].strip("\r\n"):
        lines.pop()
    rows = _records(lines[skipped:], separator, skipped, True, _pads_its_quotes(lines[skipped:], separator))
    return _table(rows, separator)


def _rows_of(sheet: CalamineSheet) -> list[Row]:
    """A cell that is merged downwards holds its value in each of its rows."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return list(enumerate(rows, 1))


def _whole(cell: Any) -> Any:
    """A workbook keeps whole numbers as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _from_workbook(file: Path, tab: str | None, keys: set[str]) -> Sheet:
    with CalamineWorkbook.from_path(file) as book:
        if tab is not None and tab not in book.sheet_names:
            raise ValueError(f"there is no such sheet, only {book.sheet_names}.")
        sheets = {
            name: _rows_of(book.get_sheet_by_name(name, load_merged_cells=file.suffix.lower() != ".ods"))
            for name in ([tab] if tab else book.sheet_names)
        }
    headers = {name: _header_of(rows[:_HEADER_WITHIN], keys) for name, rows in sheets.items()}
    matches = {name: likeness[0] for name, (likeness, _) in headers.items() if likeness}
    names = [name for name, count in matches.items() if count == max(matches.values())]
    if len(names) != 1:
        raise ValueError(
            f"the sheets {names} could each be meant: write '{file}#{names[0]}'." if names else "it is empty."
        )
    rows = sheets[names[0]][headers[names[0]][1] :]
    return _table(((line, list(map(_whole, cells))) for line, cells in rows), None)


def _table(rows: Iterator[Row], separator: str | None) -> Sheet:
    """From the header and what follows it. A column with neither a name nor a value is a margin."""
    header, asides = list(map(str, next(rows)[1])), set[int]()
    if all(map(_is_blank, header)):
        raise ValueError("its header is blank.")
    titles, dtype = _titles(header), TEXT if separator else object
    data, parts = _full_rows(header, rows, separator or "", asides), [pd.DataFrame(columns=titles, dtype=dtype)]
    while chunk := dict(islice(data, _ROWS_AT_ONCE)):
        parts.append(pd.DataFrame(np.array(list(chunk.values()), object), list(chunk), titles, dtype=dtype))
    cells = pd.concat(parts[1:] or parts)
    kept = [
        not (_is_blank(given) and all(map(_is_blank, cells[title])))
        for title, given in zip(titles, header, strict=True)
    ]
    spellings = tuple(given for given, keep in zip(header, kept, strict=True) if keep)
    return Sheet("", cells.loc[:, kept], spellings, separator, asides=frozenset(asides))


def _full_rows(header: list[str], rows: Iterator[Row], separator: str, asides: set[int]) -> Iterator[Row]:
    """Each with the header's width. Adds to `asides` its repeats, and notes that are not laid out as rows."""
    titles, width = [title.strip() for title in header], len(header)
    named = [position for position, title in enumerate(titles) if title]
    for line, cells in rows:
        first = next((cell for cell in cells if not _is_blank(cell)), None)
        if first is None:
            # An empty line is a row only in a table of one column.
            if len(cells) > 1 or width == 1:
                yield line, [*cells, *[""] * width][:width]
            continue
        if len(cells) > named[-1] and all(map(_is_blank, cells[width:])):
            if str(first).strip() == titles[named[0]] and [str(cell).strip() for cell in cells] == titles:
                asides.add(line)
        elif _COMMENT.match(first) or (all(map(_is_blank, cells[1:])) and not NUMBER.fullmatch(first)):
            asides.add(line)
            cells = [separator.join(cells)]
        else:
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header has {width}. Is it cut short, or does a "
                "separator or decimal comma lack quotation marks?"
            )
        yield line, cells if len(cells) == width else [*cells, *[""] * width][:width]
