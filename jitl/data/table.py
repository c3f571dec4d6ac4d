"""A user's table, from any library, and the kind of each of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.stable.v2.dependencies import is_into_dataframe

from jitl.data.arguments import as_floats, blaming

ISO_DATE = r"\s*(?:\d{4}([-/])\d\d\1\d\d(?:[ T]\d\d:\d\d.*)?|(?:19|20)\d\d-(?:0[1-9]|1[0-2]))\s*"
_INFERRED = {
    **dict.fromkeys(("date", "datetime", "datetime64", "period", "time"), "date"),
    **dict.fromkeys(("timedelta", "timedelta64"), "duration"),
    "empty": "empty",
}


def _array_or_frame(argument: str, X: Any) -> np.ndarray | pd.DataFrame:
    """Floats where that is what X holds."""
    try:
        return as_floats(argument, X)
    except ValueError:
        if not isinstance(X, np.ndarray | list | tuple):
            raise
        cells = X if isinstance(X, np.ndarray) else np.array(X, object)
        if cells.ndim != 2 or not cells.size or cells.dtype.kind not in "OUmM":
            raise
    return pd.DataFrame(cells).infer_objects()


@dataclass(frozen=True)
class Table:
    """Some rows and columns of one argument, which are copied only when they are read."""

    argument: str
    given: Any
    cells: np.ndarray | pd.DataFrame
    names: list | None
    places: np.ndarray  # each column's position in `cells`, or -1 where it has none
    index: np.ndarray | None = None  # the rows' positions there; None for all

    @classmethod
    def of(cls, argument: str, X: Any) -> Table:
        if not is_into_dataframe(X):
            cells = _array_or_frame(argument, X)
            return cls(argument, X, cells, None, np.arange(cells.shape[1]))
        with blaming(argument):
            cells = nw.from_native(X, eager_only=True).to_pandas()
        if cells.empty:
            raise ValueError(f"{argument} has {len(cells)} sample(s) and {cells.shape[1]} feature(s), so it is empty.")
        return cls(argument, X, cells, list(cells.columns), np.arange(cells.shape[1]))

    def __len__(self) -> int:
        return len(self.cells if self.index is None else self.index)

    def rows(self, which: np.ndarray | slice) -> Table:
        index = (np.arange(len(self)) if self.index is None else self.index)[which]
        return replace(self, index=index)

    def in_order(self, names: list | None) -> Table:
        """The columns with these names. One that the table lacks is all gaps."""
        if names is None or self.names is None or names == self.names:
            return self
        known = dict(zip(self.names, self.places.tolist(), strict=True))
        return replace(self, names=names, places=np.array([known.get(name, -1) for name in names]))

    def name_of(self, position: int) -> str:
        return f"{self.argument}: column {position if self.names is None else self.names[position]!r}"

    def column(self, position: int) -> pd.Series:
        place, rows = self.places[position], slice(None) if self.index is None else self.index
        if place < 0:
            return pd.Series(np.full(len(self), np.nan))
        if isinstance(self.cells, np.ndarray):
            return pd.Series(self.cells[rows, place])
        return self.cells.iloc[:, place].iloc[rows]

    def plain_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Floats with NaN for gaps, and a mask of the columns that are typed as numbers. The others are left NaN."""
        cells = self.cells
        if isinstance(cells, np.ndarray):
            return cells if self.index is None else cells[self.index], np.ones(cells.shape[1], bool)
        typed = np.array([dtype.kind in "fiub" for dtype in cells.dtypes] + [False])[self.places]
        cells = cells if self.index is None else cells.take(self.index)
        if typed.all() and np.array_equal(self.places, np.arange(cells.shape[1])):
            return cells.to_numpy(float, na_value=np.nan), typed
        numbers = np.full((len(self), len(typed)), np.nan)
        numbers[:, typed] = cells.iloc[:, self.places[typed]].to_numpy(float, na_value=np.nan)
        return numbers, typed

    def with_columns(self, columns: dict[int, np.ndarray]) -> Table:
        """A table of the same library, with other values in the columns at some positions."""
        if self.names is None:
            cells = self.as_given().copy()
            cells[:, list(columns)] = np.column_stack(list(columns.values()))
            return Table.of(self.argument, cells)
        frame = nw.from_native(self.as_given(), eager_only=True)
        new = (nw.new_series(self.names[at], values, backend=frame.implementation) for at, values in columns.items())
        return Table.of(self.argument, nw.maybe_reset_index(frame).with_columns(*new).to_native())

    def as_given(self) -> Any:
        """These rows and columns in the user's own kind of table, for the user's own model."""
        rows = slice(None) if self.index is None else self.index
        if self.names is None:
            return self.cells[rows] if isinstance(self.cells, np.ndarray) else self.cells.to_numpy()[rows]
        frame = nw.from_native(self.given, eager_only=True)[rows, self.places[self.places >= 0].tolist()]
        if lacking := [name for name, place in zip(self.names, self.places, strict=True) if place < 0]:
            frame = frame.with_columns(nw.lit(np.nan).alias(name) for name in lacking).select(self.names)
        return frame.to_native()

    def with_worded_categories(self) -> Any:
        """As given, but with levels that no model can take for numbers."""
        given = self.as_given()
        cells = Table.of(self.argument, given).cells
        if isinstance(cells, np.ndarray) or not (cells.dtypes == "category").any():
            return given
        worded = cells.apply(lambda own: own.cat.rename_categories("#{}".format) if own.dtype == "category" else own)
        return _in_library_of(given, worded)


def _in_library_of(given: Any, frame: pd.DataFrame) -> Any:
    if isinstance(given, pd.DataFrame):
        return frame
    return nw.from_arrow(frame, backend=nw.from_native(given, eager_only=True).implementation).to_native()


def stacked(tables: Sequence[Table]) -> Table:
    """One under the other, in the first's library."""
    filled = [table for table in tables if len(table)]
    if len(filled) == 1:
        return filled[0]
    parts: list[Any] = [Table.of(table.argument, table.as_given()).cells for table in filled]
    first = filled[0]
    if first.names is None:
        return Table.of(first.argument, np.concatenate(parts))
    frame = pd.concat([pd.DataFrame(part).set_axis(first.names, axis=1) for part in parts], ignore_index=True)
    # pandas forgets that a column is categorical where its parts have different levels.
    frame = frame.astype({name: "category" for name, dtype in parts[0].dtypes.items() if dtype == "category"})
    return Table.of(first.argument, _in_library_of(first.given, frame))


def names_at(columns: list | None, positions: list[int]) -> list:
    """Columns without names go by their positions."""
    return [columns[position] for position in positions] if columns else positions


def check_columns(table: Table, reference: str, expected: list | None, optional: Sequence = ()) -> None:
    """Columns are matched by name, in any order. The `optional` ones may be there or not."""
    if table.names is None or expected is None or table.names == expected:
        return
    has, needs = {*table.names, *optional}, {*expected, *optional}
    lacking, extra = [name for name in expected if name not in has], [name for name in table.names if name not in needs]
    if causes := [f"{kind} {names}" for kind, names in (("it lacks", lacking), ("it also has", extra)) if names]:
        raise ValueError(f"{table.argument} must have the same columns as {reference}, but {' and '.join(causes)}.")


def parsed_numbers(values: pd.Series) -> np.ndarray:
    """NaN at gaps, and at what is no number."""
    return pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)


def known_values(column: pd.Series) -> pd.Series:
    """Its distinct values, less gaps and blank text."""
    values = pd.Series(column.dropna().unique()).astype(object)
    return values[[not isinstance(value, str) or bool(value.strip()) for value in values]] if len(values) else values


def kind_of(column: pd.Series) -> str:
    """One of "empty", "number", "date", "duration", "category", and "text", which the user has not declared."""
    dtype = nw.from_native(column, series_only=True).dtype
    if dtype in (nw.Categorical, nw.Enum):
        return "category"
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return "duration" if dtype == nw.Duration else "date"
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    values = known_values(column)
    if kind := _INFERRED.get(pd.api.types.infer_dtype(values) if len(values) else "empty"):
        return kind
    if not np.isnan(parsed_numbers(values)).any():
        return "number"
    return "date" if values.astype(str).astype(object).str.fullmatch(ISO_DATE).all() else "text"
