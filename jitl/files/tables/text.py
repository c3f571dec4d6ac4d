"""Cells and names as text: as they came, and without the differences that do not count."""

import re
import unicodedata
from typing import Any

import pandas as pd

TEXT = pd.StringDtype("pyarrow")
_SPACES = "[\\s\u00a0\u2009\u202f]+"
_INVISIBLE = "[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]"


def key_of(name: Any) -> str:
    """What is left of a column's name once case, spaces and underscores do not count."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def spelled(cells: pd.Series) -> pd.Series:
    """Each cell in full, and empty at gaps."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if cells.dtype == object:
        texts = [cell.hex() if isinstance(cell, bytes) else str(cell) for cell in cells]
        return pd.Series(texts, cells.index, TEXT).mask(cells.isna(), "")
    return cells.astype(TEXT).fillna("")


def trimmed(cells: pd.Series) -> pd.Series:
    """With single spaces, and none at the ends."""
    text = spelled(cells).str.replace(_INVISIBLE, "", regex=True)
    return text.str.replace(_SPACES, " ", regex=True).str.strip()


def folded(cells: pd.Series) -> pd.Series:
    return trimmed(cells).str.lower()


def categories(cells: pd.Series) -> pd.Series:
    """Only a blank is a gap: "NA" may be a place."""
    text = trimmed(cells).str.normalize("NFC")
    return text.mask(text == "")
