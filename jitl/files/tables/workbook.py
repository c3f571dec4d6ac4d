"""A table as an xlsx file. Text stays text, and so does any value that a workbook would change."""

import io
import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from xlsxwriter import Workbook

from jitl.files.tables.text import spelled

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_REMEDY = "Write a .csv or .parquet file instead."


class _InFull(float):
    """XlsxWriter would keep 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def _is_number(cell: Any, text: str) -> bool:
    if isinstance(cell, Integral):
        return abs(int(cell)) < 10**15
    if isinstance(cell, Decimal):
        return repr(float(cell)).removesuffix(".0") == text
    return isinstance(cell, float | np.floating) and math.isfinite(cell)


def _is_moment(cell: Any) -> bool:
    """A workbook has milliseconds, no time zones, no negative spans, and a faulty calendar before March 1900."""
    if isinstance(cell, timedelta):
        return cell >= timedelta(0) and not cell % timedelta(milliseconds=1)
    finer = getattr(cell, "microsecond", 0) % 1000 or getattr(cell, "nanosecond", 0)
    return isinstance(cell, date | time) and not (
        finer or getattr(cell, "tzinfo", 0) or getattr(cell, "year", 2000) < 1901
    )


def workbook_of(header: list[str], columns: list[pd.Series]) -> bytes:
    if len(columns[0]) >= MOST_ROWS or len(columns) > MOST_COLUMNS:
        raise ValueError(
            f"A workbook holds {MOST_ROWS - 1:,} rows below its header and {MOST_COLUMNS:,} columns, but this table "
            f"has {len(columns[0]):,} and {len(columns):,}. {_REMEDY}"
        )
    content = io.BytesIO()
    book = Workbook(content, {"in_memory": True, "use_zip64": True})
    sheet = book.add_worksheet("jitl")
    formats = {kind: book.add_format({"num_format": form}) for kind, form in _FORMATS.items()}
    for position, (name, cells) in enumerate(zip(header, columns, strict=True)):
        for row, (cell, text) in enumerate([(name, name), *zip(cells.astype(object), spelled(cells), strict=True)]):
            if not text:
                continue
            if isinstance(cell, bool | np.bool_):
                sheet.write_boolean(row, position, bool(cell))
            elif _is_number(cell, text):
                sheet.write_number(row, position, int(cell) if isinstance(cell, Integral) else _InFull(text))
            elif _is_moment(cell):
                sheet.write_datetime(row, position, cell, next(formats[k] for k in formats if isinstance(cell, k)))
            elif len(text) > MOST_CHARACTERS:
                raise ValueError(
                    f"A workbook's cell holds {MOST_CHARACTERS:,} characters, but one in the column {name!r} has "
                    f"{len(text):,}. {_REMEDY}"
                )
            elif text.startswith("<r>"):
                # XlsxWriter would take it for markup of its own.
                sheet.write_rich_string(row, position, text[0], text[1], text[2:])
            else:
                sheet.write_string(row, position, text)
    book.close()
    return content.getvalue()
