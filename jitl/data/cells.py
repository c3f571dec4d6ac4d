"""Tables as matrices with one number a cell, before anything is learnt from them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jitl.data.arguments import blaming, warn
from jitl.data.dates import days_of, durations_of, zone_of
from jitl.data.levels import GAP, family_of, spelled
from jitl.data.table import ISO_DATE, Table, kind_of, known_values, parsed_numbers
from jitl.data.written import CLOCK, CURRENCY, DATE

# Such as 01/02/2024, 14 Mar 2024, 09:30, 25% or $12.50.
_UNPARSED = rf"(?i){DATE}|{CLOCK}|{CURRENCY}?-?[\d.,]+ ?(?:%|{CURRENCY})?"
_MOST_NAMED_LEVELS = 12


class Cells(NamedTuple):
    """NaN is a gap. Dates and durations are in days, and a category's cell is a position among its `spellings`."""

    matrices: list[np.ndarray]  # one for each table
    kinds: tuple[str, ...]
    spellings: dict[int, list[str]]  # by column
    zones: dict[int, str | None]  # by column: the clock that its dates are read on

    @classmethod
    def of(cls, tables: Sequence[Table]) -> Cells:
        """Tables with the same columns, each of which is of one kind in all. The last one's time zone counts."""
        numbers = [table.plain_numbers() for table in tables]
        kinds, zones = ["number"] * len(tables[0].places), {}
        for position in np.flatnonzero(~np.all([typed for _, typed in numbers], axis=0)).tolist():
            kinds[position] = _shared_kind(tables, position)
            if kinds[position] == "date":
                zones[position] = next(filter(None, (zone_of(t.column(position)) for t in tables[::-1])), None)
        return cls._filled(tables, numbers, tuple(kinds), zones)

    @classmethod
    def like(cls, table: Table, kinds: tuple[str, ...], zones: Mapping[int, str | None]) -> Cells:
        """A new table, read as those of a fit were."""
        return cls._filled([table], [table.plain_numbers()], kinds, dict(zones))

    @classmethod
    def _filled(cls, tables: Sequence[Table], numbers: list, kinds: tuple[str, ...], zones: dict) -> Cells:
        matrices, spellings = [], {position: dict[str, int]() for position in positions_of(kinds, "category")}
        for table, (matrix, typed) in zip(tables, numbers, strict=True):
            others = np.flatnonzero(~typed | (np.array(kinds) != "number")).tolist()
            matrix = matrix.copy() if others else matrix
            for position in others:
                with blaming(table.name_of(position)):
                    column = table.column(position)
                    matrix[:, position] = _read(column, kinds[position], zones.get(position), spellings.get(position))
            if np.isinf(matrix).any():
                row, position = np.argwhere(np.isinf(matrix))[0].tolist()
                row = row if table.index is None else table.index[row]
                raise ValueError(f"{table.argument} contains infinity, first at row {row}, column {position}.")
            matrices.append(matrix)
        return cls(matrices, kinds, {position: list(known) for position, known in spellings.items()}, zones)

    def comparable(self, matrix: np.ndarray) -> np.ndarray:
        """Rows of a matrix, in which spellings that may be one level are equal, and a blank is a gap."""
        matrix = matrix.copy() if self.spellings else matrix
        for position, spellings in self.spellings.items():
            families = pd.factorize(np.array([*map(family_of, spellings)], object))[0]
            families = np.where(np.array(spellings, object) == GAP, np.nan, families)
            matrix[:, position] = families[matrix[:, position].astype(int)]
        return matrix


def positions_of(kinds: Sequence[str], *wanted: str) -> list[int]:
    return [position for position, kind in enumerate(kinds) if kind in wanted]


def _shared_kind(tables: Sequence[Table], position: int) -> str:
    found: dict[str, Table] = {}
    for table in tables:
        with blaming(table.name_of(position)):
            found.setdefault(kind_of(table.column(position)), table)
    found.pop("empty", None)
    if "category" in found:
        return "category"
    if "text" in found and found.keys() <= {"text", "number"}:
        _check_text(found["text"], position, found.get("number"))
        return "category"
    return next((kind for kind in ("date", "duration") if kind in found), "number")


def _check_text(table: Table, position: int, with_numbers: Table | None) -> None:
    """Text among measurements may be a gap, a bound or a slip, which only the user can know."""
    column = table.column(position)
    values = known_values(column)
    words = values[np.isnan(parsed_numbers(values))]
    measured = with_numbers is not None and (parsed_numbers(with_numbers.column(position)) % 1 > 0).any()
    if measured or column.isin(words).sum() < column.isin(values).sum() / 2:
        raise ValueError(
            f"{table.name_of(position)} holds mostly numbers, but also {words.iloc[0]!r}: mark gaps with NaN, or give "
            "the column the dtype 'category'."
        )
    texts = words.astype(str).astype(object)
    if (dates := texts.str.fullmatch(ISO_DATE)).mean() > 0.5:
        raise ValueError(
            f"{table.name_of(position)} holds mostly dates, but also {words[~dates].iloc[0]!r}: mark gaps with None, "
            "or give the column the dtype 'category'."
        )
    if len(texts) > _MOST_NAMED_LEVELS and texts.str.fullmatch(_UNPARSED).mean() > 0.9:
        warn(
            f"{table.name_of(position)} is read as categories, although it has texts such as {words.iloc[0]!r}. If "
            "those are dates, times or amounts, convert them, as pandas.to_datetime or to_numeric does."
        )


def _read(column: pd.Series, kind: str, zone: str | None, spellings: dict[str, int] | None) -> np.ndarray | float:
    if spellings is not None:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        return np.array([spellings.setdefault(spelled(value), len(spellings)) for value in values.tolist()])[codes]
    if kind == "unused" or column.isna().all():
        return np.nan
    column = column.astype(object) if column.dtype == "category" else column
    found = kind_of(column)
    if found == "empty":
        return np.nan
    if found != kind:
        values = known_values(column)
        odd = values[np.isnan(parsed_numbers(values))] if found == "text" else values
        raise ValueError(f"it must hold {kind}s, as it does elsewhere, but has {odd.iloc[0]!r}.")
    return (
        days_of(column, zone)
        if kind == "date"
        else durations_of(column)
        if kind == "duration"
        else parsed_numbers(column)
    )
