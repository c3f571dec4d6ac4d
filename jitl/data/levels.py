"""Which spellings are one level of a category, and the columns that stand for the levels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

GAP = ""
# Up to so many levels get a column each. Others share a few columns of random signs, which keep them as far apart.
MOST_INDICATORS, N_SIGNS = 48, 16
_LEAST_INDICATED_SHARE = 0.005
# Two spellings are used apart if each has so many rows and this share of their sum, or if their labels differ.
_FEWEST_APART, _LEAST_SHARE_APART, _STANDARD_ERRORS_APART = 5, 0.1, 3.5
_WHOLE, _NUMBER = re.compile(r"(-?\d+)\.0+"), re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")


def spelled(value: Any) -> str:
    """A cell as text, in which 10, 10.0 and "10" are the same."""
    if not isinstance(value, str):
        if pd.isna(value):
            return GAP
        if isinstance(value, bool | np.bool_) or (isinstance(value, float) and value.is_integer()):
            value = int(value)
    text = unicodedata.normalize("NFC", str(value)).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def family_of(spelling: str) -> str:
    """What is left of a spelling once case, spacing and idle zeros do not count."""
    text = " ".join(spelling.casefold().split())
    if _NUMBER.fullmatch(text) and len(text) < 28:
        return str(Decimal(text).normalize())
    return {"true": "1", "false": "0"}.get(text, text)


def _used_apart(counts: np.ndarray, sums: np.ndarray) -> bool:
    """`counts` is (domains, spellings), and `sums` has each spelling's sums of the source's 1, label and label²."""
    least = np.maximum(_FEWEST_APART, _LEAST_SHARE_APART * counts.sum(axis=1, keepdims=True))
    if ((counts >= least).sum(axis=1) > 1).any():
        return True
    rows, totals, squares = sums[:, sums[0] > 0]
    if len(rows) < 2 or rows.sum() < 2 * _FEWEST_APART:
        return False
    means, usual = totals / rows, rows.argmax()
    variance = (squares - totals * means).sum() / (rows.sum() - len(rows)) + 1e-12
    # One row may be an outlier as well as a slip, so it must differ by twice as much.
    needed = _STANDARD_ERRORS_APART * np.where(rows > 1, 1, 2) * np.sqrt(variance * (1 / rows + 1 / rows[usual]))
    return bool((np.abs(means - means[usual]) > needed).any())


def joined_spellings(spellings: Sequence[str], domains: Sequence[np.ndarray], y: np.ndarray | None) -> np.ndarray:
    """Each spelling's level. `domains` hold positions among the spellings, and y the labels of the first."""
    families = defaultdict(list)
    for index, spelling in enumerate(spellings):
        families[family_of(spelling)].append(index)
    level, counts = np.arange(len(spellings)), np.array([np.bincount(d, minlength=len(spellings)) for d in domains])
    sums = np.zeros((3, len(spellings)))
    if y is not None and len(families) < len(spellings):
        sums = np.array([np.bincount(domains[0], y**power, len(spellings)) for power in range(3)])
    for family in families.values():
        if len(family) > 1 and not _used_apart(counts[:, family], sums[:, family]):
            level[family] = family[0]
    return np.unique(level, return_inverse=True)[1]


def recurrence(domains: Sequence[np.ndarray]) -> float:
    """The chance that a new row has a known level, by Good and Turing, in the domain where it is highest."""
    counts = np.bincount(np.concatenate(domains))
    return max(float(np.mean(counts[levels] > 1)) for levels in domains if len(levels))


class Levels(NamedTuple):
    """The first `n_indicators` levels have a column each, and each other a row of `signs`."""

    level_of: dict[str, int]  # by spelling
    n_indicators: int
    signs: np.ndarray  # (other levels, N_SIGNS), or (0, 0)
    effects: np.ndarray | None = None  # (levels,): on the source's labels, which is one more column

    @classmethod
    def of(cls, spellings: Sequence[str], level: np.ndarray, domains: Sequence[np.ndarray]) -> Levels:
        """A level's rank is by its largest share of any domain, so that a small target's own levels come first."""
        counts = np.array([np.bincount(level[rows], minlength=level.max() + 1) for rows in domains if len(rows)])
        shares = (counts / counts.sum(axis=1, keepdims=True)).max(axis=0)
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        n_indicators = min(MOST_INDICATORS, int((shares >= _LEAST_INDICATED_SHARE).sum()))
        n_others = len(order) - n_indicators if len(order) > n_indicators + N_SIGNS else 0
        signs = 2 * np.random.default_rng(0).integers(2, size=(n_others, N_SIGNS * (n_others > 0)), dtype=np.int8) - 1
        return cls(ranked(spellings, level, order), len(order) - n_others, signs)

    @property
    def n_levels(self) -> int:
        return self.n_indicators + len(self.signs)

    @property
    def width(self) -> int:
        return self.n_indicators + self.signs.shape[1] + (self.effects is not None)

    def find(self, spellings: Sequence[str]) -> np.ndarray:
        """Each one's level, or -1. A new spelling joins its family, if that is one level."""
        found = np.array([self.level_of.get(spelling, -1) for spelling in spellings], int)
        if (found < 0).any():
            families: dict[str, int] = {}
            for spelling, level in self.level_of.items():
                family = family_of(spelling)
                families[family] = level if families.get(family, level) == level else -1
            found[found < 0] = [families.get(family_of(text), -1) for text in compress(spellings, found < 0)]
        return found

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        """(rows, width), all 0 for the level -1."""
        columns, others = np.zeros((len(levels), self.width)), levels >= self.n_indicators
        columns[:, : self.n_indicators] = levels[:, None] == np.arange(self.n_indicators)
        columns[others, self.n_indicators : self.n_indicators + self.signs.shape[1]] = (
            self.signs[levels[others] - self.n_indicators] / N_SIGNS**0.5
        )
        if self.effects is not None:
            columns[:, -1] = np.where(levels >= 0, self.effects[levels], 0)
        return columns


def ranked(spellings: Sequence[str], level: np.ndarray, order: np.ndarray) -> dict[str, int]:
    """Each spelling's position in an `order` of some levels."""
    rank = {index: position for position, index in enumerate(order.tolist())}
    return {spelling: rank[index] for spelling, index in zip(spellings, level.tolist(), strict=True) if index in rank}
