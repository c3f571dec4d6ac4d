"""What levels, words and cycles add to the source's labels, beyond an additive model of the other columns.

No target label is read. A source row's own effect is estimated from the other folds, as a new row's would be, or a
model would trust that column more than it deserves.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import lsqr

from jitl.data.scaling import FARTHEST, spreads

FEWEST_ROWS = 30
_LEVEL_FOLDS, _WORD_FOLDS, _ROUNDS = 20, 5, 6
_WORD_PENALTIES = (2, 30)
# An effect is kept if it predicts held-out labels by so many standard errors.
_STANDARD_ERRORS = 3


class Effect(NamedTuple):
    values: np.ndarray  # one for each level or term
    held_out: np.ndarray  # (rows,)


class Additive:
    """Ridge on some columns and their absolute values, which leaves a residual for effects to explain."""

    def __init__(self, columns: np.ndarray, y: np.ndarray) -> None:
        spread = spreads(columns)
        Z = ((columns - np.median(columns, axis=0))[:, spread > 0] / spread[spread > 0]).clip(-FARTHEST, FARTHEST)
        Z = np.c_[Z, np.abs(Z)] if 20 * Z.shape[1] < len(y) else Z
        self._design, self._y, self._effects = Z - Z.mean(axis=0), y - y.mean(), dict[object, np.ndarray]()
        penalty = 1 + 10 * Z.shape[1] ** 2 / len(y)
        self._factor = cho_factor(self._design.T @ self._design + penalty * np.eye(Z.shape[1]))
        self._order = np.random.default_rng(0).permutation(len(y))

    def _unexplained(self, values: np.ndarray) -> np.ndarray:
        return values - values.mean(axis=0) - self._design @ cho_solve(self._factor, self._design.T @ values)

    def _residuals(self, but: object = None) -> np.ndarray:
        """With the effect named `but` still in them."""
        return self._unexplained(self._y - sum(self._effects.values())) + self._effects.get(but, 0)

    def of_levels(self, columns: dict[int, tuple[np.ndarray, int]]) -> dict[int, Effect]:
        """The effects that predict, for some columns' (levels, count of levels), by backfitting."""
        found = {}
        for _ in range(_ROUNDS):
            for name, (levels, count) in columns.items():
                found[name] = _shrunk_means(levels, count, self._residuals(name), self._order % _LEVEL_FOLDS)
                self._effects[name] = found[name].held_out
        return {name: effect for name, effect in found.items() if _predicts(effect.held_out, self._residuals(name))}

    def of_words(self, occurrences: sparse.csr_array) -> Effect | None:
        residuals, folds = self._residuals(), self._order % _WORD_FOLDS

        def fitted(rows: np.ndarray, penalty: float) -> np.ndarray:
            # The large constant is an all but free offset.
            design = sparse.hstack([occurrences[rows], np.full((rows.sum(), 1), 10.0)], "csr")
            return lsqr(design, residuals[rows], penalty**0.5, atol=1e-4, btol=1e-4)[0]

        def held_out(penalty: float) -> np.ndarray:
            values = np.zeros(len(folds))
            for fold in range(_WORD_FOLDS):
                solution = fitted(folds != fold, penalty)
                values[folds == fold] = occurrences[folds == fold] @ solution[:-1] + 10 * solution[-1]
            return values

        tried = {penalty: held_out(penalty) for penalty in _WORD_PENALTIES}
        penalty = min(tried, key=lambda penalty: np.var(residuals - tried[penalty]))
        if not _predicts(tried[penalty], residuals):
            return None
        solution, self._effects[object()] = fitted(folds >= 0, penalty), tried[penalty]
        return Effect(solution[:-1], tried[penalty] - 10 * solution[-1])

    def share_of(self, columns: np.ndarray) -> float:
        """The share of the labels' variance that some more columns explain, beyond what chance would."""
        residuals, columns = self._residuals(), self._unexplained(columns)
        coefficients, _, rank, _ = np.linalg.lstsq(columns, residuals, rcond=1e-6)
        explained = np.sum((columns @ coefficients) ** 2)
        by_chance = 2 * rank * (residuals @ residuals - explained) / (len(residuals) - rank)
        return float(max(0, explained - by_chance) / (self._y @ self._y or 1))


def _predicts(held_out: np.ndarray, residuals: np.ndarray) -> bool:
    products = (held_out - held_out.mean()) * (residuals - residuals.mean())
    correlation = products.mean() / (held_out.std() * residuals.std() + 1e-30)
    return bool(correlation * np.sqrt(len(residuals)) > _STANDARD_ERRORS)


def _shrunk_means(levels: np.ndarray, count: int, values: np.ndarray, folds: np.ndarray) -> Effect:
    """Random effects, with the variances within and between levels from their moments."""
    values = values - values.mean()
    rows, sums = np.bincount(levels, minlength=count), np.bincount(levels, values, count)
    free = len(values) - np.count_nonzero(rows)
    within = (values @ values - sums**2 @ (1 / rows.clip(min=1))) / free if free else np.inf
    between = values.var() - within
    if between <= 0:
        return Effect(np.zeros(count), np.zeros(len(values)))
    prior_rows, cell = max(within / between, 1e-6), np.unique(levels * _LEVEL_FOLDS + folds, return_inverse=True)[1]
    other_rows, other_sums = rows[levels] - np.bincount(cell)[cell], sums[levels] - np.bincount(cell, values)[cell]
    return Effect(sums / (rows + prior_rows), other_sums * (other_rows > 0) / (other_rows + prior_rows))
