"""Finds rows of sums, subtotals and means by their arithmetic.

A row counts only if chance would hardly have made it agree with its neighbours. That takes less if it also stands out,
by a blank or a word where the other rows have something else.
"""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from jitl.files.tables.sheet import Sheet
from jitl.files.tables.text import folded

TOTAL_WORD = re.compile(r"(?:.* )?(?:sub-?)?(?:totals?|sum):?")
_STATISTICS: dict[str, list] = {
    "mean|average|avg|overall": [np.nanmean],
    "median": [np.nanmedian],
    "min|minimum": [np.nanmin],
    "max|maximum": [np.nanmax],
    r"sd|std|st\.? ?dev|std\.? dev|standard deviation": [np.nanstd, lambda rows, axis: np.nanstd(rows, axis, ddof=1)],
    "n|count": [lambda rows, axis: np.isfinite(rows).sum(axis)],
}
# The log odds against chance that are needed: of a row that stands out, and of one that does not.
_ODDS_IF_ODD, _ODDS = np.log(1e3), np.log(1e4)
# And of a last row that is mostly blank.
_ODDS_IF_BLANK = np.log(20)
# Designed values such as 5, 10, 15, 30 add up by themselves.
_LEAST_BLOCK = 5
_FOOTER, _FIRST_WINDOW, _WINDOW_CELLS = 8, 32, 200_000


def _steps(values: np.ndarray) -> np.ndarray:
    """The unit of each value's last digit."""
    steps = np.full(values.shape, 1e-7)
    for digits in range(6, -1, -1):
        steps[np.abs(values.round(digits) - values) <= 1e-13 * np.abs(values)] = 10.0**-digits
    return np.fmax(steps, 1e-7 * np.abs(values) * (steps < 1e-6))


class _Table(NamedTuple):
    values: np.ndarray  # of the columns of numbers
    rare: np.ndarray  # whether a value is, in its column
    odd: np.ndarray  # whether a row stands out
    named: np.ndarray  # whether a row calls itself a total
    named_once: np.ndarray  # and in words that no other row has
    groups: np.ndarray  # codes of the first column of text

    def rows(self, which: np.ndarray) -> _Table:
        return _Table(*(part[which] for part in self))


class _Scan:
    """Goes down a table, and compares each row with blocks of rows that end just above it."""

    def __init__(self, table: _Table) -> None:
        self.table, values = table, table.values
        # Before each row: every column's sum, and its count of values.
        self.running = np.zeros((len(values) + 1, 2, values.shape[1]))
        np.cumsum(np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1), axis=0, out=self.running[1:])
        sample = values[:: len(values) // 1000 + 1]
        low, self.centre, high = pd.DataFrame(sample).quantile([0.25, 0.5, 0.75]).to_numpy()
        self.spread, self.step = high - low, pd.DataFrame(_steps(sample)).mask(np.isnan(sample)).median().to_numpy()
        # A copy of the value above proves nothing, and a counter that runs on disproves nothing.
        above = pd.DataFrame(values).where(values != 0).ffill().shift().to_numpy()
        self.telling = table.rare & (values != above)
        rises = np.diff(values, axis=0, prepend=np.nan)
        self.filled = ~np.isnan(values) & ~((rises == np.roll(rises, 1, axis=0)) & (rises != 0))
        changes = np.diff(table.groups, prepend=-2) != 0
        self.group_start = np.r_[0, np.maximum.accumulate(np.where(changes, np.arange(len(values)), 0))]

    def _sums_up(self, rows: np.ndarray, steps: np.ndarray, blocks: np.ndarray, any_found: bool) -> np.ndarray:
        table, (sums, counts) = self.table, blocks.transpose(1, 0, 2)
        values, filled, odd = table.values[rows], self.filled[rows], table.odd[rows]
        # The cells may have been rounded after they were added up.
        slack = steps / 2 + np.minimum(np.sqrt(counts) * self.step, 0.002 * np.abs(values))
        error = np.abs(values - sums)
        is_sum = filled & (error <= slack)
        is_mean = filled & ~is_sum & (np.abs(values - sums / counts) <= 0.51 * steps)
        reach, telling = np.maximum(np.abs(values - self.centre), self.spread), self.telling[rows] & (counts > 1)
        by_sums = np.where(is_sum & telling, np.log(reach / (steps + 2 * error)).clip(0), 0).sum(axis=1)
        by_means = np.where(is_mean & telling, np.log(reach / steps).clip(0), 0).sum(axis=1)
        width, size = filled.sum(axis=1), counts.max(axis=1)
        misses, last = width - (is_sum | is_mean).sum(axis=1), rows >= len(table.values) - 2
        needed = np.where(odd, _ODDS_IF_ODD + np.log(np.where(last, 1, max(table.odd.sum(), 1))), _ODDS)
        long = size >= np.where(last, 3, _LEAST_BLOCK)
        needed = needed + np.log(np.where(long, 1, 10))
        needed = np.where(last & odd & long & (2 * width <= values.shape[1]), _ODDS_IF_BLANK, needed)
        # Some columns of a totals row may hold ratios, or weighted means.
        summed = (by_sums >= needed + 3 * misses) & np.where(misses, long & (2 * misses <= width), long | odd)
        # The centre of a designed experiment is a mean too, but a round one.
        fractions = (is_mean & telling & (steps < 1) & (steps <= self.step)).sum(axis=1)
        needed = needed + np.log(np.where(last | odd, 1, len(table.values)))
        averaged = (by_sums + by_means >= needed) & (misses == 0) & (odd | (long & (fractions > 1)))
        # "Total" may be one more level of a category, unless it has proved to be none.
        named = (table.named if any_found else table.named_once)[rows]
        return summed | averaged | (named & (misses == 0) & (is_sum & (values != 0)).any(axis=1))

    def totals(self) -> np.ndarray:
        count, width = self.table.values.shape
        found, taken = np.zeros(count, bool), np.zeros((2, width))
        # A block starts at the top, after a total, after a total of totals, or with a group.
        starts, after, position, size = dict.fromkeys(("top", "total", "section"), taken), 0, 1, _FIRST_WINDOW
        while position < count:
            rows = np.arange(position, min(position + size, count))
            steps, above = _steps(self.table.values[rows]), self.running[rows] - taken
            group = self.running[np.maximum(self.group_start[rows], after)] - taken
            bases = [*{id(start): start for start in starts.values()}.values(), group]
            hits = rows[np.any([self._sums_up(rows, steps, above - base, after > 0) for base in bases], axis=0)]
            if not len(hits):
                position, size = position + size, min(2 * size, _WINDOW_CELLS // width + 1)
                continue
            row = hits[0]
            found[row], taken = True, taken + self.running[row + 1] - self.running[row]
            starts["total"] = self.running[row + 1] - taken
            if row == after:
                starts["section"] = starts["total"]
            after, position, size = row + 1, row + 1, _FIRST_WINDOW
        return found


def _named_statistics(values: np.ndarray, texts: list[pd.Series], totals: np.ndarray) -> np.ndarray:
    """Last rows such as "Median", if that is what they hold. Their values are too ordinary to tell by themselves."""
    found, claims = np.zeros(len(values), bool), {}
    for text in texts:
        for row in range(max(2, len(values) - _FOOTER), len(values)):
            for words, functions in _STATISTICS.items():
                if re.fullmatch(rf"(?:{words})[.:]?", text.iloc[row]) and (text == text.iloc[row]).sum() == 1:
                    claims[row] = functions
    first = min(claims, default=0)
    data = values[:first][~totals[:first]]
    for row, functions in claims.items() if len(data) > 1 else ():
        filled = ~np.isnan(values[row])
        errors = [np.abs(function(data, 0) - values[row]) / _steps(values[row]) for function in functions]
        found[row] = filled.any() and any((error[filled] <= 0.51).all() for error in errors)
    return found


def _stand_out(styles: np.ndarray) -> np.ndarray:
    return np.bincount(styles)[styles] <= len(styles) / 3


def totals_rows(sheet: Sheet) -> np.ndarray:
    count, numbers, texts = len(sheet.cells), [], []
    odd, named, named_once = (np.zeros(count, bool) for _ in range(3))
    groups = None
    for column, readings in sheet.readings.items():
        values = sheet.rough_numbers(column)
        is_number = np.isfinite(values)
        is_text, styles = ~is_number & ~readings.gaps, is_number.astype(int)
        if is_text.any():
            texts.append(text := folded(sheet.cells[column]))
            styles[is_text] = 2 + text.duplicated(keep=False).to_numpy()[is_text]
            claims = text.str.fullmatch(TOTAL_WORD.pattern).to_numpy(bool)
            named, named_once = named | claims, named_once | (claims & (styles == 2))
        if is_number.sum() > is_text.sum():
            numbers.append(np.where(is_number, values, np.nan))
        elif groups is None and is_text.any():
            groups = text.factorize()[0]
        odd |= _stand_out(styles)
    if not numbers or count < 3:
        return np.zeros(count, bool)
    repeats = [np.bincount(codes := pd.factorize(values)[0] + 1)[codes] for values in numbers]
    rare = np.transpose(repeats) <= 2 + count / 1000
    table = _Table(
        np.transpose(numbers), rare, odd, named, named_once, np.zeros(count, int) if groups is None else groups
    )
    # Empty blocks and overflows give NaN, which agrees with nothing.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = _named_statistics(table.values, texts, named_once)
        for direction in (1, -1):
            rows = np.flatnonzero(~found)[::direction]
            found[rows] = _Scan(table.rows(rows)).totals()
        return found | _named_statistics(table.values, texts, found)
