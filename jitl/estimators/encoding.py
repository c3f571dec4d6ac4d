"""Turns tables with categories and gaps into finite numbers."""

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jitl.estimators import inputs

_MOST_LEVELS = 32


def _is_categorical(name: Any, column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind != "O":
        return False
    values = column.dropna()
    if pd.api.types.infer_dtype(values) in ("date", "datetime", "time", "timedelta", "period"):
        inputs.refuse_dates([name])
    numeric = pd.to_numeric(values, errors="coerce").notna()
    if not numeric.all() and numeric.mean() > 0.5:
        raise ValueError(
            f"column {name!r} holds mostly numbers, but also {values[~numeric].iloc[0]!r}: mark gaps with NaN, or "
            "give the column the dtype 'category'."
        )
    return not numeric.all()


def holds_ids(texts: pd.Series) -> bool:
    """Whether most rows would have no column of their own."""
    counts = texts.value_counts()
    return len(counts) > _MOST_LEVELS and counts.iloc[:_MOST_LEVELS].sum() < counts.sum() / 2


def _numbers(argument: str, X: Any, levels: dict[int, list]) -> np.ndarray:
    """The table with NaN for gaps, and 0 in its categorical columns."""
    if levels:
        X = pd.DataFrame(X).copy(deep=False)
        for position in levels.keys() & range(X.shape[1]):
            X.isetitem(position, 0.0)
    return inputs.features(argument, X, allow_nan=True)


def _values(X: Any, position: int) -> pd.Series:
    return pd.DataFrame(X).iloc[:, position].astype(object)


class Encoding(NamedTuple):
    """A gap becomes its column's median. Columns that had gaps gain a marker, and categories one column a level."""

    medians: np.ndarray
    with_gaps: np.ndarray  # positions
    levels: dict[int, list]  # by position; rarer and unseen levels have no column, and None stands for a gap

    @classmethod
    def of(cls, tables: dict[str, Any], marked: Collection[int] = ()) -> tuple["Encoding", list[np.ndarray]]:
        """From tables with the same columns, by their argument's name. Also returns their `numbers`.

        The `marked` positions get a marker, with or without gaps.
        """
        levels: dict[int, list] = {}
        for argument, X in tables.items():
            with inputs.blaming(argument):
                columns = enumerate(X.items()) if isinstance(X, pd.DataFrame) else ()
                levels |= {position: [] for position, column in columns if _is_categorical(*column)}
        numbers = [_numbers(argument, X, levels) for argument, X in tables.items()]
        inputs.check_feature_counts(numbers[0], numbers[-1])
        for position in levels:
            values = pd.concat([_values(X, position) for X in tables.values()])
            counts = values.value_counts(sort=False).sort_values(ascending=False, kind="stable")
            levels[position] = [*counts.index[counts > 1][:_MOST_LEVELS], *([None] if values.isna().any() else [])]
            if holds_ids(values):
                name = pd.DataFrame(next(iter(tables.values()))).columns[position]
                warnings.warn(
                    f"Column {name!r} has {len(counts)} distinct texts, such as {counts.index[0]!r}, and at most "
                    f"{_MOST_LEVELS} are used. Drop it if it holds ids; convert it if it holds dates or numbers.",
                    stacklevel=5,
                )
        medians, with_gaps = np.zeros(numbers[0].shape[1]), []
        for position in range(len(medians)):
            column = np.concatenate([values[:, position] for values in numbers])
            known = column[~np.isnan(column)]
            medians[position] = np.median(known) if len(known) else 0
            with_gaps += [position] if len(known) < len(column) or position in marked else []
        return cls(medians, np.array(with_gaps, int), levels), numbers

    @property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that come first once encoded."""
        return np.delete(np.arange(len(self.medians)), list(self.levels))

    def mark(self, rows: np.ndarray, gaps: np.ndarray) -> None:
        """Set the markers, where there are any, of more `gaps` in some encoded rows."""
        markers = rows[:, len(self.numeric) :][:, : len(self.with_gaps)]
        markers[gaps[:, np.searchsorted(self.numeric, self.with_gaps)]] = 1

    def numbers(self, argument: str, X: Any) -> np.ndarray:
        return _numbers(argument, X, self.levels)

    def __call__(self, X: Any, numbers: np.ndarray) -> np.ndarray:
        """Encode the table X, whose `numbers` are known."""
        gaps = np.isnan(numbers)
        if not (self.levels or len(self.with_gaps) or gaps.any()):
            return numbers
        parts = [np.delete(np.where(gaps, self.medians, numbers), list(self.levels), axis=1), gaps[:, self.with_gaps]]
        for position, levels in self.levels.items():
            values = _values(X, position)
            codes = pd.Index([level for level in levels if level is not None], dtype=object).get_indexer(values)
            codes[values.isna().to_numpy()] = len(levels) - 1 if None in levels else -1
            parts.append(codes[:, None] == np.arange(max(1, len(levels))))
        return np.hstack(parts, dtype=np.float64)


def encoded_domains(
    X: Any, X_target: Any, marked: Collection[int] = ()
) -> tuple[Encoding, np.ndarray, np.ndarray | None]:
    """The encoding of the tables given to `fit`, and each of them under it."""
    inputs.check_columns("X_target", inputs.column_names(X_target), "X (X_source)", inputs.column_names(X))
    tables = {"X": X} if X_target is None else {"X (X_source)": X, "X_target": X_target}
    encoding, numbers = Encoding.of(tables, marked)
    rows = [encoding(*pair) for pair in zip(tables.values(), numbers, strict=True)]
    return encoding, rows[0], None if X_target is None else rows[1]
