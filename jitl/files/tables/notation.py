"""How a column was written in training, so that later files are read alike or refused."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jitl.files.tables.sheet import MEND, Sheet
from jitl.files.tables.text import spelled
from jitl.files.tables.times import ORDERS, in_one_zone


class Notation(NamedTuple):
    unit: str = ""  # a currency or percent sign
    size: float = 0.0  # the largest magnitude, which tells 10 from 0.1 for 10%
    decimal: str = ""  # the mark, where commas were involved
    separator: str = ""  # of the file that had that mark
    order: str = ""  # of day, month and year, where it mattered

    def dumps(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value}, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str) -> Notation:
        try:
            notation = cls(**json.loads(text))
            sound = notation.order in ("", *ORDERS) and notation.decimal in ("", ".", ",") and notation.size >= 0
        except ValueError, TypeError:
            sound = False
        if not sound:
            raise ValueError(f"The model file is damaged: {text!r} does not say how a column was written.")
        return notation


def _size(values: np.ndarray) -> float:
    return float(f"{np.abs(np.nan_to_num(values)).max():.3g}")


def _check_unit(column: str, found: Notation, file: str, known: Notation, reference: str) -> None:
    """A plain number may stand for an amount of money, or for a share if it is of the right size."""
    if found.unit == known.unit or not found.size:
        return
    if (found.unit, known.unit) == ("", "%"):
        agree = found.size <= min(4 * known.size, max(1, 2 * known.size))
    elif (found.unit, known.unit) == ("%", ""):
        agree = known.size <= min(50 * found.size, max(1, 2 * found.size))
    else:
        agree = not (found.unit and known.unit)
    if not agree:
        raise ValueError(
            f"The column {column!r} has {known.unit or 'no unit'} in {reference} but {found.unit or 'no unit'} in "
            f"{file}. Write it alike in both."
        )


def stacked_numbers(sheets: Sequence[Sheet], name: str, remedy: str = MEND) -> tuple[list[np.ndarray], Notation]:
    """A column's values in each of the sheets, whose units must agree."""
    parts, known, reference = [], Notation(), ""
    for sheet in sheets:
        column = sheet.column(name)
        readings, mark = sheet.readings[column], sheet.mark(column, remedy=remedy)
        parts.append(readings.values[mark])
        found = Notation(readings.unit, _size(parts[-1]))
        if known.size:
            _check_unit(name, found, sheet.name, known, reference)
        if not known.size or (found.unit and not known.unit):
            known, reference = known._replace(unit=found.unit), sheet.name
        known = known._replace(size=max(known.size, found.size))
        if sheet.separator and (mark == "," or spelled(sheet.cells[column]).str.contains(",", regex=False).any()):
            known = known._replace(decimal=mark, separator=sheet.separator)
    return parts, known


def _only(orders: set[str]) -> str | None:
    return next(iter(orders)) if len(orders) == 1 else None


def stacked_dates(sheets: Sequence[Sheet], name: str) -> tuple[list[pd.Series], Notation]:
    """A file's own values settle the order of day and month, or else those of all the files."""
    parts, known, everywhere = [], Notation(), set[str]().union(*(sheet.proven_orders for sheet in sheets))
    for sheet in sheets:
        column = sheet.column(name)
        likely = _only(sheet.proven_orders or everywhere)
        parts.append(sheet.dates(column, likely))
        orders = [order for order, values in sheet.date_readings(column).values.items() if values.equals(parts[-1])]
        if len(orders) == 1:
            known = Notation(order=orders[0])
    return in_one_zone(parts), known


def known_numbers(sheet: Sheet, column: str, known: Notation | None) -> np.ndarray:
    values = sheet.numbers(column, known.decimal if known and known.separator == sheet.separator else None)
    if known:
        _check_unit(column, Notation(sheet.readings[column].unit, _size(values)), sheet.name, known, "training")
    return values


def known_dates(sheet: Sheet, column: str, known: Notation | None) -> pd.Series:
    if sheet.kind(column) == "duration" and not known:
        # A fit in Python reads a time of day as a moment of 1 January 1970.
        return pd.Timestamp(0) + sheet.durations(column)
    if not (known and known.order) or sheet.date_order:
        return sheet.dates(column, _only(sheet.proven_orders))
    dates = sheet.date_readings(column)
    if dates.orders() and (bad := dates.unread(known.order)).any():
        raise ValueError(
            f"{sheet.place(column, bad)}: '{sheet.cells[column][bad].iloc[0]}' is not in the order {known.order}, as "
            f"the dates were in training. If this file has another, pass --dates {dates.orders()[0]}."
        )
    return sheet.dates(column, known.order)
