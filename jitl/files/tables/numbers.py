"""Numbers as they are typed: with either decimal mark, thousands marks, a currency sign or a percent sign."""

from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

TEXT = "string[pyarrow]"
_GAPS = (
    *("", "-", "--", "\u2013", "\u2014", "?", ".", "na", "n/a", "n.a.", "nan", "null", "none", "<na>"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)
_SPACES = "[\\s\u00a0\u2009\u202f]+"
_INVISIBLE = "[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]"
CURRENCY = "[$€£¥₹₩₽₺]"


def as_text(cells: pd.Series) -> pd.Series:
    """In lower case with single spaces, and empty at gaps."""
    text = cells.astype(TEXT).fillna("").str.replace(_INVISIBLE, "", regex=True)
    return text.str.replace(_SPACES, " ", regex=True).str.strip().str.lower()


def _parsed(text: pd.Series, mark: str) -> np.ndarray:
    thousands = "[,' \u2019]" if mark == "." else "[.' \u2019]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    valid = text.str.fullmatch(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,3}})?")
    plain = text.where(valid, "nan").str.replace(thousands, "", regex=True).str.replace(mark, ".")
    return np.array(plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))


class Readings(NamedTuple):
    """A column's values under each decimal mark, NaN where a cell is no number."""

    values: dict[str, np.ndarray]
    gaps: np.ndarray
    unit: str = ""  # a currency or percent sign

    @classmethod
    def of(cls, cells: pd.Series) -> "Readings":
        if pd.api.types.is_numeric_dtype(cells):
            return cls(dict.fromkeys(".,", cells.to_numpy(float, na_value=np.nan)), cells.isna().to_numpy())
        text = as_text(cells)
        gaps, percent = text.isin(_GAPS).to_numpy(bool), text.str.endswith("%").to_numpy(bool)
        text = text.replace({"true": "1", "false": "0"}).str.replace("[\u2212\u2013]", "-", regex=True)
        # Several currencies, or percentages among plain numbers, would be in different units.
        signs = [sign for sign in CURRENCY[1:-1] if text.str.contains(sign, regex=False).any()]
        unit = signs[0] if len(signs) == 1 else "%" if percent.any() and (percent | gaps).all() else ""
        if unit:
            text = text.str.replace(rf"^([+-]?)[{unit}] ?| ?[{unit}]$", r"\1", regex=True)
        values = {mark: _parsed(text, mark) / (100 if unit == "%" else 1) for mark in ".,"}
        if cells.dtype == object:
            # A workbook's own numbers have no decimal mark.
            native = np.array([isinstance(cell, Real | Decimal) for cell in cells], bool)
            for numbers in values.values():
                numbers[native] = cells[native].to_numpy(float)
        return cls(values, gaps, unit)

    def unread(self, mark: str) -> np.ndarray:
        return ~np.isfinite(self.values[mark]) & ~self.gaps

    def marks(self) -> list[str]:
        """The decimal marks under which every cell is a number or a gap."""
        return [mark for mark in ".," if not self.unread(mark).any()]
