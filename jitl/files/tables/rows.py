"""Which of a sheet's rows are data."""

import warnings

import numpy as np

from jitl.files.tables.reading import NUMBER
from jitl.files.tables.sheet import Sheet
from jitl.files.tables.text import folded, spelled
from jitl.files.tables.totals import TOTAL_WORD, totals_rows


def _blank_from(sheet: Sheet, start: int) -> np.ndarray:
    """The rows that have nothing from this column on."""
    blank = np.ones(len(sheet.cells), bool)
    for column in sheet.cells.columns[start:]:
        if not blank.any():
            break
        blank[blank] = (spelled(sheet.cells[column][blank]).str.strip() == "").to_numpy(bool)
    return blank


def _remarks(sheet: Sheet) -> np.ndarray:
    """Rows that hold only a first cell, and one that is unlike those of the full rows."""
    lone = _blank_from(sheet, 1)
    if lone.all() or not lone.any():
        return np.zeros(len(lone), bool)
    first = folded(sheet.cells.iloc[:, 0])
    is_word = (~first.str.fullmatch(NUMBER.pattern) & first.str.contains("[a-z]{2}|^#|[^ -~]")).to_numpy(bool)
    is_word = is_word & ~sheet.readings[sheet.cells.columns[0]].gaps
    is_prose = is_word & first.str.contains("^#|:| .* ").to_numpy(bool)
    return lone & np.any([style & (style[~lone].mean() < 0.5) for style in (is_word, is_prose)], axis=0)


def _without(sheet: Sheet, rows: np.ndarray, what: str) -> Sheet:
    if rows.any():
        cells = sheet.cells[rows].iloc[0]
        example = f"such as {next(filter(None, spelled(cells.astype(object))), '')!r} at line {cells.name}"
        warnings.warn(f"{sheet.name}: {rows.sum()} row(s) of {what} are not used, {example}.", stacklevel=3)
    if rows.all():
        raise ValueError(f"{sheet.name} has no rows below its header, other than {what}.")
    return sheet.without(rows)


def without_notes(sheet: Sheet) -> Sheet:
    return _without(sheet, sheet.cells.index.isin(sheet.asides) | _remarks(sheet), "notes")


def without_totals(sheet: Sheet) -> Sheet:
    return _without(sheet, totals_rows(sheet), "totals or averages")


def training_rows(sheet: Sheet) -> Sheet:
    empty = _blank_from(sheet, 0)
    if empty.all():
        raise ValueError(f"{sheet.name} has no rows below its header, other than empty ones.")
    sheet = without_totals(without_notes(sheet.without(empty)))
    first = folded(sheet.cells.iloc[:, 0])
    if TOTAL_WORD.fullmatch(first.iloc[-1]) and (first == first.iloc[-1]).sum() == 1:
        warnings.warn(
            f"{sheet.name}: line {first.index[-1]} is called {sheet.cells.iloc[-1, 0]!r}, but the rows above do not "
            "add up to it, so it is used as data. If it is none, delete it.",
            stacklevel=2,
        )
    return sheet
