"""A permutation test of whether two samples differ at all."""

from typing import NamedTuple

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jitl.core import squared_distances
from jitl.core.kernels import gaussian
from jitl.core.precision import precise_jit
from jitl.core.statistics import squared_mmd_of_rows
from jitl.data.parsing import Needs, parse
from jitl.estimators.checks import checked_count
from jitl.runtime.hardware import computing_in, widest_dtype
from jitl.runtime.padding import Leaf, padded_rows

_MOST_ROWS, _PERMUTATIONS_AT_ONCE = 2000, 1000


class ShiftTest(NamedTuple):
    statistic: float
    pvalue: float


@precise_jit()
def _statistics(rows: Leaf, present: Leaf, splits: Leaf) -> Array:
    """Three widths, around the distance between rows, see shifts of several scales."""
    mean_distance = 2 * rows.var(axis=0, where=present[:, None]).sum()

    def kernel(X: Array, Y: Array) -> Array:
        widest = gaussian(squared_distances(X, Y) / mean_distance.clip(min=1e-30), 1.0)
        return (widest**16 + widest**4 + widest) / 3

    return squared_mmd_of_rows(kernel, rows, splits, present)


def _random_splits(count: int, in_target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Partitioning random keys is several times faster than shuffling."""
    keys, n_source = rng.random((count, len(in_target))), np.count_nonzero(~in_target)
    return keys >= np.partition(keys, n_source, axis=1)[:, n_source, None]


def shift_test(
    X: ArrayLike,
    X_target: ArrayLike | None = None,
    *,
    sample_domain: ArrayLike | None = None,
    n_permutations: int = 999,
    random_state: int = 0,
) -> ShiftTest:
    """Test whether the source and the target come from one distribution. A small `pvalue` says that they do not.

    The statistic is the squared maximum mean discrepancy of the standardised rows, on at most 2,000 random rows of
    each sample. The test assumes independent rows.
    """
    count = checked_count("n_permutations", n_permutations, 1)
    data, rng = (
        parse(X, None, Needs("none", one_sample=True), X_target=X_target, sample_domain=sample_domain),
        np.random.default_rng(checked_count("random_state", random_state, 0)),
    )
    source, target = (rows[rng.permutation(len(rows))[:_MOST_ROWS]] for rows in (data.source.X, data.unlabelled.X))
    rows, in_target = np.vstack([source, target]), np.arange(len(source) + len(target)) >= len(source)
    rows = padded_rows(data.scaling().features(rows))
    padding, statistics = ((0, 0), (0, len(rows) - len(in_target))), []
    with computing_in(widest_dtype()):
        for done in range(0, count + 1, _PERMUTATIONS_AT_ONCE):
            splits = _random_splits(min(_PERMUTATIONS_AT_ONCE, count + 1 - done), in_target, rng)
            # The very first is the observed one.
            splits[: not done] = in_target
            statistics += _statistics(rows, np.arange(len(rows)) < len(in_target), np.pad(splits, padding)).tolist()
    # Ties count against the shift, whichever way they were rounded.
    as_large = np.greater_equal(statistics, statistics[0] - 64 * float(np.finfo(widest_dtype()).eps))
    return ShiftTest(statistics[0], float(as_large.mean()))
