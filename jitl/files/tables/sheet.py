"""One file's table, and the meaning of its columns."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jitl.files.tables.numbers import CURRENCY, Readings, as_text

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DATE = (
    rf"\d{{1,4}}[-/.] ?\d{{1,2}}[-/.] ?\d{{1,4}}(?:[ t,].*)?|\d{{4}}-\d\d|(?:\d+ days?,? )?\d+:\d\d.*"
    rf"|(?:[a-z]+, )?(?:\d+[-. ]+{_MONTH}|{_MONTH}[- ]+\d).*"
)
# Such as "<5", "3.5 kg", "1.2 ± 0.4" or "US$10": a number in all but form. Bands such as 18-25, and hashes, are none.
_NEARLY_A_NUMBER = rf"(?:[a-z]{{0,3}}{CURRENCY}|usd|eur|gbp|chf|cad|aud|jpy|kr|ca\.|[^\w#])*\d"
_BAND_OR_HASH = "\\d+ ?[-\u2013] ?\\d+\\D*|[\\da-f-]*[a-f][\\da-f-]{6,}"
_USUAL_MARKS = {",": ".", ";": ",", None: "."}


def key_of(name: Any) -> str:
    """What is left of a column's name once case, spaces and underscores do not count."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def category_of(cells: pd.Series) -> pd.Series:
    """Text in which case and spacing do not count, and 1.0 is 1. Only a blank is a gap: "NA" may be a place."""
    text = as_text(cells).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).str.normalize("NFC")
    return text.mask(text == "")


@dataclass(frozen=True)
class Sheet:
    """`cells` holds the values as the file has them, and is indexed by their line."""

    name: str
    cells: pd.DataFrame
    separator: str | None = None  # for a text file
    decimal: str | None = None  # where the user has said

    def find(self, name: Any) -> str | None:
        """The column with this name or, failing that, with its key."""
        matches = [name] if name in self.cells else [own for own in self.cells if key_of(own) == key_of(name)]
        if len(matches) > 1:
            raise ValueError(f"{self.name}: the columns {matches} could each be {name!r}. Rename one.")
        return matches[0] if matches else None

    def column(self, name: Any, remedy: str = "") -> str:
        found, names = self.find(name), list(self.cells)
        if found is None:
            close = get_close_matches(str(name), names, 1)
            listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
            hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listed}."
            raise ValueError(f"{self.name} has no column {name!r}{remedy}. {hint}")
        return found

    def place(self, column: str, where: Any) -> str:
        """Names the first of the cells that a mask picks."""
        line = self.cells.index[np.argmax(where)]
        return f"{self.name}, column {column!r}, {'line' if self.separator else 'row'} {line}"

    def kind(self, column: str) -> str:
        """One of "empty", "number", "date" and "text". A column of numbers may still hold a bad cell."""
        readings = self.readings[column]
        if readings.gaps.all():
            return "empty"
        if readings.marks():
            return "number"
        text = as_text(self.cells[column])[~readings.gaps]
        if text.str.fullmatch(_DATE).mean() > 0.9:
            return "date"
        numeric = ~np.isnan(readings.values["."][~readings.gaps]) | (
            text.str.match(_NEARLY_A_NUMBER) & ~text.str.fullmatch(_BAND_OR_HASH)
        )
        return "number" if max(numeric.mean(), numeric[~text.duplicated()].mean()) > 0.5 else "text"

    def numbers(self, column: str) -> np.ndarray:
        """NaN at gaps."""
        readings, cells = self.readings[column], self.cells[column]
        marks = readings.marks()
        if not marks:
            mark = min(".,", key=lambda mark: readings.unread(mark).sum())
            bad = readings.unread(mark)
            raise ValueError(
                f"{self.place(column, bad)}: '{cells[bad].iloc[0]}' is not a number with the decimal mark '{mark}'. "
                "Mend it, leave it blank, or name the column in --text or --drop."
            )
        first, last = readings.values[marks[0]], readings.values[marks[-1]]
        differs = (first != last) & ~readings.gaps
        if not differs.any():
            return first
        example = str(cells[differs].iloc[0])
        likely = self.decimal or self._likely_mark("." if "." in example else ",")
        if likely is None:
            raise ValueError(
                f"{self.place(column, differs)}: '{example}' could have a decimal mark or a thousands mark. "
                "Pass --decimal point or --decimal comma."
            )
        return readings.values[likely]

    def _likely_mark(self, seen: str) -> str | None:
        """For numbers such as 1,234. One odd cell in another column must not make them a thousand times as large."""
        usual = _USUAL_MARKS.get(self.separator)
        if self._marks == {seen} or (not self._marks and seen == usual == "."):
            return seen
        return usual if self._marks == {usual} else None

    def typed(self, numeric: Iterable[Any]) -> pd.DataFrame:
        """The table with the `numeric` columns as numbers, and those others of a text file that plainly are.

        Codes that a number would change, such as 007, stay text.
        """
        table, used = self.cells.copy(), [self.find(name) for name in numeric]
        mark = next(iter(self._marks)) if len(self._marks) == 1 and self.separator != "," else "."
        plain = rf"(?:-?(?:0|[1-9]\d{{0,14}})(?:[{mark}]\d+(?:e[+-]\d+)?|e-\d+)?)?"
        for column, cells in self.cells.items():
            if column in used and not pd.api.types.is_numeric_dtype(cells):
                table[column] = pd.Series(self.numbers(column), cells.index).convert_dtypes()
            elif self.separator and (text := as_text(cells)).str.fullmatch(plain).all():
                numbers = pd.Series(self.readings[column].values[mark], cells.index).convert_dtypes()
                # Versions 1.1 and 1.10 differ.
                table[column] = numbers if numbers.nunique(dropna=False) == text.nunique() else cells
        return table

    @cached_property
    def readings(self) -> dict[str, Readings]:
        return {column: Readings.of(cells) for column, cells in self.cells.items()}

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the columns that allow only one."""
        return {marks[0] for readings in self.readings.values() if len(marks := readings.marks()) == 1}
