"""One file's table, and the meaning of its columns."""

from collections import defaultdict
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jitl.data.written import CURRENCY
from jitl.files.tables.numbers import Readings
from jitl.files.tables.text import folded, key_of
from jitl.files.tables.times import ORDERS, Dates, durations, looks_like_date

# Such as "<5", "3.5 kg", "1.2 ± 0.4" or "US$10": a number in all but form. Bands such as 18-25, and hashes, are none.
_NEARLY_A_NUMBER = rf"(?:[a-z]{{0,3}}{CURRENCY}|usd|eur|gbp|chf|cad|aud|jpy|kr|ca\.|[^\w#])*\d"
_BAND_OR_HASH = "\\d+ ?[-\u2013] ?\\d+\\D*|[\\da-f-]*[a-f][\\da-f-]{6,}"
_CODE_OR_PROSE = r"\d+(?:[-/.:]\d+){2,}.*|\d+:\d+|\d+ ?[a-df-z]\d+|.*[a-z]{2} [a-z]{2}.*"
_USUAL_MARKS = {",": ".", ";": ",", None: "."}
MEND = "Mend it, or leave it blank."
# Enough rows to tell what a column holds.
_SAMPLE = 2000
_FEW_LEVELS = 12


def _mostly_numbers(text: pd.Series, read: np.ndarray) -> bool:
    """Whether a column is of measurements, although only the cells that were `read` are plain numbers."""
    levels = text.drop_duplicates()
    forms = levels.str.replace(rf"[\d., ]|{CURRENCY}", "", regex=True)
    # A few recurring texts without a common unit, such as 1st and 2nd or <40 and >=40, are levels.
    if not read.any() and len(levels) <= min(_FEW_LEVELS, len(text) / 2) and forms.nunique() > len(levels) / 2 >= 1:
        return False
    numeric = read | (text.str.match(_NEARLY_A_NUMBER) & ~text.str.fullmatch(f"(?:{_BAND_OR_HASH}|{_CODE_OR_PROSE})"))
    return max(numeric.mean(), numeric[~text.duplicated()].mean()) > 0.5


@dataclass(frozen=True)
class Sheet:
    """`cells` holds the values as the file has them. It is indexed by their line, and its columns' names are tidied."""

    name: str
    cells: pd.DataFrame
    header: tuple[str, ...]  # as the file spells it
    separator: str | None = None  # for a text file
    parquet: Path | None = None
    asides: frozenset[int] = frozenset()  # lines that are not laid out as rows, and repeats of the header
    decimal: str | None = None  # where the user has said
    date_order: str | None = None  # likewise

    def without(self, rows: np.ndarray) -> Sheet:
        return replace(self, cells=self.cells[~rows]) if rows.any() else self

    def find(self, name: Any) -> str | None:
        """The column with this name or, failing that, with its key."""
        matches = [name] if name in self.cells else self._by_key.get(key_of(name), [])
        if len(matches) > 1:
            raise ValueError(f"{self.name}: the columns {matches} could each be {name!r}. Rename one.")
        return matches[0] if matches else None

    def column(self, name: Any, remedy: str = "") -> str:
        found = self.find(name)
        if found is None:
            names = list(self.cells)
            close = get_close_matches(str(name), names, 1)
            listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
            hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listed}."
            raise ValueError(f"{self.name} has no column {name!r}{remedy}. {hint}")
        return found

    def place(self, column: str, where: Any) -> str:
        """Names the first of the cells that a mask picks."""
        line = self.cells.index[np.argmax(where)]
        return f"{self.name}, column {column!r}, {'line' if self.separator else 'row'} {line}"

    def _fault(self, column: str, where: np.ndarray, complaint: str) -> ValueError:
        return ValueError(f"{self.place(column, where)}: '{self.cells[column][where].iloc[0]}' {complaint}")

    def kind(self, column: str) -> str:
        """One of "empty", "number", "date", "duration" and "category". The middle three may still hold a bad cell."""
        if column not in self._kinds:
            self._kinds[column] = self._kind(column)
        return self._kinds[column]

    def _kind(self, column: str) -> str:
        readings, cells = self.readings[column], self.cells[column]
        if readings.gaps.all():
            return "empty"
        if readings.marks():
            return "number"
        if cells.dtype.kind in "mM":
            return "date" if cells.dtype.kind == "M" else "duration"
        text = folded(cells)[~readings.gaps]
        sample = text.iloc[:: len(text) // _SAMPLE + 1]
        if looks_like_date(sample).mean() > 0.5:
            dates = Dates.of(sample, np.zeros(len(sample), bool))
            return "date" if pd.concat(dates.values, axis=1).notna().any(axis=1).mean() > 0.8 else "category"
        if sample.str.contains(r"\d").mean() > 0.8 and durations(sample).notna().mean() > 0.8:
            return "duration"
        read = ~np.isnan(readings.values[readings.best_mark()][~readings.gaps])
        return "number" if _mostly_numbers(text, read) else "category"

    def mark(self, column: str, trained: str | None = None, remedy: str = MEND) -> str:
        """The decimal mark of a column of numbers. `trained` is the one that it had in training."""
        readings = self.readings[column]
        marks = readings.marks()
        if not marks:
            mark = readings.best_mark()
            raise self._fault(
                column, readings.unread(mark), f"is not a number with the decimal mark '{mark}'. {remedy}"
            )
        differs = (readings.values[marks[0]] != readings.values[marks[-1]]) & ~readings.gaps
        if not differs.any():
            return marks[0]
        seen = "." if "." in str(self.cells[column][differs].iloc[0]) else ","
        likely = self.decimal or (trained if self._marks <= {trained} else None) or self._likely_mark(seen)
        if likely is None:
            raise self._fault(
                column,
                differs,
                "could have a decimal mark or a thousands mark. Pass --decimal point or --decimal comma.",
            )
        return likely

    def numbers(self, column: str, trained: str | None = None, remedy: str = MEND) -> np.ndarray:
        """NaN at gaps."""
        return self.readings[column].values[self.mark(column, trained, remedy)]

    def rough_numbers(self, column: str) -> np.ndarray:
        """NaN wherever a cell is no number, under the likeliest decimal mark."""
        readings = self.readings[column]
        usual = next(iter(self._marks)) if len(self._marks) == 1 else _USUAL_MARKS.get(self.separator, ".")
        return readings.values[readings.best_mark(self.decimal or usual)]

    def _likely_mark(self, seen: str) -> str | None:
        """For numbers such as 1,234. One odd cell in another column must not make them a thousand times as large."""
        usual = _USUAL_MARKS.get(self.separator)
        if self._marks == {seen} or (not self._marks and seen == usual == "."):
            return seen
        return usual if self._marks == {usual} else None

    def durations(self, column: str) -> pd.Series:
        cells = self.cells[column]
        values = cells if cells.dtype.kind == "m" else durations(folded(cells))
        if (bad := values.isna().to_numpy() & ~self.readings[column].gaps).any():
            raise self._fault(column, bad, f"is not a time or duration, such as 14:30:00. {MEND}")
        return values

    def date_readings(self, column: str) -> Dates:
        if column not in self._dates:
            cells, gaps = self.cells[column], self.readings[column].gaps
            stored = cells.dtype.kind == "M"
            self._dates[column] = Dates(dict.fromkeys(ORDERS, cells), gaps) if stored else Dates.of(folded(cells), gaps)
        return self._dates[column]

    def dates(self, column: str, likely: str | None = None) -> pd.Series:
        """The `likely` order of day, month and year settles what the column's own values leave open."""
        dates, likely = self.date_readings(column), self.date_order or likely
        orders = [likely] if likely and not dates.unread(likely).any() else dates.orders()
        if not orders:
            raise self._fault(
                column, dates.unread(dates.best_order()), f"is not a date in the form of the others. {MEND}"
            )
        first = dates.values[orders[0]]
        differs = np.any([(first != dates.values[order]).to_numpy() for order in orders], axis=0) & ~dates.gaps
        if differs.any():
            remedies = " or ".join(f"--dates {order}" for order in orders)
            raise self._fault(column, differs, f"could have its day and month in either order. Pass {remedies}.")
        return first

    @cached_property
    def proven_orders(self) -> set[str]:
        """The orders of the date columns that allow only one."""
        columns = [column for column in self.cells if self.kind(column) == "date"]
        return {orders[0] for column in columns if len(orders := self.date_readings(column).orders()) == 1}

    @cached_property
    def readings(self) -> dict[str, Readings]:
        return {column: Readings.of(cells) for column, cells in self.cells.items()}

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the columns that allow only one."""
        return {marks[0] for readings in self.readings.values() if len(marks := readings.marks()) == 1}

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        columns = defaultdict(list)
        for column in self.cells:
            columns[key_of(column)].append(column)
        return columns

    @cached_property
    def _kinds(self) -> dict[str, str]:
        return {}

    @cached_property
    def _dates(self) -> dict[str, Dates]:
        return {}
