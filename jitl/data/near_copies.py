"""Finds copies of target rows whose measurements were rounded on the way, each perhaps to its own digits."""

import numpy as np

_MOST_DECIMALS, _MOST_PAIRS, _FEWEST_ROWS = 9, 200_000, 5
# A value rounded more coarsely than this share of its column's spread says too little.
_COARSEST = 0.05
_CHANCE = 1e-3


def last_digits(values: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """The unit that each value was rounded to, within its `slack`, or 0."""
    units = np.zeros(len(values))
    with np.errstate(over="ignore", invalid="ignore"):
        for decimals in range(_MOST_DECIMALS, -1, -1):
            units[np.abs(values.round(decimals) - values) <= slack] = 10.0**-decimals
    return units


def _resolution(values: np.ndarray) -> np.ndarray:
    """Of each value, whether or not it has been through float32."""
    with np.errstate(over="ignore"):
        slack = np.abs(values) * np.where(values.astype(np.float32) == values, 1.2e-7, 1e-13)
    return np.maximum(last_digits(values, slack), slack)


def near_copies(given: tuple[np.ndarray, np.ndarray], labelled: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """A mask of the source rows that agree with a target row in more digits than chance would give any pair.

    The source is `given` and the target `labelled`, each as (cells, label). Every column that both have must agree, and
    the label and two features must be measurements, which are columns with many values.
    """
    source, target = ([*cells.T, label] for cells, label in (given, labelled))
    n, m, last = len(source[-1]), len(target[-1]), len(source) - 1
    found = np.zeros(n, bool)
    spreads = {
        index: float(np.subtract(*np.quantile(known, [0.9, 0.1])))
        for index, column in enumerate(target)
        if len(np.unique(known := column[~np.isnan(column)])) > max(_FEWEST_ROWS, m / 2)
        and not np.isnan(source[index]).all()
    }
    spreads = {index: spread for index, spread in spreads.items() if spread > 0}
    if last not in spreads or len(spreads) < 3:
        return found
    order, reach = np.argsort(source[-1]), _COARSEST * spreads[last] / 2
    # The labels nearest to each target row's.
    starts, middles, stops = (np.searchsorted(source[-1][order], target[-1] + step) for step in (-reach, 0, reach))
    most = _MOST_PAIRS // (2 * m) + 1
    starts, stops = np.maximum(starts, middles - most), np.minimum(stops, middles + most)
    counts = stops - starts
    rows = order[np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)]
    others, log_chance = np.repeat(np.arange(m), counts), np.zeros(len(rows))
    for index in range(last, -1, -1):
        if not len(rows) or any(np.isnan(columns[index]).all() for columns in (source, target)):
            continue
        own, other, spread = source[index][rows], target[index][others], spreads.get(index, 0.0)
        unit = np.minimum(np.maximum(_resolution(own), _resolution(other)), _COARSEST * spread)
        if spread:
            log_chance += np.log(np.fmax(np.nan_to_num(2 * unit / spread, nan=1), 1e-9))
        # Rounding twice can break a tie the other way.
        agree = (np.abs(own - other) <= 0.56 * unit) | (np.isnan(own) & np.isnan(other))
        rows, others, log_chance = rows[agree], others[agree], log_chance[agree]
    found[rows[log_chance + np.log(n * m) < np.log(_CHANCE)]] = True
    return found
