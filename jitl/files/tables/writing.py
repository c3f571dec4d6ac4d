"""Writes a table in the format that its file's name asks for. Text stays text in a spreadsheet."""

import sys
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from jitl.atomic import replacing
from jitl.files.tables.numbers import TEXT

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# A spreadsheet would run these as formulas. A number with a sign is none.
_FORMULA, _SIGNED_NUMBER = r"\s*[=+\-@]|[\t\r]", r"\s*[+-][\d.,]*(?:[eE][+-]?\d+)?%?"


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Without a path, CSV goes to standard output."""
    if path is None:
        _defused(table).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    with replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            mixed = [name for name, cells in table.items() if _is_mixed(cells)]
            table.astype(dict.fromkeys(mixed, TEXT)).to_parquet(file, index=False)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(table, file)
        else:
            _defused(table).to_csv(file, sep=_SEPARATORS[path.suffix.lower()], index=False, lineterminator="\n")


def _is_mixed(cells: pd.Series) -> bool:
    return cells.dtype == object and len(set(map(type, cells.dropna()))) > 1


def _defused(table: pd.DataFrame) -> pd.DataFrame:
    def marked(cells: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(cells):
            return cells
        text = cells.astype(TEXT).fillna("").str.replace("\r\n?", "\n", regex=True)
        return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)

    names = marked(pd.Series(table.columns))
    return pd.concat([marked(cells) for _, cells in table.items()], axis=1).set_axis(names, axis=1)


def _write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    def write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> int | None:
        return sheet.write_string(row, column, text, *style) if text else None

    # A workbook has no time zones, and keeps 15 digits.
    long = (table.select_dtypes("integer").abs() >= 10**15).any()
    as_text = [*table.select_dtypes("datetimetz"), *long.index[long]]
    with pd.ExcelWriter(file, engine="xlsxwriter") as writer:
        writer.book.add_worksheet("jitl").add_write_handler(str, write_text)
        table.astype(dict.fromkeys(as_text, TEXT)).to_excel(writer, sheet_name="jitl", index=False)
