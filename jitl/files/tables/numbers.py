"""Numbers as they are typed: with either decimal mark, thousands marks, a currency sign or a percent sign."""

from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jitl.data.written import CURRENCY
from jitl.files.tables.text import TEXT, folded

GAPS = (
    *("", "-", "--", "\u2013", "\u2014", "?", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>"),
    *("#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)
_PLAIN = r"^(?:-?\d+(?:\.\d+)?(?:e[+-]?\d{1,3})?)?$"


def _cast(text: pa.Array, valid: pa.Array) -> np.ndarray:
    return np.array(pc.if_else(valid, text, "nan").cast(pa.float64()))


def _parsed(text: pa.Array, mark: str) -> np.ndarray:
    thousands = "[,' \u2019]" if mark == "." else "[.' \u2019]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    valid = pc.match_substring_regex(text, rf"^[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,3}})?$")
    if not pc.any(valid).as_py():
        return np.full(len(text), np.nan)
    return _cast(pc.replace_substring(pc.replace_substring_regex(text, thousands, ""), mark, "."), valid)


class Readings(NamedTuple):
    """A column's values under each decimal mark, NaN where a cell is no number."""

    values: dict[str, np.ndarray]
    gaps: np.ndarray
    unit: str = ""  # a currency or percent sign

    @classmethod
    def of(cls, cells: pd.Series) -> Readings:
        if pd.api.types.is_numeric_dtype(cells):
            numbers = cells.to_numpy(float, na_value=np.nan)
            return cls(dict.fromkeys(".,", numbers), np.isnan(numbers))
        # Most columns need no tidying, which costs ten times as much as the rest.
        if cells.dtype == TEXT and pc.all(pc.match_substring_regex(plain := pa.array(cells), _PLAIN)).as_py():
            plain = pc.fill_null(plain, "")
            numbers = _cast(plain, pc.not_equal(plain, ""))
            return cls({".": numbers, ",": _parsed(plain, ",")}, np.isnan(numbers))
        text = folded(cells)
        gaps = text.isin(GAPS).to_numpy(bool)
        text = text.replace({"true": "1", "false": "0"}).str.replace("[\u2212\u2013]", "-", regex=True)
        # Several currencies, or percentages among plain numbers, would be in different units.
        signs = [sign for sign in CURRENCY[1:-1] if text.str.contains(sign, regex=False).any()]
        percent = text.str.endswith("%")
        unit = signs[0] if len(signs) == 1 else "%" if percent.any() and (percent | gaps).all() else ""
        if unit:
            text = text.str.replace(rf"^([+-]?)[{unit}] ?| ?[{unit}]$", r"\1", regex=True)
        values = {mark: _parsed(pa.array(text), mark) / (100 if unit == "%" else 1) for mark in ".,"}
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

    def best_mark(self, preferred: str = ".") -> str:
        return min(".,", key=lambda mark: (self.unread(mark).sum(), mark != preferred))
