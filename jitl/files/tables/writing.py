"""Writes tables in the format that a file's name asks for, with every cell as it came."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jitl.atomic import replacing
from jitl.data.written import CURRENCY
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.text import TEXT, spelled
from jitl.files.tables.workbook import workbook_of

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# A spreadsheet would run these as formulas. A number with a sign is none.
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_SIGNED_NUMBER = f"\\s*[+-]+{CURRENCY}?[\\d.,:' \u00a0\u202f]*(?:[eE][+-]?\\d+)?(?:%|{CURRENCY})? *"


def write_rows(sheets: Sequence[Sheet], added: Mapping[str, pd.Series], path: Path | None) -> None:
    """All the sheets' rows, with some `added` columns."""
    suffix = path.suffix.lower() if path else ".csv"
    if path and suffix == ".parquet" and len(sheets) == 1 and sheets[0].parquet:
        with replacing(path) as file:
            pq.write_table(_extended(pq.read_table(sheets[0].parquet), added), file)
        return
    tables, header = [], dict[str, str]()
    for position, sheet in enumerate(sheets):
        columns = {}
        for (title, cells), spelling in zip(sheet.cells.items(), sheet.header, strict=True):
            name = next(filter(None, (_same_column(title, sheet, other) for other in sheets[:position])), title)
            header.setdefault(name, spelling if spelling.strip() or suffix != ".parquet" else title)
            columns[name] = _typed(cells) if sheet.separator and suffix not in _SEPARATORS else cells
        tables.append(columns)
    stacked = [_stacked([table.get(name) for table in tables], sheets) for name in header]
    _write([*header.values(), *added], [*stacked, *added.values()], path)


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Without a path, CSV goes to standard output."""
    _write(list(table), [cells for _, cells in table.items()], path)


def _same_column(title: str, sheet: Sheet, other: Sheet) -> str | None:
    with suppress(ValueError):
        if (name := other.find(title)) and sheet.find(name) == title:
            return name
    return None


def _stacked(parts: list[pd.Series | None], sheets: Sequence[Sheet]) -> pd.Series:
    """Parts of different types are not cast to a common one, which would round long integers."""
    if all(part is not None and part.dtype == parts[0].dtype for part in parts):  # type: ignore[union-attr]
        return pd.concat(parts) if len(parts) > 1 else parts[0]
    return pd.concat(
        pd.Series([None] * len(sheet.cells), dtype=object) if part is None else part.astype(object)
        for part, sheet in zip(parts, sheets, strict=True)
    )


def _typed(text: pd.Series) -> pd.Series:
    """Numbers, if they would all be written just so again. Codes such as 007 or 250.10 stay text."""
    filled = text.mask(text == "")
    with suppress(ValueError, OverflowError):
        numbers = pa.array(filled).cast(pa.int64())
        if numbers.cast(pa.string()).equals(pa.array(filled).cast(pa.string())):
            return numbers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    with suppress(ValueError):
        given = filled.dropna().tolist()
        again = [repr(float(cell)) for cell in given]
        if given in (again, [cell.removesuffix(".0") for cell in again]) and not {"nan", "inf", "-inf"} & set(again):
            return pa.array(filled).cast(pa.float64()).to_pandas()
    return filled


def _write(header: list[str], columns: list[pd.Series], path: Path | None) -> None:
    if path is None:
        _write_text(header, columns, ",", sys.stdout)
        return
    with replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            pq.write_table(pa.table(list(map(_array, columns)), header), file)
        elif path.suffix.lower() == ".xlsx":
            file.write(workbook_of(header, columns))
        else:
            _write_text(header, columns, _SEPARATORS[path.suffix.lower()], file)


def _array(cells: pd.Series) -> pa.Array:
    """A column of several types becomes text."""
    if cells.dtype != object:
        return pa.array(cells)
    text = spelled(cells)
    cells = cells.mask(text == "", None)
    types = set(map(type, cells.dropna()))
    if len(types) <= 1 or types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells)
    return pa.array(text.mask(text == ""))


def _extended(table: pa.Table, added: Mapping[str, pd.Series]) -> pa.Table:
    """Keeps the types, and what pandas has noted of the index."""
    for name, cells in added.items():
        table = table.append_column(name, _array(cells))
    if notes := table.schema.pandas_metadata:
        # Pandas would take the new names for numbers or tuples, if the others were.
        noted = json.dumps(notes | {"column_indexes": []})
        table = table.replace_schema_metadata(table.schema.metadata | {b"pandas": noted})
    return table


def _defused(cells: pd.Series) -> pd.Series:
    text = spelled(cells).reset_index(drop=True)
    if cells.dtype.kind in "biufmM":
        return text
    runs = text.str.match(f"(?:{_FORMULA})")
    if runs.any():
        return text.mask(runs & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)
    return text


def _write_text(header: list[str], columns: list[pd.Series], separator: str, file: IO[Any]) -> None:
    names, *texts = map(_defused, [pd.Series(header, dtype=TEXT), *columns])
    pd.concat(texts, axis=1).to_csv(
        file,
        sep=separator,
        header=list(names),
        index=False,
        lineterminator="\n",
        chunksize=10_000,
    )
